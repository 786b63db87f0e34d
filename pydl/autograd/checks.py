"""Checking gradients against finite differences."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl.autograd.engine import as_list, grad
from pydl.autograd.functional import jacobians
from pydl.autograd.grad_mode import enable_grad


class GradcheckError(RuntimeError):
    """A gradient disagrees with finite differences."""


def _variables(inputs: Sequence[Any]) -> list[Tensor]:
    return [x for x in inputs if isinstance(x, Tensor) and x.requires_grad]


def _floating_outputs(result: Any) -> list[Tensor]:
    return [y for y in as_list(result) if isinstance(y, Tensor) and y.is_floating_point()]


def _central_differences(evaluate: Callable[[], Tensor], x: Tensor, eps: float) -> Tensor:
    """(outputs, x.numel()). It nudges `x` itself, which the function may reach through a module or a closure."""
    values, columns = x.data, []
    for position in _C.ones_like(values).nonzero().tolist():
        element = values[tuple(position)]
        original = element.clone()
        try:
            element.copy_(original + eps)
            above = evaluate()
            element.copy_(original - eps)
            columns.append((above - evaluate()) / (2 * eps))
        finally:
            element.copy_(original)
    return _C.stack(columns, 1)


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Whether the gradients of `func(*inputs)` match central differences. Use float64; `fast_mode` changes nothing."""
    args = as_list(inputs)
    variables = _variables(args)
    if not variables:
        raise InvalidValueError("gradcheck: no input requires a gradient")
    if any(x.dtype is not _C.float64 for x in variables):
        warnings.warn("gradcheck: an input is not float64, so rounding is likely to fail the check", stacklevel=4)
    outputs = _floating_outputs(func(*args))
    # An output without history is exempt, as with mark_non_differentiable, unless none has any.
    checked = [i for i, y in enumerate(outputs) if y.requires_grad] or range(len(outputs))
    if not checked:
        return True

    def joined(results: list[Tensor]) -> Tensor:
        return _C.cat([results[i].flatten() for i in checked])

    for i, (x, analytic) in enumerate(zip(variables, jacobians(joined(outputs), variables), strict=True)):
        if x.numel() == 0:
            continue
        numeric = _central_differences(lambda: joined(_floating_outputs(func(*args))).detach(), x, eps)
        analytic = analytic.view(numeric.shape)
        wrong = ~((analytic - numeric).abs() <= atol + rtol * numeric.abs())
        if wrong.any():
            if not raise_exception:
                return False
            row, column = wrong.nonzero()[0].tolist()
            raise GradcheckError(
                f"gradcheck: the derivative of output element {row} by element {column} of differentiable input {i} "
                f"is {analytic[row, column]:.6g}, but finite differences give {numeric[row, column]:.6g}"
            )
    return True


@enable_grad()
def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any) -> bool:
    """`gradcheck`, with its options, of the gradients that `grad_outputs` (by default random) lead to."""
    args = as_list(inputs)

    def differentiable(*values: Any) -> list[Tensor]:
        return _variables(as_list(func(*values)))

    if grad_outputs is None:
        grad_outputs = [_C.empty_like(y).uniform_(-1, 1).requires_grad_() for y in differentiable(*args)]

    def gradients(*values: Any) -> tuple[Any, ...]:
        own, seeds = values[: len(args)], values[len(args) :]
        return grad(differentiable(*own), _variables(own), seeds, create_graph=True, allow_unused=True)

    return gradcheck(gradients, [*args, *as_list(grad_outputs)], **options)
