"""Streams, which queue work in order, and events, which mark points in them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from pydl import _C
from pydl.cuda._devices import Device, current_device, device, index_of, set_device


class Stream:
    """A queue of work on one GPU, which may overlap with other queues. `priority` is accepted and has no effect.

    A tensor that was made under another stream needs `tensor.record_stream(this)` before it is dropped.
    """

    def __init__(self, device: Device = None, priority: int = 0) -> None:
        index = index_of(device)
        self._native = _C.cuda.new_stream(index)

    @classmethod
    def _wrap(cls, native: "_C.cuda.Stream") -> Self:
        stream = cls.__new__(cls)
        stream._native = native
        return stream

    @property
    def device(self) -> _C.device:
        """The GPU."""
        return _C.device("cuda", self._native.device)

    @property
    def cuda_stream(self) -> int:
        """The `cudaStream_t`, as a number."""
        return self._native.handle

    def query(self) -> bool:
        """Whether all the queued work is done."""
        return self._native.is_idle()

    def synchronize(self) -> None:
        """Wait for the queued work."""
        self._native.synchronize()

    def wait_stream(self, stream: "Stream") -> None:
        """Make the work that is queued from now on wait for what `stream` holds now."""
        self._native.wait(stream._native)

    def wait_event(self, event: "Event") -> None:
        """Make the work that is queued from now on wait for `event`."""
        event.wait(self)

    def record_event(self, event: "Event | None" = None) -> "Event":
        """Record `event`, or a new one, here."""
        event = event or Event()
        event.record(self)
        return event

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.cuda_stream) == (other.device, other.cuda_stream)

    def __hash__(self) -> int:
        return hash((self.device, self.cuda_stream))

    def __repr__(self) -> str:
        return f"<pydl.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event:
    """A point in a stream. `blocking` is accepted and has no effect."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        current_device()  # says why, if there is no GPU
        self._native = _C.cuda.Event(enable_timing)

    def record(self, stream: Stream | None = None) -> None:
        """Mark the end of what `stream`, or the current one, holds now."""
        self._native.record((stream or current_stream())._native)

    def wait(self, stream: Stream | None = None) -> None:
        """Make `stream`, or the current one, wait for this point."""
        self._native.block((stream or current_stream())._native)

    def query(self) -> bool:
        """Whether the GPU has passed this point."""
        return self._native.passed()

    def synchronize(self) -> None:
        """Wait until the GPU has passed this point."""
        self._native.synchronize()

    def elapsed_time(self, end_event: "Event") -> float:
        """The milliseconds from this event to `end_event`. Both need `enable_timing`, and must have passed."""
        return self._native.milliseconds_until(end_event._native)


def current_stream(device: Device = None) -> Stream:
    """The stream on which this thread's ops run."""
    index = index_of(device)
    return Stream._wrap(_C.cuda.current_stream(index))


def default_stream(device: Device = None) -> Stream:
    """The stream that every thread starts with, and that other libraries in the process share."""
    index = index_of(device)
    return Stream._wrap(_C.cuda.default_stream(index))


def set_stream(stream: Stream) -> None:
    """Make `stream` and its GPU the current ones of this thread."""
    set_device(stream.device)
    _C.cuda.set_stream(stream._native)


@contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    """`set_stream` for a block. None changes nothing."""
    if stream is None:
        yield
        return
    with device(stream.device):
        former = current_stream()
        set_stream(stream)
        try:
            yield
        finally:
            set_stream(former)
