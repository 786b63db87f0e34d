"""Replaying training steps as CUDA graphs, which saves launching each kernel from Python."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import pydl
from pydl import Tensor, nn

# A shape is captured once it has been seen this often. By then the optimiser has made its state.
_PLAIN_RUNS = 2
_MOST_GRAPHS = 32

Step = Callable[..., Tensor]
Signature = tuple[tuple[pydl.Size, pydl.dtype], ...]


class _Recording(NamedTuple):
    graph: "pydl.cuda.CUDAGraph"
    inputs: tuple[Tensor, ...]
    output: Tensor


def can_replay(network: nn.Module) -> bool:
    """Whether a network is on a GPU and runs none of the user's Python, which a replay would leave out."""
    return any(parameter.is_cuda for parameter in network.parameters()) and all(
        type(module).__module__.startswith("pydl.") and "forward" not in vars(module) and not module._call_hooks
        for module in network.modules()
    )


class Replayer:
    """Calls `step` with tensors on one GPU, as a graph for shapes that repeat. A result lasts until the next call."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._runs: Counter[Signature] = Counter()
        self._recordings: dict[Signature, _Recording | None] = {}
        self._pool = pydl.cuda.graph_pool_handle()

    def __call__(self, *tensors: Tensor) -> Tensor:
        signature = tuple((tensor.shape, tensor.dtype) for tensor in tensors)
        if signature not in self._recordings and len(self._recordings) < _MOST_GRAPHS:
            self._runs[signature] += 1
            if self._runs[signature] > _PLAIN_RUNS:
                self._recordings[signature] = self._record(tensors)
        recording = self._recordings.get(signature)
        if recording is None:
            return self._step(*tensors)
        for held, tensor in zip(recording.inputs, tensors, strict=True):
            held.copy_(tensor)
        recording.graph.replay()
        return recording.output

    def _record(self, tensors: tuple[Tensor, ...]) -> _Recording | None:
        inputs = tuple(pydl.empty_like(tensor) for tensor in tensors)
        with pydl.cuda.device(inputs[0].device):
            graph = pydl.cuda.CUDAGraph()
            try:
                with pydl.cuda.graph(graph, self._pool):
                    output = self._step(*inputs)
            except RuntimeError:
                # The step needs the host, or the graph's own memory does not fit. Nothing has run, and a real
                # mistake will come up again when the step does.
                return None
        return _Recording(graph, inputs, output)
