"""Elementwise functions and comparisons."""

import math

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl._tensor._common import Operand, floating, method, tensor_like, with_in_place
from pydl._tensor.dtypes import finfo

__all__ = [
    "acosh", "addcdiv", "addcmul", "allclose", "asinh", "atanh", "clamp_max", "clamp_min", "copysign", "deg2rad",
    "equal", "exp2", "fmax", "fmin", "frac", "heaviside", "hypot", "isclose", "isfinite", "isinf", "isnan", "isneginf",
    "isposinf", "lerp", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor", "logit", "nan_to_num",
    "rad2deg", "signbit", "xlogy",
]  # fmt: skip


@method
def isnan(input: Tensor) -> Tensor:
    return input != input


@method
def isposinf(input: Tensor) -> Tensor:
    return input == math.inf


@method
def isneginf(input: Tensor) -> Tensor:
    return input == -math.inf


@method
def isinf(input: Tensor) -> Tensor:
    return floating(input.detach()).abs() == math.inf


@method
def isfinite(input: Tensor) -> Tensor:
    return floating(input.detach()).abs() < math.inf


@with_in_place
def logical_not(input: Tensor) -> Tensor:
    return ~input.bool()


@with_in_place
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    return input.bool() & other.bool()


@with_in_place
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    return input.bool() | other.bool()


@with_in_place
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    return input.bool() ^ other.bool()


@method
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether |input - other| <= atol + rtol * |other|. An infinity is close only to itself."""
    if input.dtype is not other.dtype:
        raise InvalidTypeError(f"isclose: the dtypes must match, got {input.dtype} and {other.dtype}")
    if rtol < 0 or atol < 0:
        raise InvalidValueError(f"isclose: rtol and atol must not be negative, got {rtol} and {atol}")
    a, b = floating(input.detach()), floating(other.detach())
    error = (a - b).abs()
    close = (input == other) | ((error <= atol + rtol * b.abs()) & (error < math.inf))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@method
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@method
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all the elements are the same."""
    return input.shape == other.shape and bool((input == other).all())


@with_in_place
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replaces NaN and the infinities, the latter by default with the dtype's extremes."""
    if not input.is_floating_point():
        return input.clone()
    largest = finfo(input.dtype).max
    result = input.masked_fill(isnan(input), nan or 0.0)
    result.masked_fill_(isposinf(input), largest if posinf is None else posinf)
    return result.masked_fill_(isneginf(input), -largest if neginf is None else neginf)


@with_in_place
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """input + weight * (end - input), exact at the weights 0 and 1."""
    step = end - input
    if isinstance(weight, Tensor):
        return _C.where(weight < 0.5, input + weight * step, end + (weight - 1) * step)
    return input.add(step, alpha=weight) if weight < 0.5 else end.add(step, alpha=weight - 1)


@method
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """input + value * tensor1 * tensor2."""
    return input.add(tensor1 * tensor2, alpha=value)


@method
def addcmul_(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return self.add_(tensor1 * tensor2, alpha=value)


@method
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """input + value * tensor1 / tensor2."""
    return input.add(tensor1 / tensor2, alpha=value)


@method
def addcdiv_(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return self.add_(tensor1 / tensor2, alpha=value)


@method
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    return input.clamp(min=min)


@method
def clamp_min_(self: Tensor, min: Operand) -> Tensor:
    return self.clamp_(min=min)


@method
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    return input.clamp(max=max)


@method
def clamp_max_(self: Tensor, max: Operand) -> Tensor:
    return self.clamp_(max=max)


@method
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """`maximum`, where a number beats NaN."""
    return _C.where((input >= other) | isnan(other), input, other)


@method
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """`minimum`, where a number beats NaN."""
    return _C.where((input <= other) | isnan(other), input, other)


@method
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """log(exp(input) + exp(other)), without overflow."""
    first = input >= other
    larger, smaller = _C.where(first, input, other), _C.where(first, other, input)
    # Equal infinities have no difference. As in logsumexp, neither of two terms of -inf has a share.
    gap = (smaller - larger).masked_fill(isinf(larger) & (smaller == larger), -math.inf)
    return (larger + gap.exp().log1p()).masked_fill(isneginf(larger) & isneginf(smaller), -math.inf)


@with_in_place
def xlogy(input: Tensor, other: Operand) -> Tensor:
    """input * log(other), and 0 where `input` is 0."""
    other = other if isinstance(other, Tensor) else _C.full_like(floating(input), other)
    return input * other.where((input != 0) | (other > 0) & isfinite(other) | isnan(other), 1).log()


@with_in_place
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`, after clamping to [eps, 1 - eps]."""
    p = floating(input) if eps is None else floating(input).clamp(eps, 1 - eps)
    return (p / (1 - p)).log()


@with_in_place
def exp2(input: Tensor) -> Tensor:
    return 2.0**input


@with_in_place
def frac(input: Tensor) -> Tensor:
    """The part after the point, with the sign of the input."""
    return input - input.trunc()


@with_in_place
def deg2rad(input: Tensor) -> Tensor:
    return input * (math.pi / 180)


@with_in_place
def rad2deg(input: Tensor) -> Tensor:
    return input * (180 / math.pi)


@with_in_place
def atanh(input: Tensor) -> Tensor:
    x = floating(input)
    return (x.log1p() - (-x).log1p()) / 2


@with_in_place
def asinh(input: Tensor) -> Tensor:
    sign = _C.where(input < 0, -1, 1)
    x = floating(input) * sign
    # Half of x + sqrt(x² + 1) - 1, in a form that neither cancels near 0 nor overflows.
    half = x / 2 * (1 + (x / (1 + hypot(x, x.new_ones(())))).nan_to_num(1))
    return sign * _log1p_of_double(half)


@with_in_place
def acosh(input: Tensor) -> Tensor:
    x = floating(input)
    return _log1p_of_double((x - 1) / 2 + (x - 1).sqrt() * ((x + 1).sqrt() / 2))


def _log1p_of_double(half: Tensor) -> Tensor:
    """log(1 + 2 * half), even where the product would overflow."""
    return half.log1p() + (1 - 1 / (1 + half)).where(half > 1, half.clamp(max=1) / (1 + half)).log1p()


@method
def signbit(input: Tensor) -> Tensor:
    """Whether each element is negative or -0."""
    return (input < 0) | (1 / input.detach() < 0)


@with_in_place
def copysign(input: Tensor, other: Operand) -> Tensor:
    """The magnitude of `input` with the sign of `other`."""
    magnitude = floating(input).abs()
    return _C.where(signbit(tensor_like(other, magnitude)), -magnitude, magnitude)


@with_in_place
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, 1 above it, and `values` at it."""
    return _C.where(input == 0, values.detach(), (input > 0).to(input.dtype))


@with_in_place
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """sqrt(input² + other²), without overflow."""
    shape = _C.broadcast_shapes(input.shape, other.shape)
    return _C._norm2(_C.stack([input.expand(shape), other.expand(shape)]), [0], False)
