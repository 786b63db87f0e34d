"""The `pydl` command. Each task imports its model only when it runs, which keeps start-up quick."""

import os
import sys
import warnings
from collections.abc import Sequence

import typer

from pydl.cli import classify, demo, embed, image, info, lm, ngram, tag

app = typer.Typer(
    help="Train and use deep-learning models.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(image.app, name="image")
app.add_typer(embed.app, name="embed")
app.add_typer(classify.app, name="classify")
app.add_typer(tag.app, name="tag")
app.add_typer(ngram.app, name="ngram")
app.add_typer(lm.app, name="lm")
app.command()(info.info)
app.command()(demo.demo)


def _report(kind: str, message: object) -> None:
    print(f"pydl: {kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. A user's mistake is one line on standard error."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if len(arguments) <= 1 and set(arguments) <= {group.name for group in app.registered_groups}:
        arguments.append("--help")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _report("warning", message)
        try:
            return app(arguments, prog_name="pydl", standalone_mode=False) or 0
        except typer.TyperException as error:
            _report("error", error.format_message())
            return error.exit_code
        except OSError as error:
            named = isinstance(error.filename, str | os.PathLike)
            _report("error", f"{error.filename}: {error.strerror}" if named else error)
        except (ValueError, RuntimeError, OverflowError, MemoryError) as error:
            _report("error", str(error) or "out of memory")
    return 1
