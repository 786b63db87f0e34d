"""CUDA graphs: record the kernels of a step once, and then launch them all with one call."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from pydl import _C
from pydl.cuda import _streams
from pydl.cuda._devices import current_device, is_available
from pydl.cuda._random import generator_of


class CUDAGraph:
    """Recorded kernels, which read and write the same memory at each replay. Keep the tensors that they use alive."""

    def __init__(self) -> None:
        current_device()  # says why, if there is no GPU
        self._native = _C.cuda.Graph()

    def capture_begin(self, pool: int | None = None) -> None:
        """Record instead of run on the current stream, which must not be the default one. `graph` is easier."""
        generator_of(None)  # making it copies its seed from the host, which a capture forbids
        self._native.begin(graph_pool_handle() if pool is None else pool)

    def capture_end(self) -> None:
        """Finish recording."""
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
    with _streams.stream(stream or _capture_stream(current_device())):
        cuda_graph.capture_begin(pool)
        try:
            yield
        except BaseException:
            cuda_graph.reset()
            raise
        cuda_graph.capture_end()
