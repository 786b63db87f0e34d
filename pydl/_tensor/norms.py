"""Norms and distances."""

import math

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl._tensor._common import DType, Ints, axes, axis, check_floating, method, with_in_place

__all__ = ["cdist", "dist", "norm", "renorm"]

# The most differences that cdist holds at once when it needs no gradient.
_CDIST_BLOCK = 1 << 22


@method
def norm(
    input: Tensor, p: float | str | None = "fro", dim: Ints | None = None, keepdim: bool = False, *, dtype: DType = None
) -> Tensor:
    """The vector p-norm over the axes `dim`, by default all. Its gradient at zero is zero."""
    input = input if dtype is None else input.to(dtype)
    if p is None or p == "fro" or p == 2:
        return _C._norm2(input, dim, keepdim)
    check_floating("norm", input)
    dims = list(range(input.ndim)) if dim is None else axes("norm", dim, input.ndim)
    if isinstance(p, str):
        raise InvalidValueError(f'norm: p must be a number or "fro", got {p!r}')
    if p == 0:
        return (input != 0).sum(dims, keepdim).to(input.dtype)
    magnitudes = input.abs()
    if p == 1:
        return magnitudes.sum(dims, keepdim)
    if math.isinf(p):
        return magnitudes.amax(dims, keepdim) if p > 0 else magnitudes.amin(dims, keepdim)
    return _power(_power(magnitudes, p).sum(dims, keepdim), 1 / p)


def _power(base: Tensor, exponent: float) -> Tensor:
    """base ** exponent, with gradient zero at a base of zero, where it may be infinite."""
    zero = base == 0
    return (base.masked_fill(zero, 1) ** exponent).masked_fill(zero, 0 if exponent > 0 else math.inf)


@method
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The p-norm of the difference."""
    return norm(input - other, p)


@with_in_place
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scales down each slice along `dim` whose p-norm is above `maxnorm`."""
    if input.ndim < 2 or p <= 0 or maxnorm < 0:
        raise InvalidValueError(
            f"renorm: expected 2 or more axes, p > 0 and maxnorm >= 0, got {tuple(input.shape)}, {p} and {maxnorm}"
        )
    kept = axis("renorm", dim, input.ndim)
    norms = norm(input, p, [i for i in range(input.ndim) if i != kept], True)
    return input * _C.where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """The p-norm distance between every row of x1 (..., M, D) and every row of x2 (..., N, D), as (..., M, N).

    For p = 2 and more than 25 rows it uses a matrix product, which is faster but less exact for close points.
    """
    if min(x1.ndim, x2.ndim) < 2 or x1.size(-1) != x2.size(-1):
        raise InvalidValueError(
            f"cdist: expected (..., M, D) and (..., N, D), got {tuple(x1.shape)}, {tuple(x2.shape)}"
        )
    if p < 0:
        raise InvalidValueError(f"cdist: p must not be negative, got {p}")
    check_floating("cdist", x1)
    uses_product = {
        "use_mm_for_euclid_dist_if_necessary": max(x1.size(-2), x2.size(-2)) > 25,
        "use_mm_for_euclid_dist": True,
        "donot_use_mm_for_euclid_dist": False,
    }
    if compute_mode not in uses_product:
        raise InvalidValueError(f"cdist: compute_mode must be one of {list(uses_product)}, got {compute_mode!r}")
    if p == 2 and uses_product[compute_mode]:
        squares = x1.square().sum(-1, keepdim=True) + x2.square().sum(-1).unsqueeze(-2)
        return _power(squares.add_(x1 @ x2.mT, alpha=-2).clamp(min=0), 0.5)
    row_size = math.prod(_C.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])) * x2.size(-2) * x2.size(-1)
    blocks = x1.split(max(1, _CDIST_BLOCK // max(row_size, 1)), -2)
    return _C.cat([norm(block.unsqueeze(-2) - x2.unsqueeze(-3), p, -1) for block in blocks], -2)
