"""A loader's worker processes.

Each worker has one two-way pipe and answers its tasks in order. The caller reads the workers in turn, so the order of
the batches does not depend on timing.
"""

import multiprocessing
import os
import pickle
import queue
import random
import signal
import sys
import threading
import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np

import pydl
from pydl.utils.data import _worker_info
from pydl.utils.data._fetch import Fetcher, Recipe

_POLL_SECONDS = 0.5
_EXIT_SECONDS = 5.0


def _pack_error(error: Exception, worker: int) -> bytes:
    note = f"Raised in DataLoader worker {worker}:\n{''.join(traceback.format_exception(error))}"
    try:
        copy = pickle.loads(pickle.dumps(error))
        copy.add_note(note)
    except Exception:  # Not every exception survives pickling.
        copy = RuntimeError(f"{type(error).__name__}: {error}\n{note}")
    return pickle.dumps(("error", copy))


def _send_all(answers: "queue.SimpleQueue[bytes]", pipe: Connection) -> None:
    with suppress(OSError):
        while True:
            pipe.send_bytes(answers.get())


def _serve(pipe: Connection, recipe: Recipe, worker: int, count: int, seed: int, init_fn: Any) -> None:
    """A worker's life. A task is (epoch, index), or None to stop."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The caller answers Ctrl-C.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # An inherited handler might write the caller's checkpoint.
    pydl.set_num_threads(1)
    pydl.manual_seed(seed)
    random.seed(seed)
    np.random.seed(np.random.SeedSequence(seed).generate_state(4))
    _worker_info.current = _worker_info.WorkerInfo(worker, count, seed, recipe.dataset)

    # A thread sends, so that the worker goes on to the next batch while the caller is not reading.
    answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_send_all, args=(answers, pipe), daemon=True).start()
    parent = multiprocessing.parent_process()
    assert parent is not None
    fetched_epoch = None
    with suppress(EOFError, OSError):
        while parent.sentinel not in wait([pipe, parent.sentinel]) and (task := pipe.recv()):
            epoch, index = task
            try:
                if init_fn is not None:
                    init_fn(worker)
                    init_fn = None
                if epoch != fetched_epoch:
                    fetcher, fetched_epoch = Fetcher(recipe), epoch
                answers.put(pickle.dumps(("batch", fetcher.fetch(index)), pickle.HIGHEST_PROTOCOL))
            except StopIteration:
                answers.put(pickle.dumps(("end", None)))
            except Exception as error:
                answers.put(_pack_error(error, worker))


def _stop(owner: int, processes: list[Any], pipes: list[Connection], pending: deque[int]) -> None:
    if os.getpid() != owner:  # A forked child has a copy of the pool, which is not its to stop.
        return
    for worker, (process, pipe) in enumerate(zip(processes, pipes, strict=True)):
        if worker in pending:
            process.kill()
        else:
            with suppress(OSError):
                pipe.send(None)
    for process, pipe in zip(processes, pipes, strict=True):
        process.join(_EXIT_SECONDS)
        process.kill()
        process.join()
        pipe.close()


class WorkerPool:
    """Worker processes, which stop on `close`, or when the pool is collected or Python exits."""

    def __init__(
        self, recipe: Recipe, count: int, seed: int, init_fn: Callable[[int], Any] | None, context: Any, timeout: float
    ) -> None:
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        self._timeout = timeout
        self._epoch = 0
        self._processes: list[Any] = []
        self._pipes: list[Connection] = []
        self._pending: deque[int] = deque()  # The worker of each unanswered task, oldest first.
        self.close = weakref.finalize(self, _stop, os.getpid(), self._processes, self._pipes, self._pending)
        for worker in range(count):
            ours, theirs = context.Pipe()
            arguments = (theirs, recipe, worker, count, seed + worker, init_fn)
            process = context.Process(target=_serve, args=arguments, daemon=True)
            with theirs:
                process.start()
            self._processes.append(process)
            self._pipes.append(ours)

    def start_epoch(self, indices: Iterator[Any], prefetch: int) -> int:
        """Discard what is left of the last epoch and hand out the first tasks. Gives the number of the new epoch."""
        while self._pending:
            self._receive()
        self._epoch += 1
        count = len(self._pipes)
        for turn, index in enumerate(islice(indices, prefetch * count)):
            self._send(turn % count, index)
        return self._epoch

    def next_batch(self, epoch: int, indices: Iterator[Any]) -> Any:
        """The next batch, or StopIteration. The worker that made it gets the next of `indices`."""
        if epoch != self._epoch:
            raise RuntimeError("with persistent_workers, a new pass over a DataLoader ends the one before it")
        while self._pending:
            if not self.close.alive:
                raise RuntimeError("the DataLoader's workers were stopped by an earlier error; start a new pass")
            worker, answer = self._receive()
            kind, value = pickle.loads(answer)
            if kind == "end":
                continue
            for index in islice(indices, 1):
                self._send(worker, index)
            if kind == "batch":
                return value
            try:
                raise value
            finally:
                del value  # Or the error and this frame would keep each other, and so the workers, alive.
        raise StopIteration

    def _send(self, worker: int, index: Any) -> None:
        task = pickle.dumps((self._epoch, index))
        self._pending.append(worker)
        try:
            with suppress(ConnectionError):  # A dead worker is reported when its answer is due.
                self._pipes[worker].send_bytes(task)
        except BaseException:
            self.close()
            raise

    def _receive(self) -> tuple[int, bytes]:
        worker = self._pending[0]
        try:
            answer = self._answer(worker)
        except BaseException:  # After half a message, as Ctrl-C may leave, the pipe is of no more use.
            self.close()
            raise
        return self._pending.popleft(), answer

    def _answer(self, worker: int) -> bytes:
        process, pipe = self._processes[worker], self._pipes[worker]
        deadline = time.monotonic() + (self._timeout or sys.float_info.max)
        with suppress(EOFError, OSError):
            # Polled, because a dead worker's pipe stays open if a child of its own has inherited it.
            while (ready := pipe.poll(min(_POLL_SECONDS, deadline - time.monotonic()))) or process.is_alive():
                if ready:
                    return pipe.recv_bytes()
                if time.monotonic() >= deadline:
                    raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds, on worker {worker}")
        process.join(_EXIT_SECONDS)
        code = process.exitcode or 0
        cause = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        raise RuntimeError(
            f"DataLoader worker {worker} (pid {process.pid}) {cause}. It may have run out of memory or crashed in the "
            "data set; num_workers=0 shows more"
        )
