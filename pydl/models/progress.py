"""The display of a training run, on standard error."""

import sys
from types import TracebackType
from typing import Self

from pydl import _launch
from pydl.models.base import Record


def describe(record: Record) -> str:
    """An epoch's record as one line."""
    scores = (f"{name} {value:.4f}" for name, value in record.items() if name not in ("epoch", "lr", "seconds"))
    return "  ".join((f"epoch {record['epoch']}", *scores, f"{record['seconds']:.1f} s"))


class Progress:
    """A line for each epoch, and on a terminal a bar for the whole run. `verbose=None` shows only on a terminal."""

    def __init__(self, total: int, done: int, verbose: bool | None) -> None:
        terminal = sys.stderr is not None and sys.stderr.isatty()
        self._shown = _launch.is_first() and (terminal if verbose is None else verbose)
        self._bar = None
        if self._shown and terminal:
            from rich import console, progress

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}"),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(),
                console=console.Console(stderr=True, markup=False, highlight=False),
                # Drawing takes the interpreter from the training thread, so draw seldom.
                refresh_per_second=2,
                transient=True,
                redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
            )
            self._task = self._bar.add_task("training", total=total, completed=done)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, steps: int, epoch: int, loss: float) -> None:
        """Count `steps` more steps, whose mean loss was `loss`."""
        if self._bar:
            self._bar.update(self._task, advance=steps, description=f"epoch {epoch}  loss {loss:.4f}")

    def say(self, line: str) -> None:
        """Print a line above the bar."""
        if self._bar:
            self._bar.console.print(line)
        elif self._shown:
            print(line, file=sys.stderr, flush=True)
