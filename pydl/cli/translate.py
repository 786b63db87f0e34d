"""`pydl translate`."""

import typer

app = typer.Typer(help="Translation.")
