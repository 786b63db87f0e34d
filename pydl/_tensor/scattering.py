"""Scattering with a reduction of the values that meet."""

from collections.abc import Callable

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl._tensor._common import along, axis, check_ndim, method, with_in_place

__all__ = ["index_reduce", "scatter_reduce", "select_scatter", "slice_scatter"]

_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def _combined(places: Tensor, values: Tensor, combine: Callable[..., Tensor]) -> tuple[Tensor, Tensor]:
    """The distinct places, and the combination of each one's values, by a scan whose reach doubles."""
    places, order = places.sort(stable=True)
    values, reach = values[order], 1
    while (same := places[reach:] == places[:-reach]).any():
        # Where the places differ, the unused branch must not meet an infinity, or its zero gradient would be NaN.
        earlier = _C.where(same, values[:-reach], _C.ones_like(values[reach:]))
        values = _C.cat([values[:reach], _C.where(same, combine(values[reach:], earlier), values[reach:])])
        reach *= 2
    last = _C.cat([places[1:] != places[:-1], same.new_ones(1)])
    return places[last], values[last]


@with_in_place
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter`, where the values for one place give their "sum", "prod", "mean", "amax" or "amin"."""
    if reduce not in _REDUCTIONS:
        raise InvalidValueError(f"scatter_reduce: reduce must be one of {', '.join(_REDUCTIONS)}, got {reduce!r}")
    # Each also checks the arguments' shapes, types and range.
    counts = _C.zeros_like(input, dtype=_C.int64).scatter_add(dim, index, _C.ones_like(src, dtype=_C.int64))
    kept = (counts == 0) | include_self
    total = input.masked_fill(~kept, 0).scatter_add(dim, index, src)
    if reduce == "sum" or index.numel() == 0:
        return total
    if reduce == "mean":
        return total.div(counts + kept, rounding_mode=None if input.is_floating_point() else "floor").to(input.dtype)

    numbers = _C.arange(input.numel(), device=input.device).view(input.shape)
    places = _C.cat([numbers[kept], numbers.gather(dim, index).flatten()])
    values = _C.cat([input[kept], src[tuple(slice(size) for size in index.shape)].flatten()])
    if reduce == "prod":
        return _combined(places, values, _C.mul)[1].view(input.shape)
    best = _combined(places, values.detach(), _C.maximum if reduce == "amax" else _C.minimum)[1]
    if values.requires_grad:  # the values that tie share the gradient, through a term that is zero
        winners = (values == best[places]) & values.isfinite()
        ties = _C.zeros_like(best).index_add(0, places, winners.to(best.dtype))
        best = best.index_add(0, places, _C.where(winners, values - values.detach(), 0) / ties[places].clamp(min=1))
    return best.view(input.shape)


@with_in_place
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`index_add` with one of the reductions of `scatter_reduce`."""
    check_ndim("index_reduce", "index", index, 1)
    spread = along(index, axis("index_reduce", dim, input.ndim), input.ndim).expand(source.shape)
    return scatter_reduce(input, dim, spread, source, reduce, include_self=include_self)


@method
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `select(dim, index)` replaced."""
    result = input.clone()
    result.select(dim, index).copy_(src)
    return result


@method
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A copy with a slice of axis `dim` replaced."""
    result = input.clone()
    result.transpose(0, dim)[start:end:step] = src.transpose(0, dim)
    return result
