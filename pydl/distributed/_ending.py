"""How a rank ends. A launcher leaves the other ranks waiting for ever, unless it or they are told."""

import atexit
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import NoReturn

from pydl import _launch
from pydl.distributed import _job

# In seconds. Ranks that fail together report one after the other, and the first to do so ends the rest.
_FIRST_DELAY, _DELAY_PER_RANK, _LONGEST_DELAY, _RELAY_DELAY = 2.0, 0.5, 6.0, 7.0
_TIME_TO_FORWARD = 0.1
_RELAYED = "_pydl_raised_in_rank"


def relayable(error: BaseException, rank: int) -> BaseException:
    """A small copy of `error` that other ranks can raise."""
    import pickle

    try:
        data = pickle.dumps(error)
        copy = pickle.loads(data) if len(data) < 4096 else None
    except Exception:
        copy = None
    if not isinstance(copy, BaseException):
        copy = RuntimeError(f"{type(error).__name__}: {error!s:.1000}")
    copy.add_note(f"(raised in rank {rank})")
    setattr(copy, _RELAYED, rank)
    return copy


def is_relayed(error: BaseException | None) -> bool:
    """Whether `error` came from another rank."""
    return hasattr(error, _RELAYED)


def fail(report: Callable[[], object], error: BaseException | None, status: int = 1) -> NoReturn:
    """Call `report`, unless another rank reports first, and end the whole job."""
    launch, job = _launch.current(), _job.joined()
    assert launch is not None
    with suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    try:
        if is_relayed(error):
            time.sleep(_RELAY_DELAY)
        if launch.rank:
            time.sleep(min(_FIRST_DELAY + _DELAY_PER_RANK * (launch.rank - 1), _LONGEST_DELAY))
        report()
        sys.stderr.flush()
        time.sleep(_TIME_TO_FORWARD)
    finally:
        if job is not None and not job.mpi.Is_finalized():
            # The library would add a message of its own.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            job.mpi.COMM_WORLD.Abort(status)
        elif (socket := _launch.launcher_socket()) is not None:
            # MPICH's launcher ignores the exit status of a rank that has not started MPI.
            with suppress(OSError):
                os.write(socket, f"cmd=abort exitcode={status}\n".encode())
        os._exit(status)


def _leave() -> None:
    launch, job = _launch.current(), _job.joined()
    # Under MPICH's launcher the others may be waiting for this rank to start MPI. That can be done only once, so a
    # script around this process keeps it for what it runs next.
    awaited = launch and "MPI_LOCALRANKID" in os.environ and _launch.is_child_of_launcher()
    if awaited and "mpi4py.MPI" not in sys.modules:
        with suppress(RuntimeError):
            job = _job.join()
    if job is not None and not job.mpi.Is_finalized():
        job.leave()


def watch() -> None:
    """From now on, an uncaught error ends the job, and the others learn when this rank ends."""
    usual = sys.excepthook

    def on_error(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if _launch.current():
            fail(lambda: usual(kind, error, traceback), error, 130 if kind is KeyboardInterrupt else 1)
        usual(kind, error, traceback)

    sys.excepthook = on_error
    atexit.register(_leave)
