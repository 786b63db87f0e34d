"""Running the tape backwards."""

from collections.abc import Iterable
from typing import Any

from pydl import _C
from pydl._C import InvalidValueError, Tensor

Tensors = Tensor | Iterable[Tensor]
Gradients = Tensor | Iterable[Tensor | None] | None


def as_list(tensors: Any) -> list[Any]:
    """One tensor, or several, as a list."""
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _seeds(op: str, outputs: list[Tensor], gradients: Gradients) -> list[Tensor | None]:
    seeds = [None] * len(outputs) if gradients is None else as_list(gradients)
    if len(seeds) != len(outputs):
        raise InvalidValueError(f"{op}: {len(outputs)} outputs need as many gradients, got {len(seeds)}")
    return seeds


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Adds the gradients of `tensors`, weighted by `grad_tensors`, to `.grad` of the leaves or of `inputs`."""
    outputs, targets = as_list(tensors), [] if inputs is None else as_list(inputs)
    if inputs is not None and not targets:
        raise InvalidValueError("backward: inputs is empty; leave it out to reach every leaf")
    retain = create_graph if retain_graph is None else retain_graph
    _C._backward(outputs, _seeds("backward", outputs, grad_tensors), retain, create_graph, targets)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    *,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs`, weighted by `grad_outputs`, for each input. No `.grad` changes.

    An input that the outputs do not depend on is an error; `allow_unused` makes it None, `materialize_grads` zeros.
    """
    results, sources = as_list(outputs), as_list(inputs)
    if not sources:
        raise InvalidValueError("grad: inputs is empty")
    if not only_inputs:
        raise InvalidValueError("grad: only_inputs=False is not supported; call backward to fill .grad")
    retain = create_graph if retain_graph is None else retain_graph
    gradients = _C._grad(results, _seeds("grad", results, grad_outputs), sources, retain, create_graph)
    for i, gradient in enumerate(gradients):
        if gradient is None and materialize_grads:
            gradients[i] = _C.zeros_like(sources[i], requires_grad=create_graph)
        elif gradient is None and not allow_unused:
            raise InvalidValueError(f"grad: the outputs do not depend on input {i}; pass allow_unused=True to get None")
    return tuple(gradients)
