"""Reductions, order statistics and counting."""

import math
from typing import Any, NamedTuple

from pydl import _C
from pydl._C import InvalidIndexError, InvalidTypeError, InvalidValueError, Tensor
from pydl._tensor._common import DType, Ints, Operand, along, axis, check_floating, check_ndim, floating, method
from pydl._tensor.pointwise import isnan, logaddexp
from pydl._tensor.shapes import movedim
from pydl._tuples import Indexed

__all__ = [
    "aminmax", "argsort", "bincount", "corrcoef", "count_nonzero", "cov", "cummax", "cummin", "diff", "histc",
    "kthvalue", "logcumsumexp", "median", "mode", "nanmean", "nansum", "quantile", "std_mean", "unique",
    "unique_consecutive", "var_mean",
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
    return input.masked_fill(isnan(input), 0).sum(dim, keepdim, dtype=dtype)


@method
def nanmean(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    check_floating("nanmean", input)
    return nansum(input, dim, keepdim, dtype=dtype) / (~isnan(input)).sum(dim, keepdim)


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
        # `max` of the lower half keeps any NaN, and shares the gradient between ties.
        lowest = -math.inf if input.is_floating_point() else ordered[0]
        return input.masked_fill(input > ordered[(len(ordered) - 1) // 2], lowest).max()
    middle = _in_sorted_position(input, dim, (_length("median", input, dim) - 1) // 2)
    has_nan, first_nan = isnan(input).max(dim, keepdim=True)
    return _pick(input, dim, _C.where(has_nan, first_nan, middle), keepdim)


@method
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Indexed:
    """The smallest of the most frequent elements along `dim`, as the named pair (values, indices)."""
    _length("mode", input, dim)
    ordered, order = (movedim(t, dim, -1) for t in input.detach().sort(dim))
    ends = _C.searchsorted(ordered, ordered, right=True)
    best = (ends - _C.searchsorted(ordered, ordered)).argmax(-1, keepdim=True)
    return _pick(input, dim, movedim(order.gather(-1, ends.gather(-1, best) - 1), -1, dim), keepdim)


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
    lanes = input.flatten() if dim is None or input.ndim == 0 else movedim(input, dim, -1)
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
    result = movedim(result.masked_fill(isnan(ordered[..., -1:]), math.nan), -1, 0)
    reduced = range(input.ndim) if dim is None else [axis("quantile", dim, input.ndim)]
    shape = [1 if i in reduced else size for i, size in enumerate(input.shape) if keepdim or i not in reduced]
    return result.reshape((*fractions.shape, *shape))


def _running_extreme(op: str, input: Tensor, dim: int, largest: bool) -> Indexed:
    """Each round lets every position see twice as far back."""
    dim = axis(op, dim, input.ndim)
    best = input.detach().clone(memory_format=_C.contiguous_format)
    length = input.size(dim) if input.ndim else 1
    indices = along(_C.arange(length, device=input.device), dim, input.ndim).expand(input.shape).clone()
    for reach in (1 << i for i in range(max(length - 1, 0).bit_length())):
        earlier, later = (best.narrow(dim, start, length - reach) for start in (0, reach))
        keep = ((later >= earlier) if largest else (later <= earlier)) | isnan(later)
        for t in (best, indices):
            tail = t.narrow(dim, reach, length - reach)
            tail.copy_(_C.where(keep, tail, t.narrow(dim, 0, length - reach)))
    return Indexed(input.gather(dim, indices), indices)


@method
def cummax(input: Tensor, dim: int) -> Indexed:
    """The running maximum, as the named pair (values, indices)."""
    return _running_extreme("cummax", input, dim, True)


@method
def cummin(input: Tensor, dim: int) -> Indexed:
    """The running minimum, as the named pair (values, indices)."""
    return _running_extreme("cummin", input, dim, False)


@method
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """log(cumsum(exp(input))), without overflow."""
    length = input.size(dim) if input.ndim else 1
    result = input.clone()
    for reach in (1 << i for i in range(max(length - 1, 0).bit_length())):
        head, tail = result.split([reach, length - reach], dim)
        result = _C.cat([head, logaddexp(tail, result.narrow(dim, 0, length - reach))], dim)
    return result


@method
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Differences of neighbours along `dim`, taken `n` times."""
    if n < 0:
        raise InvalidValueError(f"diff: n must not be negative, got {n}")
    result = _C.cat([part for part in (prepend, input, append) if part is not None], dim)
    for _ in range(min(n, result.size(dim))):
        earlier, later = (result.narrow(dim, start, result.size(dim) - 1) for start in (0, 1))
        result = later != earlier if result.dtype is _C.bool else later - earlier
    return result


def _slices_first(input: Tensor, dim: int | None) -> Tensor:
    return input.detach().flatten() if dim is None else movedim(input.detach(), dim, 0)


def _as_rows(slices: Tensor) -> Tensor:
    return slices.reshape(len(slices), math.prod(slices.shape[1:]))


def _runs(input: Tensor, dim: int | None, order: Tensor | None, return_inverse: bool, return_counts: bool) -> Any:
    """Collapses the runs of equal slices that `input` has in `order`."""
    slices = _slices_first(input, dim)
    slices = slices if order is None else slices.index_select(0, order)
    rows = _as_rows(slices)
    starts = _C.ones(len(rows), dtype=_C.bool, device=input.device)
    starts[1:] = (rows[1:] != rows[:-1]).any(1)
    results = [movedim(slices[starts], 0, dim or 0)]
    run = starts.cumsum(0) - 1
    if return_inverse:
        inverse = run if order is None else _C.empty_like(run).scatter_(0, order, run)
        results.append(inverse.view(input.shape) if dim is None else inverse)
    if return_counts:
        results.append(bincount(run))
    return tuple(results) if len(results) > 1 else results[0]


@method
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """`unique`, for runs of equal neighbours and without sorting."""
    return _runs(input, dim, None, return_inverse, return_counts)


@method
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, in order; on request also where each went and how often it came."""
    rows = _as_rows(_slices_first(input, dim))
    order = _C.arange(len(rows), device=input.device)
    for column in reversed(rows.unbind(1)):
        order = order[argsort(column[order])]
    return _runs(input, dim, order, return_inverse, return_counts)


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
        weights = _C.ones((), dtype=_C.int64, device=input.device).expand(input.shape)
    elif weights.shape != input.shape:
        raise InvalidValueError(f"bincount: weights must have shape {tuple(input.shape)}, got {tuple(weights.shape)}")
    elif not weights.is_floating_point():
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
    positions = (values[(values >= min) & (values <= max)] - min) * bins / (max - min)
    return bincount(positions.long().clamp_(max=bins - 1), minlength=bins).to(input.dtype)
