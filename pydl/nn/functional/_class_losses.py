"""Losses that pick one of C classes."""

import math

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl.nn import _checks
from pydl.nn.functional._embedding import bad_label
from pydl.nn.functional._reduction import legacy_reduction, reduced

__all__ = ["cross_entropy", "multi_margin_loss", "nll_loss"]


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Softmax and negative log-likelihood of logits (N, C, ...) or (C,), with a `weight` (C,) for each class.

    `target` holds labels (N, ...), or probabilities in the shape of `input`. A label of `ignore_index` adds
    nothing to the loss or the gradient, and if all are ignored the loss is 0.
    """
    if size_average is not None or reduce is not None:
        reduction = legacy_reduction(size_average, reduce, reduction)
    if not (isinstance(target, Tensor) and target.is_floating_point() and target.ndim == input.ndim):
        return _C.nn.cross_entropy(input, target, weight, ignore_index, reduction, label_smoothing)
    if target.shape != input.shape:
        raise InvalidValueError(
            "cross_entropy: a floating-point target holds probabilities, so it needs the shape of the logits, "
            f"{tuple(input.shape)}, not {tuple(target.shape)}; labels must be integers, without the class axis"
        )
    if ignore_index >= 0:
        raise InvalidValueError("cross_entropy: ignore_index needs labels as the target, not probabilities")
    if not 0 <= label_smoothing <= 1:
        raise InvalidValueError(f"cross_entropy: label_smoothing must be between 0 and 1, not {label_smoothing}")
    axis = _class_axis("cross_entropy", input)
    shares = target * (1 - label_smoothing) + label_smoothing / input.shape[axis] if label_smoothing else target
    if weight is not None:
        shares = shares * _checks.per_channel("cross_entropy", "weight", weight, input, axis)
    logs = input.log_softmax(axis)
    logs = logs.masked_fill((logs == -math.inf) & (shares == 0), 0)  # a class that is ruled out and not wanted
    return reduced("cross_entropy", -(logs * shares).sum(axis), None, None, reduction)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability (N, C, ...) or (C,) of each label (N, ...); otherwise as `cross_entropy`."""
    axis, labels = _labels("nll_loss", input, target, weight)
    ignored = labels == ignore_index
    labels = labels.masked_fill(ignored, 0)
    losses = -_pick("nll_loss", input, axis, labels).squeeze(axis).masked_fill(ignored, 0)
    if weight is not None:
        losses = losses * weight[labels]
    reduction = legacy_reduction(size_average, reduce, reduction)
    if reduction != "mean":
        return reduced("nll_loss", losses, None, None, reduction)
    total = (~ignored if weight is None else weight[labels].masked_fill(ignored, 0)).sum()
    return losses.sum() / total.masked_fill(total == 0, 1)


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The sum over wrong classes of max(0, margin - right score + wrong score) ** p / C, for scores (N, C) or (C,)."""
    op = "multi_margin_loss"
    _checks.axis_count(op, input, 1, 2)
    _checks.one_of(op, "p", p, (1, 2))
    axis, labels = _labels(op, input, target, weight)
    hinges = (input - _pick(op, input, axis, labels) + margin).relu().scatter(axis, labels.unsqueeze(axis), 0)
    losses = (hinges if p == 1 else hinges.square()).mean(axis)
    return reduced(op, losses if weight is None else losses * weight[labels], size_average, reduce, reduction)


def _class_axis(op: str, input: Tensor) -> int:
    if input.ndim == 0:
        raise InvalidValueError(f"{op}: input must be (C,) or (N, C, ...), not a scalar")
    if not input.is_floating_point():
        raise InvalidTypeError(f"{op}: input must be floating-point, not {input.dtype.name}")
    return min(input.ndim - 1, 1)


def _labels(op: str, input: Tensor, target: Tensor, weight: Tensor | None) -> tuple[int, Tensor]:
    """Checks the arguments, and gives the axis of the classes and the labels as int64."""
    axis = _class_axis(op, input)
    if target.is_floating_point() or target.dtype == _C.bool:
        raise InvalidTypeError(f"{op}: target must hold integer labels, not {target.dtype.name}; use target.long()")
    expected = (*input.shape[:axis], *input.shape[axis + 1 :])
    if target.shape != expected and (expected, target.shape) != ((), (1,)):
        raise InvalidValueError(f"{op}: input {tuple(input.shape)} needs labels {expected}, not {tuple(target.shape)}")
    if weight is not None:
        _checks.per_channel(op, "weight", weight, input, axis)
    return axis, target.long().reshape(expected)


def _pick(op: str, input: Tensor, axis: int, labels: Tensor) -> Tensor:
    try:
        return input.gather(axis, labels.unsqueeze(axis))
    except IndexError:
        raise bad_label(op, labels, input.shape[axis]) from None
