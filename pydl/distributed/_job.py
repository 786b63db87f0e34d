"""The job as one rank sees it. No wait is blind: it polls, and learns from the others' notices when it is in vain."""

import os
import threading
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from pydl import _launch
from pydl._launch import Launch
from pydl.distributed._start import load_mpi, share_machine

_NOTICE_TAG, _UNUSED_TAG = 0, 1
# In seconds. MPI moves data only while it is called, so a wait spins for as long as a transfer usually takes.
_SPIN, _SHORT_NAP, _LONG_WAIT, _LONG_NAP = 0.02, 1e-4, 1.0, 2e-3
_BACKGROUND_NAP = 5e-4
_PATIENCE_AT_START = 30


def poll(done: Callable[[], bool], timeout: float | None = None) -> bool:
    """Call `done` until it is true, and return whether that happened in time. Ctrl-C ends it."""
    start = time.monotonic()
    while not done():
        waited = time.monotonic() - start
        if timeout is not None and waited > timeout:
            return False
        if waited < _SPIN:
            os.sched_yield()
        else:
            time.sleep(_SHORT_NAP if waited < _LONG_WAIT else _LONG_NAP)
    return True


class _Pump:
    """A thread that calls MPI while there are `requests`, so that they advance while the caller computes."""

    def __init__(self, comm: Any) -> None:
        self.requests: set[int] = set()
        self._comm = comm
        self._wanted = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name="pydl-mpi", daemon=True)
        self._thread.start()

    def add(self, request: Any) -> None:
        self.requests.add(id(request))
        self._wanted.set()

    def stop(self) -> None:
        self._stopped = True
        self._wanted.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopped:
            self._wanted.wait()
            self._wanted.clear()
            while self.requests and not self._stopped:
                self._comm.Iprobe(tag=_UNUSED_TAG)
                time.sleep(_BACKGROUND_NAP)


class Job:
    """MPI, once it has started.

    started: how many operations this rank has begun on each channel. A rank that leaves sends it to the others.
    watched: the keys of the groups whose failure in another rank ends any wait.
    stage: counts the starts and ends of training runs, which all ranks pass together.
    """

    def __init__(self, launch: Launch) -> None:
        self.rank, self.size = launch.rank, launch.size
        self.mpi = load_mpi(launch)
        self._control, request = self.mpi.COMM_WORLD.Idup()
        if not poll(request.Test, _PATIENCE_AT_START):
            warnings.warn(
                f"rank {self.rank} is still waiting for the others: under MPI every rank must call fit. To train on "
                "one rank, set PYDL_MPI=0",
                stacklevel=2,
            )
            poll(request.Test)
        self.comm = self._control.Dup()
        if self.rank and _launch.is_child_of_launcher():
            # The launcher feeds the first rank alone, and would never close the others' input.
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), 0)
        self.local_rank = share_machine(self.mpi, self._control)
        self.started: Counter[Hashable] = Counter()
        self.watched: list[Hashable] = []
        self.stage = 0
        self._notices: defaultdict[str, list[tuple[int, Any]]] = defaultdict(list)
        self._sends: list[Any] = []
        # MPI uses an operation's memory until it ends, even if nobody waits for it any more.
        self._unfinished: dict[int, Any] = {}
        self._pump: _Pump | None = None

    def tell(self, topic: str, content: Any) -> None:
        """Send a short notice to every other rank."""
        self._sends = [request for request in self._sends if not request.Test()]
        others = (rank for rank in range(self.size) if rank != self.rank)
        self._sends += [self._control.isend((topic, self.rank, content), rank, _NOTICE_TAG) for rank in others]
        poll(lambda: self.mpi.Request.Testall(self._sends), _LONG_WAIT)

    def heard(self, topic: str) -> list[tuple[int, Any]]:
        """The senders and contents of a topic's notices so far. The caller may remove some."""
        while (message := self._control.improbe(tag=_NOTICE_TAG)) is not None:
            about, sender, content = message.recv()
            self._notices[about].append((sender, content))
        return self._notices[topic]

    def check(self, channel: Hashable, number: int, peers: Iterable[int]) -> None:
        """Raise if operation `number` of a channel cannot end, because of what a rank has told."""
        for _, (key, error) in self.heard("failed"):
            if key in self.watched:
                raise error
        for rank, started in self._notices["left"]:
            if started[channel] < number and rank in peers:
                raise RuntimeError(
                    f"rank {rank} has ended, while rank {self.rank} waits for it. Every rank must make the same calls "
                    "of fit and of pydl.distributed, and take as many steps"
                )

    def hold(self, request: Any, memory: Any, background: bool) -> None:
        """Keep `memory` alive until `release`. With `background`, the request advances without being waited for."""
        self._unfinished[id(request)] = request, memory
        if background and self.mpi.Query_thread() == self.mpi.THREAD_MULTIPLE:
            self._pump = self._pump or _Pump(self._control)
            self._pump.add(request)

    def release(self, request: Any) -> None:
        """Undo `hold` for a request that has ended."""
        del self._unfinished[id(request)]
        if self._pump:
            self._pump.requests.discard(id(request))

    def rest(self) -> None:
        """Stop the work in the background."""
        if self._pump:
            self._pump.stop()
            self._pump = None

    def leave(self) -> None:
        """Tell the others, and end MPI when they have all done the same."""
        self.rest()
        self.tell("left", self.started)
        poll(lambda: len(self.heard("left")) == self.size - 1 and self.mpi.Request.Testall(self._sends))
        import mpi4py

        if mpi4py.rc.finalize is False:
            self.mpi.Finalize()


_job: Job | None = None


def joined() -> Job | None:
    """The job, if this process is a rank and has joined it."""
    return _job if _launch.current() else None


def join() -> Job | None:
    """The job, or None if this process works alone. The first call waits until every rank has made it."""
    global _job
    if _job is None and (launch := _launch.current()):
        _job = Job(launch)
    return joined()
