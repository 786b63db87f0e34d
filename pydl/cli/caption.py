"""`pydl caption`."""

import typer

app = typer.Typer(help="Image captions.")
