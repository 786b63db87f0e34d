"""Jacobians, Hessians and their products with vectors, for functions of tensors.

`inputs` is a tensor or a tuple of them, and so is a function's result; each answer is nested in the same way.
`create_graph` makes an answer differentiable, and `strict` makes it an error if an output ignores an input.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl.autograd.engine import as_list, grad
from pydl.autograd.grad_mode import enable_grad

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]


def _fresh(inputs: Any, create_graph: bool) -> list[Tensor]:
    """A variable of its own for each input, so that a tensor that is passed twice gets partial derivatives."""
    return [x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_() for x in as_list(inputs)]


def _nest(items: Sequence[Any], like: Any) -> Any:
    return items[0] if isinstance(like, Tensor) else tuple(items)


def _finish(tensors: Sequence[Tensor], like: Any, create_graph: bool) -> Any:
    return _nest([t if create_graph else t.detach() for t in tensors], like)


def _pull_back(
    outputs: Sequence[Tensor], inputs: list[Tensor], seeds: Sequence[Any], create_graph: bool, strict: bool
) -> Sequence[Tensor]:
    """The seeds times the Jacobian, with zeros for unused inputs."""
    if len(seeds) != len(outputs):
        raise InvalidValueError(f"v must hold {len(outputs)} tensors, got {len(seeds)}")
    used = [i for i, output in enumerate(outputs) if output.requires_grad]
    gradients: Sequence[Any] = [None] * len(inputs)
    if used:
        gradients = grad([outputs[i] for i in used], inputs, [seeds[i] for i in used], True, create_graph, True, True)
    if strict and any(gradient is None for gradient in gradients):
        raise InvalidValueError("an output does not depend on an input; pass strict=False to get zeros")
    return [_C.zeros_like(x) if gradient is None else gradient for x, gradient in zip(inputs, gradients, strict=True)]


def _push_forward(
    outputs: Sequence[Tensor], inputs: list[Tensor], vectors: Sequence[Any], create_graph: bool, strict: bool
) -> Sequence[Tensor]:
    """The Jacobian times the vectors: a pull-back is linear in its seeds, and this is its own pull-back."""
    seeds = [_C.zeros_like(output, requires_grad=True) for output in outputs]
    return _pull_back(_pull_back(outputs, inputs, seeds, True, strict), seeds, vectors, create_graph, strict)


def _gradient(output: Any, inputs: list[Tensor], strict: bool) -> Sequence[Tensor]:
    if not isinstance(output, Tensor) or output.numel() != 1:
        raise InvalidValueError("a Hessian needs a function that returns a tensor with one element")
    return _pull_back([output], inputs, [None], True, strict)


def jacobians(output: Tensor, inputs: list[Tensor], create_graph: bool = False, strict: bool = False) -> list[Tensor]:
    """For each input, the derivatives of an output that was computed from it, as (*output.shape, *input.shape)."""
    rows = [_pull_back([element], inputs, [None], create_graph, strict) for element in output.flatten()]
    return [
        _C.stack([row[i] for row in rows]).view((*output.shape, *x.shape))
        if rows
        else x.new_zeros((*output.shape, *x.shape))
        for i, x in enumerate(inputs)
    ]


@enable_grad()
def jacobian(
    func: Callable[..., Any], inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False
) -> Any:
    """The derivative of each output by each input, as (*output.shape, *input.shape). `vectorize` changes nothing."""
    variables = _fresh(inputs, create_graph)
    outputs = func(*variables)
    blocks = [jacobians(output, variables, create_graph, strict) for output in as_list(outputs)]
    return _nest([_finish(row, inputs, create_graph) for row in blocks], outputs)


def hessian(
    func: Callable[..., Tensor], inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False
) -> Any:
    """The second derivatives of a function with one result, for each pair of inputs."""

    def gradient(*variables: Tensor) -> Any:
        return _nest(_gradient(func(*variables), list(variables), strict), inputs)

    return jacobian(gradient, inputs, create_graph, strict)


def _vectors(v: Any, like: Sequence[Tensor]) -> list[Any]:
    return [None] * len(like) if v is None else as_list(v)


@enable_grad()
def vjp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The function's result, and `v` times its Jacobian."""
    variables = _fresh(inputs, create_graph)
    result = func(*variables)
    outputs = as_list(result)
    product = _pull_back(outputs, variables, _vectors(v, outputs), create_graph, strict)
    return _finish(outputs, result, create_graph), _finish(product, inputs, create_graph)


@enable_grad()
def jvp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The function's result, and its Jacobian times `v`."""
    variables = _fresh(inputs, create_graph)
    result = func(*variables)
    product = _push_forward(as_list(result), variables, _vectors(v, variables), create_graph, strict)
    return _finish(as_list(result), result, create_graph), _finish(product, result, create_graph)


@enable_grad()
def vhp(
    func: Callable[..., Tensor], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> Any:
    """The function's one result, and `v` times its Hessian."""
    variables = _fresh(inputs, create_graph)
    result = func(*variables)
    product = _pull_back(_gradient(result, variables, strict), variables, _vectors(v, variables), create_graph, strict)
    return _finish([result], result, create_graph), _finish(product, inputs, create_graph)


hvp = vhp  # a Hessian is symmetric
