"""The parent's side of a library's process."""

import os
import pickle
import signal
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

_ROOT = Path(__file__).resolve().parent.parent
_THREAD_VARIABLES = ("PYDL_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# Some machines set these, and they make NumPy's products, or the start of a checkout's commands, slower than they come.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


class WorkerError(Exception):
    """A library raised, or its process ended."""


def python(threads: int, *arguments: str, **variables: str) -> "subprocess.Popen[bytes]":
    """Start Python, with pipes for its input and output, in the environment that all libraries share."""
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
    environment |= dict.fromkeys(_THREAD_VARIABLES, str(threads)) | variables
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, *arguments], stdin=pipe, stdout=pipe, env=environment, cwd=_ROOT)


def output_of(threads: int, *arguments: object) -> bytes:
    """Run `python` to its end. If it fails, so does this process."""
    child = python(threads, *map(str, arguments))
    output = child.communicate()[0]
    if child.returncode:
        sys.exit(f"This failed: python {' '.join(map(str, arguments))}")
    return output


def seconds_of(call: Callable[[], object], rounds: int = 1) -> float:
    """The median time of `rounds` calls."""
    return statistics.median(timeit.repeat(call, "gc.enable()", repeat=rounds, number=1))


class Worker:
    """A library in a process of its own, which is stopped between calls so that its spinning threads take no time."""

    module = "benchmarks.worker"

    def __init__(self, library: str, threads: int, **variables: str) -> None:
        self.library = library
        self._process = python(threads, "-m", self.module, library, str(threads), **variables)

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of `benchmarks.worker.Library`."""
        process = self._process
        assert process.stdin and process.stdout
        try:
            process.send_signal(signal.SIGCONT)
            pickle.dump((method, arguments), process.stdin)
            process.stdin.flush()
            ok, value = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            sys.exit(f"The process of {self.library} ended with status {process.wait()} during {method}.")
        process.send_signal(signal.SIGSTOP)
        # Until the signal has been taken, its spinning threads would hold a core during the next library's turn.
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if not ok:
            raise WorkerError(f"{self.library} raised:\n{value}")
        return value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.communicate()
