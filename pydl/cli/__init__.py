"""The `pydl` command. Each task imports its model only when it runs, which keeps start-up quick."""

import atexit
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from pydl import _launch

if TYPE_CHECKING:
    import typer

_TASKS = ("image", "embed", "classify", "tag", "ngram", "lm", "align", "translate", "caption")
_COMMANDS = ("info", "demo")
_COUNTING_TASKS = ("ngram", "align")


def _app(first: str | None) -> "typer.Typer":
    """The task that the first argument names, or else all of them."""
    import typer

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


def _run(arguments: list[str], first: Callable[[], None] = lambda: None) -> tuple[int, object, Exception | None]:
    """The exit status, and for a user's mistake its message and its exception."""
    import typer  # only now, when `main` has held back the garbage collector

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _report("warning", message) if _launch.is_first() else None
        try:
            first()
            app = _app(next(iter(arguments), None))
            return app(arguments, prog_name="pydl", standalone_mode=False) or 0, None, None
        except typer.TyperException as error:
            return error.exit_code, error.format_message(), error
        except OSError as error:
            named = isinstance(error.filename, str | os.PathLike)
            return 1, f"{error.filename}: {error.strerror}" if named else error, error
        except (ValueError, RuntimeError, OverflowError, MemoryError) as error:
            return 1, str(error) or "out of memory", error


def _run_as_rank(arguments: list[str]) -> int:
    """Every rank trains, the first one prints, and a mistake in any of them ends the job."""
    from pydl.distributed import _ending, _job

    def join() -> None:
        if {"-", "/dev/stdin"} & set(arguments) and _launch.is_child_of_launcher():
            raise ValueError("under MPI only the first rank has standard input and output, so train needs files")
        _job.join()

    if not _launch.is_first():
        with open(os.devnull, "w") as nothing:
            os.dup2(nothing.fileno(), 1)
    status, message, error = _run(arguments, join)
    if status:
        _ending.fail(lambda: _report("error", message) if error else None, error, status)
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. A user's mistake is one line on standard error."""
    if own_process := arguments is None:
        # Imports make many objects and no garbage, and nothing needs collecting at the end.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if len(arguments) <= 1 and set(arguments) <= set(_TASKS):
        arguments.append("--help")
    if own_process and _launch.current():
        if arguments[1:2] == ["train"] and arguments[0] not in _COUNTING_TASKS:
            return _run_as_rank(arguments)
        # Nothing else is shared out, so the first rank does it with all of its cores.
        first = _launch.is_first()
        _launch.work_alone()
        if not first:
            return 0
    status, message, error = _run(arguments)
    if error:
        _report("error", message)
    return status
