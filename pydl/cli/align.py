"""`pydl align`."""

import typer

app = typer.Typer(help="Word alignments.")
