"""The `pydl` command. Each task imports its model only when it runs, which keeps start-up quick."""

import atexit
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Sequence

import typer

_TASKS = ("image", "embed", "classify", "tag", "ngram", "lm", "align", "translate", "caption")
_COMMANDS = ("info", "demo")


def _app(first: str | None) -> typer.Typer:
    """The task that the first argument names, or else all of them."""
    app = typer.Typer(
        help="Train and use deep-learning models.",
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in [task for task in _TASKS if task == first] or [*_TASKS, *_COMMANDS]:
        module = importlib.import_module(f"pydl.cli.{name}")
        if name in _TASKS:
            app.add_typer(module.app, name=name)
        else:
            app.command()(getattr(module, name))
    return app


def _report(kind: str, message: object) -> None:
    print(f"pydl: {kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. A user's mistake is one line on standard error."""
    if arguments is None:
        # The process is ours. Imports make many objects and no garbage, and nothing needs collecting at its end.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if len(arguments) <= 1 and set(arguments) <= set(_TASKS):
        arguments.append("--help")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _report("warning", message)
        try:
            return _app(next(iter(arguments), None))(arguments, prog_name="pydl", standalone_mode=False) or 0
        except typer.TyperException as error:
            _report("error", error.format_message())
            return error.exit_code
        except OSError as error:
            named = isinstance(error.filename, str | os.PathLike)
            _report("error", f"{error.filename}: {error.strerror}" if named else error)
        except (ValueError, RuntimeError, OverflowError, MemoryError) as error:
            _report("error", str(error) or "out of memory")
    return 1
