"""Losses that pick one of C classes."""

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl.nn.functional._reduction import legacy_reduction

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
    if ignore_index >= 0 and target.shape == input.shape:
        raise InvalidValueError("cross_entropy: ignore_index needs labels as the target, not probabilities")
    return _C._soft_cross_entropy(input, target, weight, label_smoothing, reduction)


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
    if size_average is not None or reduce is not None:
        reduction = legacy_reduction(size_average, reduce, reduction)
    return _C._nll_loss(input, target, weight, ignore_index, reduction)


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
    return _C._multi_margin_loss(input, target, weight, p, margin, legacy_reduction(size_average, reduce, reduction))
