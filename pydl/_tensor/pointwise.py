"""Elementwise functions and comparisons."""

import math

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl._tensor._common import Operand, floating, method, with_in_place
from pydl._tensor.dtypes import finfo

__all__ = [
    "allclose", "clamp_max", "clamp_min", "deg2rad", "isclose", "isfinite", "isinf", "logical_not", "logit",
    "nan_to_num", "rad2deg",
]  # fmt: skip

_LARGEST = {dtype: finfo(dtype).max for dtype in (_C.float32, _C.float64)}


@method
def isinf(input: Tensor) -> Tensor:
    return floating(input.detach()).abs() == math.inf


@method
def isfinite(input: Tensor) -> Tensor:
    return floating(input.detach()).abs() < math.inf


@with_in_place
def logical_not(input: Tensor) -> Tensor:
    return ~input.bool()


def _apart(input: Tensor, other: Tensor, rtol: float, atol: float, reduction: str) -> Tensor:
    """1 where the two are not close, which includes every NaN."""
    if input.dtype is not other.dtype:
        raise InvalidTypeError(f"isclose: the dtypes must match, got {input.dtype} and {other.dtype}")
    if rtol < 0 or atol < 0:
        raise InvalidValueError(f"isclose: rtol and atol must not be negative, got {rtol} and {atol}")
    return _C._isclose(input, other, rtol, atol, reduction)


@method
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether |input - other| <= atol + rtol * |other|. An infinity is close only to itself."""
    close = _apart(input, other, rtol, atol, "none") == 0
    return close | (input.isnan() & other.isnan()) if equal_nan else close


@method
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    if equal_nan:
        return bool(isclose(input, other, rtol, atol, True).all())
    return not _apart(input, other, rtol, atol, "sum")


@with_in_place
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replaces NaN and the infinities, the latter by default with the dtype's extremes."""
    if not input.is_floating_point():
        return input.clone()
    largest = _LARGEST[input.dtype]
    return _C._nan_to_num(
        input, nan or 0.0, largest if posinf is None else posinf, -largest if neginf is None else neginf
    )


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


@with_in_place
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`, after clamping to [eps, 1 - eps]."""
    return _C._logit(input if eps is None else floating(input).clamp(eps, 1 - eps))


@with_in_place
def deg2rad(input: Tensor) -> Tensor:
    return input * (math.pi / 180)


@with_in_place
def rad2deg(input: Tensor) -> Tensor:
    return input * (180 / math.pi)
