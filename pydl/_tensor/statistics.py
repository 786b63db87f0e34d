"""The statistics that are composed of others."""

import math
from typing import Any

from pydl import _C
from pydl._C import InvalidIndexError, InvalidValueError, Tensor
from pydl._tensor._common import Ints, Operand, axis, check_floating, check_ndim, method

__all__ = ["corrcoef", "quantile", "std_mean", "var_mean"]


def var_mean(input: Tensor, dim: Ints | None = None, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    """`var`, with the same arguments, and `mean`."""
    variance = input.var(dim, *args, **options)
    return variance, input.mean(dim).view(variance.shape)


def std_mean(input: Tensor, dim: Ints | None = None, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    """`std`, with the same arguments, and `mean`."""
    deviation = input.std(dim, *args, **options)
    return deviation, input.mean(dim).view(deviation.shape)


@method
def corrcoef(input: Tensor) -> Tensor:
    """Pearson's correlations between variables (V, N) with N observations each."""
    covariance = input.cov()
    if covariance.ndim == 0:
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations / deviations.unsqueeze(1)).clamp(-1, 1)


@method
def quantile(
    input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The q-th quantiles along `dim`, or of all elements. A vector `q` adds a first axis. NaN spreads."""
    check_floating("quantile", input)
    fractions = q if isinstance(q, Tensor) else _C.tensor(q, dtype=input.dtype, device=input.device)
    check_ndim("quantile", "q", fractions, 0, 1)
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise InvalidValueError(f"quantile: q must lie in [0, 1], got {q}")
    lanes = input.flatten() if dim is None or input.ndim == 0 else _C.movedim(input, dim, -1)
    last = lanes.size(-1) - 1
    if last < 0:
        raise InvalidIndexError(f"quantile: there are no elements along dim {dim} of shape {tuple(input.shape)}")
    ordered, ranks = lanes.sort().values, fractions.flatten() * last

    def at(rank: Tensor) -> Tensor:
        return ordered.index_select(-1, rank.long().clamp(max=last))

    if interpolation in ("linear", "midpoint"):
        result = at(ranks.floor()).lerp(at(ranks.ceil()), ranks - ranks.floor() if interpolation == "linear" else 0.5)
    elif rounding := {"lower": _C.floor, "higher": _C.ceil, "nearest": _C.round}.get(interpolation):
        result = at(rounding(ranks))
    else:
        raise InvalidValueError(
            f"quantile: interpolation must be linear, lower, higher, nearest or midpoint, got {interpolation!r}"
        )
    result = _C.movedim(result.masked_fill(ordered[..., -1:].isnan(), math.nan), -1, 0)
    reduced = range(input.ndim) if dim is None else [axis("quantile", dim, input.ndim)]
    shape = [1 if i in reduced else size for i, size in enumerate(input.shape) if keepdim or i not in reduced]
    return result.reshape((*fractions.shape, *shape))
