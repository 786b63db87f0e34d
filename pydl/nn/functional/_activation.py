"""Activations that are composed from other operations, or that check their arguments for a formula of the extension."""

import math
import warnings
from collections.abc import Callable

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl._C.nn import elu

__all__ = [
    "celu",
    "glu",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "log_softmax",
    "mish",
    "prelu",
    "relu6",
    "relu_",
    "selu",
    "softmax",
    "softmin",
    "softshrink",
    "softsign",
    "tanhshrink",
    "threshold",
]

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def apply(formula: Callable[[Tensor], Tensor], input: Tensor, inplace: bool) -> Tensor:
    # The formula may save its argument for backward, so that must not be the tensor that is overwritten.
    return input.copy_(formula(input.clone())) if inplace else formula(input)


def relu_(input: Tensor) -> Tensor:
    """max(x, 0), in place."""
    return _C.nn.relu(input, True)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """x where it is above `threshold`, else `value`."""
    if input.is_floating_point():
        return _C._threshold(input, inplace, threshold, value)
    return apply(lambda x: x.masked_fill(x <= threshold, value), input, inplace)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """x limited to [min_val, max_val]. Unlike that of `clamp`, its gradient is 0 at the limits themselves."""
    if min_val > max_val:
        raise InvalidValueError(f"hardtanh: min_val ({min_val}) is above max_val ({max_val})")
    if input.is_floating_point():
        return _C._hardtanh(input, inplace, min_val, max_val)
    return apply(lambda x: x.masked_fill(x <= min_val, min_val).masked_fill(x >= max_val, max_val), input, inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """x limited to [0, 6]."""
    return hardtanh(input, 0, 6, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """x / 6 + 1 / 2, limited to [0, 1]."""
    return _C._hardsigmoid(input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * hardsigmoid(x)."""
    return _C._hardswish(input, inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """The ELU, scaled so that layers keep mean 0 and variance 1."""
    return elu(input, SELU_ALPHA, inplace).mul_(SELU_SCALE)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, else alpha * (exp(x / alpha) - 1)."""
    if alpha == 0:
        raise InvalidValueError("celu: alpha must not be 0")
    return _C._celu(input, inplace, alpha)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * tanh(softplus(x))."""
    return _C._mish(input, inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """x where it is positive, else weight * x, with one weight in all or one for each channel of (N, C, ...)."""
    return _C._channel_prelu(input, weight)


def softsign(input: Tensor) -> Tensor:
    """x / (1 + |x|)."""
    return _C._softsign(input)


def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x)."""
    return input - input.tanh()


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x where |x| is above `lambd`, else 0."""
    return _C._hardshrink(input, False, lambd)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x moved towards 0 by `lambd`, and no further."""
    if lambd < 0:
        raise InvalidValueError(f"softshrink: lambd must not be negative, as {lambd} is")
    return _C._softshrink(input, False, lambd)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of axis `dim` times the sigmoid of the second."""
    return _C._glu(input, dim)


def _guess_axis(op: str, input: Tensor) -> int:
    dim = 0 if input.ndim in (0, 1, 3) else 1
    warnings.warn(f"{op}: no dim was given, so axis {dim} is used; pass dim to choose", stacklevel=3)
    return dim


def softmax(input: Tensor, dim: int | None = None, *, dtype: _C.dtype | None = None) -> Tensor:
    """exp(x), scaled to sum to 1 along `dim`."""
    return (input if dtype is None else input.to(dtype)).softmax(_guess_axis("softmax", input) if dim is None else dim)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: _C.dtype | None = None) -> Tensor:
    """The logarithm of the softmax along `dim`, without underflow."""
    dim = _guess_axis("log_softmax", input) if dim is None else dim
    return (input if dtype is None else input.to(dtype)).log_softmax(dim)


def softmin(input: Tensor, dim: int | None = None, *, dtype: _C.dtype | None = None) -> Tensor:
    """The softmax of -x along `dim`."""
    return softmax(-input, dim, dtype=dtype)


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, *, dim: int = -1) -> Tensor:
    """A differentiable sample of the classes along `dim`. With `hard` it is one-hot, and keeps the soft gradient."""
    uniform = _C.empty_like(logits).uniform_().clamp(min=math.ldexp(1, -100))
    soft = ((logits - (-uniform.log()).log()) / tau).softmax(dim)
    if not hard:
        return soft
    return _C.zeros_like(soft).scatter_(dim, soft.argmax(dim, keepdim=True), 1) + (soft - soft.detach())
