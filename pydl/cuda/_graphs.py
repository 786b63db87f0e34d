"""CUDA graphs: record the kernels of a step once, and then launch them all with one call."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from pydl import _C
from pydl.cuda import _streams
from pydl.cuda._devices import current_device, index_of, is_available
from pydl.cuda._random import generator_of


def _prepare(device: int) -> None:
    """Do now what ops would do on first use, and a replay must not repeat."""
    generator_of(device)
    _C.cuda.rearrange_all(device)


class CUDAGraph:
    """Recorded kernels, which read and write the same memory at each replay. Keep the tensors that they use alive."""

    def __init__(self) -> None:
        current_device()  # says why, if there is no GPU
        self._native = _C.cuda.Graph()

    def capture_begin(self, pool: int | None = None) -> None:
        """Record instead of run on the current stream, which must not be the default one. `graph` is easier."""
        _prepare(current_device())
        self._native.begin(graph_pool_handle() if pool is None else pool)

    def capture_end(self) -> None:
        """Finish recording."""
        # A replay could not reach an output that moved to another layout afterwards.
        _C.cuda.rearrange_all(current_device())
        self._native.end()

    def replay(self) -> None:
        """Queue the recorded kernels on the current stream."""
        self._native.replay()

    def reset(self) -> None:
        """Forget the kernels, and free their memory."""
        self._native.reset()

    def pool(self) -> int:
        """The graph's memory, for another graph to share."""
        return self._native.pool()


def graph_pool_handle() -> int:
    """New memory for several graphs to share. A replay of one may then overwrite the outputs of the others."""
    current_device()
    return _C.cuda.new_pool()


def is_current_stream_capturing() -> bool:
    """Whether this thread is recording a graph."""
    return is_available() and _C.cuda.capturing()


@cache
def _capture_stream(device: int) -> _streams.Stream:
    """Always the same one, because graphs can reuse only the blocks of a pool that were freed on their stream."""
    return _streams.Stream(device)


@contextmanager
def graph(cuda_graph: CUDAGraph, pool: int | None = None, stream: _streams.Stream | None = None) -> Iterator[None]:
    """Record the block's GPU work into `cuda_graph` without running it. If the block raises, nothing is kept."""
    stream = stream or _capture_stream(current_device())
    _prepare(index_of(stream.device))  # on the present stream, in order with what it holds
    with _streams.stream(stream):
        cuda_graph.capture_begin(pool)
        try:
            yield
            cuda_graph.capture_end()
        except BaseException:
            cuda_graph.reset()
            raise
