"""Special functions, composed from elementary ones and so differentiable."""

import math

from pydl import _C
from pydl._C import Tensor
from pydl._tensor._common import floating, with_in_place

__all__ = ["digamma", "erfc", "erfinv", "lgamma", "sinc"]

# The Bernoulli numbers B2, B4, ..., whose series are exact to float64 once the argument has passed _SHIFT.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_SHIFT = 9


@with_in_place
def sinc(input: Tensor) -> Tensor:
    """sin(πx) / (πx), and 1 at 0."""
    angle = floating(input).masked_fill(input == 0, 1) * math.pi
    return (angle.sin() / angle).masked_fill(input == 0, 1)


@with_in_place
def erfc(input: Tensor) -> Tensor:
    """1 - erf(x), without the cancellation for large x."""
    x = floating(input)
    far = fraction = x.clamp(1.5, 30)
    for term in range(80 if x.dtype is _C.float64 else 24, 0, -1):  # Laplace's continued fraction
        fraction = far + term / 2 / fraction
    return _C.where(x > 1.5, (-far * far).exp() / (fraction * math.sqrt(math.pi)), 1 - x.erf())


@with_in_place
def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`."""
    y = floating(input)
    edge, sign = y.abs() == 1, _C.where(y < 0, -1, 1)
    size = y.masked_fill(edge, 0) * sign
    # Winitzki's approximation, within 0.2%, starts Newton's method. Only the last steps are recorded.
    log = (-size.detach().square()).log1p()
    middle = 2 / (math.pi * 0.147) + log / 2
    x = ((middle * middle - log / 0.147).sqrt() - middle).clamp(min=0).sqrt()
    for remaining in reversed(range(6 if y.dtype is _C.float64 else 3)):
        error = _C.where(size > 0.5, (1 - size) - erfc(x), x.erf() - size)
        x = x - error * (x * x).exp() * (math.sqrt(math.pi) / 2)
        x = x.detach() if remaining > 1 else x
    return x.masked_fill(edge, math.inf) * sign


def _reflected(input: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where x is not positive; there 1 - x, elsewhere x; and there π times x's distance from an integer."""
    x = floating(input)
    negative = x <= 0
    return negative, _C.where(negative, 1 - x, x), _C.where(negative, x - x.round(), 0.5) * math.pi


@with_in_place
def lgamma(input: Tensor) -> Tensor:
    """The logarithm of the absolute value of the gamma function."""
    negative, x, angle = _reflected(input)
    z = x + _SHIFT
    value = (z - 0.5) * z.log() - z + math.log(2 * math.pi) / 2
    for k, number in enumerate(_BERNOULLI, 1):
        value = value + z.pow(1 - 2 * k) * (number / (2 * k * (2 * k - 1)))
    for step in range(_SHIFT):
        value = value - (x + step).log()
    value = _C.where(negative, math.log(math.pi) - angle.sin().abs().log() - value, value)
    return value.masked_fill(x == math.inf, math.inf)


@with_in_place
def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    negative, x, angle = _reflected(input)
    z = x + _SHIFT
    value = z.log() - 0.5 / z
    for k, number in enumerate(_BERNOULLI, 1):
        value = value - z.pow(-2 * k) * (number / (2 * k))
    for step in range(_SHIFT):
        value = value - (x + step).reciprocal()
    value = _C.where(negative, value - math.pi / angle.tan(), value)
    return value.masked_fill((angle == 0) & (input < 0), math.nan)
