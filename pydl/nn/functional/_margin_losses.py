"""Losses that push scores or distances apart by a margin. Targets are 1 or -1."""

from collections.abc import Callable
from functools import partial

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl._tensor._common import floating
from pydl.nn import _checks
from pydl.nn.functional._reduction import check_target, fused, legacy_reduction, reduced
from pydl.nn.functional._vectors import pairwise_distance

__all__ = [
    "cosine_embedding_loss",
    "hinge_embedding_loss",
    "margin_ranking_loss",
    "soft_margin_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]


def _hinge(op: str, lead: Tensor, sign: Tensor | int, margin: float | Tensor, reduction: str) -> Tensor:
    """max(0, margin - sign * lead), reduced."""
    if isinstance(margin, Tensor):  # which may be learnt, or differ by sample
        return reduced(op, (margin - sign * lead).clamp(min=0), None, None, reduction)
    return fused(op, _C._hinge_loss, lead, sign, reduction, None, margin)


def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """log(1 + exp(-target * input))."""
    check_target("soft_margin_loss", input, target)
    reduction = legacy_reduction(size_average, reduce, reduction)
    return -fused("soft_margin_loss", _C._logsigmoid, input * target, None, reduction)


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin - target * (input1 - input2)). The inputs may broadcast, if they have equally many axes."""
    op = "margin_ranking_loss"
    if input1.ndim != input2.ndim:
        check_target(op, input1, input2, "input2")
    lead = input1 - input2
    if target.ndim != lead.ndim or _C.broadcast_shapes(target.shape, lead.shape) != lead.shape:
        check_target(op, lead, target)
    return _hinge(op, lead, target, margin, legacy_reduction(size_average, reduce, reduction))


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The distance `input` where the target is 1, and max(0, margin - input) where it is -1."""
    check_target("hinge_embedding_loss", input, target)
    losses = input.masked_fill(target == -1, 0) + (margin - input).clamp(min=0).masked_fill(target == 1, 0)
    return reduced("hinge_embedding_loss", losses, size_average, reduce, reduction)


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """1 - cosine of inputs (N, D) or (D,) where the target (N,) is 1, and max(0, cosine - margin) where it is -1."""
    op = "cosine_embedding_loss"
    _checks.axis_count(op, input1, 1, 2)
    _checks.axis_count(op, input2, input1.ndim)
    input1, input2 = floating(input1), floating(input2)
    lengths = input1.norm(2, -1).hypot(1e-6) * input2.norm(2, -1).hypot(1e-6)
    cosine = (input1 * input2).sum(-1) / lengths
    check_target(op, cosine, target)
    losses = (1 - cosine).masked_fill(target != 1, 0) + (cosine - margin).clamp(min=0).masked_fill(target != -1, 0)
    return reduced(op, losses, size_average, reduce, reduction)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin + d(anchor, positive) - d(anchor, negative)). With `swap`, d(positive, negative) if smaller."""
    op = "triplet_margin_loss"
    if margin <= 0:
        raise InvalidValueError(f"{op}: margin must be positive, not {margin}")
    if not anchor.ndim == positive.ndim == negative.ndim:
        shapes = ", ".join(str(tuple(each.shape)) for each in (anchor, positive, negative))
        raise InvalidValueError(f"{op}: anchor, positive and negative must have equally many axes, not {shapes}")
    distance = pairwise_distance if distance_function is None else distance_function
    far = distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return _hinge(op, far - distance(anchor, positive), 1, margin, reduction)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss` with the p-norm along the last axis."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=partial(pairwise_distance, p=p, eps=eps),
        margin=margin,
        swap=swap,
        reduction=legacy_reduction(size_average, reduce, reduction),
    )
