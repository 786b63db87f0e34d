"""Reductions, order statistics and counting."""

import math
from typing import Any, NamedTuple

from pydl import _C
from pydl._C import InvalidIndexError, InvalidTypeError, InvalidValueError, Tensor
from pydl._tensor._common import DType, Ints, Operand, along, axis, check_floating, check_ndim, floating, method
from pydl._tensor.pointwise import isnan
from pydl._tuples import Indexed

__all__ = [
    "aminmax", "argsort", "bincount", "corrcoef", "count_nonzero", "cov", "diff", "histc", "kthvalue", "logcumsumexp",
    "median", "mode", "nanmean", "nansum", "quantile", "std_mean", "unique", "unique_consecutive", "var_mean",
]  # fmt: skip


class _MinMax(NamedTuple):
    min: Tensor
    max: Tensor


@method
def count_nonzero(input: Tensor, dim: Ints | None = None) -> Tensor:
    return input.bool().sum(dim)


@method
def nansum(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    """`sum`, with NaN as zero."""
    numbers = _C._nan_to_num(input, 0.0, math.inf, -math.inf) if input.is_floating_point() else input
    return numbers.sum(dim, keepdim, dtype=dtype)


@method
def nanmean(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    check_floating("nanmean", input)
    return nansum(input, dim, keepdim, dtype=dtype) / (input == input).sum(dim, keepdim)


def var_mean(input: Tensor, dim: Ints | None = None, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    """`var`, with the same arguments, and `mean`."""
    variance = input.var(dim, *args, **options)
    return variance, input.mean(dim).view(variance.shape)


def std_mean(input: Tensor, dim: Ints | None = None, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    """`std`, with the same arguments, and `mean`."""
    deviation = input.std(dim, *args, **options)
    return deviation, input.mean(dim).view(deviation.shape)


@method
def cov(input: Tensor, *, correction: int = 1) -> Tensor:
    """The covariance matrix of variables (V, N) with N observations each; of a vector, its variance."""
    check_ndim("cov", "input", input, 1, 2)
    centred = input - floating(input).mean(-1, keepdim=True)
    return (centred @ centred.t() / max(input.size(-1) - correction, 0)).squeeze()


@method
def corrcoef(input: Tensor) -> Tensor:
    """Pearson's correlations between variables (V, N) with N observations each."""
    covariance = cov(input)
    if covariance.ndim == 0:
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations / deviations.unsqueeze(1)).clamp(-1, 1)


@method
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Any:
    """The named pair (min, max)."""
    dims = () if dim is None else dim
    return _MinMax(input.amin(dims, keepdim), input.amax(dims, keepdim))


@method
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that sort along `dim`. Equal elements always keep their order."""
    return input.detach().sort(dim, descending).indices


def _pick(input: Tensor, dim: int, indices: Tensor, keepdim: bool) -> Indexed:
    values = input.gather(dim, indices)
    return Indexed(values, indices) if keepdim else Indexed(values.squeeze(dim), indices.squeeze(dim))


def _length(op: str, input: Tensor, dim: int) -> int:
    length = input.size(dim) if input.ndim else 1
    if length == 0:
        raise InvalidIndexError(f"{op}: axis {dim} of shape {tuple(input.shape)} is empty")
    return length


def _in_sorted_position(input: Tensor, dim: int, position: int) -> Tensor:
    order = argsort(input, dim)
    return order.narrow(dim, position, 1) if input.ndim else order


@method
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Indexed:
    """The k-th smallest element along `dim`, counting from 1, as the named pair (values, indices)."""
    length = _length("kthvalue", input, dim)
    if not 1 <= k <= length:
        raise InvalidValueError(f"kthvalue: k must be from 1 to {length}, got {k}")
    return _pick(input, dim, _in_sorted_position(input, dim, k - 1), keepdim)


@method
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower median of all elements, or along `dim` the named pair (values, indices). NaN spreads."""
    if dim is None:
        if input.numel() == 0:
            return input.sum() * math.nan
        ordered = input.detach().flatten().sort().values
        middle, last = ordered[(len(ordered) - 1) // 2], ordered[-1]
        if not input.requires_grad:
            return _C.where(last != last, last, middle)
        # `max` of the lower half keeps any NaN, and shares the gradient between ties.
        return input.masked_fill(input > middle, -math.inf).max()
    middle = _in_sorted_position(input, dim, (_length("median", input, dim) - 1) // 2)
    has_nan, first_nan = isnan(input).max(dim, keepdim=True)
    return _pick(input, dim, _C.where(has_nan, first_nan, middle), keepdim)


@method
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Indexed:
    """The smallest of the most frequent elements along `dim`, as the named pair (values, indices)."""
    _length("mode", input, dim)
    ordered, order = input.detach().view(input.shape or (1,)).sort(dim)
    positions = along(_C.arange(ordered.size(dim), device=input.device), axis("mode", dim, ordered.ndim), ordered.ndim)
    # The first of the longest runs ends where the distance from a run's start first is greatest.
    run_starts = ((ordered != ordered.roll(1, dim)) * positions).cummax(dim).values
    best = order.gather(dim, (positions - run_starts).argmax(dim, keepdim=True))
    return _pick(input, dim, best if input.ndim else best.view(()), keepdim)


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
    last = _length("quantile", lanes, -1) - 1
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
    result = _C.movedim(result.masked_fill(isnan(ordered[..., -1:]), math.nan), -1, 0)
    reduced = range(input.ndim) if dim is None else [axis("quantile", dim, input.ndim)]
    shape = [1 if i in reduced else size for i, size in enumerate(input.shape) if keepdim or i not in reduced]
    return result.reshape((*fractions.shape, *shape))


@method
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """log(cumsum(exp(input))), without overflow."""
    length = input.size(dim) if input.ndim else 1
    result = input.clone()
    for reach in (1 << i for i in range(max(length - 1, 0).bit_length())):
        head, tail = result.split([reach, length - reach], dim)
        result = _C.cat([head, _C.logaddexp(tail, result.narrow(dim, 0, length - reach))], dim)
    return result


@method
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Differences of neighbours along `dim`, taken `n` times."""
    if n < 0:
        raise InvalidValueError(f"diff: n must not be negative, got {n}")
    parts = [part for part in (prepend, input, append) if part is not None]
    result = input if len(parts) == 1 and min(n, input.size(dim)) else _C.cat(parts, dim)
    for _ in range(min(n, result.size(dim))):
        earlier, later = (result.narrow(dim, start, result.size(dim) - 1) for start in (0, 1))
        result = later != earlier if result.dtype is _C.bool else later - earlier
    return result


def _slices_first(input: Tensor, dim: int | None) -> Tensor:
    return input.detach().flatten() if dim is None else input.detach().movedim(dim, 0)


def _as_rows(slices: Tensor) -> Tensor:
    return slices.reshape(len(slices), math.prod(slices.shape[1:]))


def _runs(input: Tensor, dim: int | None, slices: Tensor, order: Tensor | None, inverse: bool, counts: bool) -> Any:
    """Collapses the runs of equal `slices`, which are those of `input` in `order`."""
    starts = slices != slices.roll(1, 0)
    if starts.ndim > 1:
        starts = _as_rows(starts).any(1)
    starts[:1] = True
    results = [slices[starts].movedim(0, dim) if dim else slices[starts]]
    if not inverse and not counts:
        return results[0]
    run = starts.cumsum(0).sub_(1)
    if inverse:
        places = run if order is None else _C.empty_like(run).scatter_(0, order, run)
        results.append(places.view(input.shape) if dim is None else places)
    if counts:
        results.append(bincount(run))
    return tuple(results)


@method
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """`unique`, for runs of equal neighbours and without sorting."""
    return _runs(input, dim, _slices_first(input, dim), None, return_inverse, return_counts)


@method
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, in order; on request also where each went and how often it came."""
    slices = _slices_first(input, dim)
    if slices.ndim == 1:
        slices, order = slices.sort()
    else:
        order = _C.arange(len(slices), device=input.device)
        for column in reversed(_as_rows(slices).unbind(1)):
            order = order[argsort(column[order])]
        slices = slices.index_select(0, order)
    return _runs(input, dim, slices, order, return_inverse, return_counts)


@method
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 up occurs in a vector, or the sum of its `weights`."""
    check_ndim("bincount", "input", input, 1)
    if input.is_floating_point() or input.dtype is _C.bool:
        raise InvalidTypeError(f"bincount: input must hold integers, got {input.dtype}")
    smallest, largest = (int(input.min()), int(input.max())) if len(input) else (0, -1)
    if smallest < 0 or minlength < 0:
        raise InvalidValueError(f"bincount: values and minlength must not be negative, got {min(smallest, minlength)}")
    if weights is None:
        totals = _C.zeros(max(largest + 1, minlength), dtype=_C.int64, device=input.device)
        return totals.index_put_((input.long(),), _C.ones((), dtype=_C.int64), True)
    if weights.shape != input.shape:
        raise InvalidValueError(f"bincount: weights must have shape {tuple(input.shape)}, got {tuple(weights.shape)}")
    if not weights.is_floating_point():
        weights = weights.double()
    totals = _C.zeros(max(largest + 1, minlength), dtype=weights.dtype, device=input.device)
    return totals.index_add_(0, input.long(), weights)


@method
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Counts in `bins` equal bins from `min` to `max`; if those are equal, over the data's range."""
    check_floating("histc", input)
    values = input.detach().flatten()
    if min == max and len(values):
        min, max = float(values.min()), float(values.max())
    if min == max:
        min, max = min - 1, max + 1
    if bins < 1 or not -math.inf < min < max < math.inf:
        raise InvalidValueError(f"histc: expected bins > 0 and a finite range, got {bins} bins from {min} to {max}")
    # What lies outside goes to one more bin, which is dropped.
    positions = (values - min).mul_(bins).div_(max - min).clamp_(max=bins - 1)
    positions = _C.where((values >= min) & (values <= max), positions, bins).long()
    counts = _C.zeros(bins + 1, dtype=_C.int64, device=input.device)
    return counts.index_put_((positions,), _C.ones((), dtype=_C.int64), True)[:bins].to(input.dtype)
