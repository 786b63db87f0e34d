"""What all losses share: matching a target to its input, weights and the final reduction."""

from collections.abc import Callable

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl.nn import _checks

_REDUCTIONS = ("mean", "sum", "none")


def legacy_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """`reduction`, unless its old spelling is used."""
    if size_average is None and reduce is None:
        return reduction
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def reduced(op: str, losses: Tensor, size_average: bool | None, reduce: bool | None, reduction: str) -> Tensor:
    reduction = legacy_reduction(size_average, reduce, reduction)
    _checks.one_of(op, "reduction", reduction, _REDUCTIONS)
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def check_target(op: str, input: Tensor, target: Tensor, name: str = "target") -> None:
    """Refuses to broadcast: (N, 1) against (N,) would compare every prediction with every target.

    A single value for all, or shapes that differ only by leading ones, cannot be misread.
    """
    if not isinstance(input, Tensor) or not isinstance(target, Tensor):
        raise InvalidTypeError(f"{op}: needs tensors, not {type(input).__name__} and {type(target).__name__}")
    if input.shape == target.shape or target.numel() == 1:
        return
    if (1,) * target.ndim + tuple(input.shape) != (1,) * input.ndim + tuple(target.shape):
        raise InvalidValueError(
            f"{op}: input has shape {tuple(input.shape)}, but {name} has {tuple(target.shape)}; "
            "reshape or expand one to match the other"
        )


def weighted(op: str, losses: Tensor, weight: Tensor | None, name: str = "weight") -> Tensor:
    if weight is None:
        return losses
    if weight.ndim > losses.ndim or _C.broadcast_shapes(weight.shape, losses.shape) != losses.shape:
        raise InvalidValueError(f"{op}: {name} {tuple(weight.shape)} does not broadcast to {tuple(losses.shape)}")
    return losses * weight


def fused(
    op: str,
    formula: Callable[..., Tensor],
    a: Tensor,
    b: Tensor | float | None,
    reduction: str,
    weight: Tensor | None = None,
    p: float = 0,
    q: float = 0,
) -> Tensor:
    """The weighted and reduced results of one of the extension's formulas, which can add them up as it goes."""
    if weight is None and reduction in _REDUCTIONS:
        return formula(a, b, p, q, reduction)
    return reduced(op, weighted(op, formula(a, b, p, q), weight), None, None, reduction)
