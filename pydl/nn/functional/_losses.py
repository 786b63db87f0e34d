"""Losses that compare each element with a target of the same shape."""

import math
from collections.abc import Callable

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl._C.nn import logsigmoid
from pydl.nn.functional._reduction import check_target, fused, legacy_reduction, reduced, weighted

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "multilabel_soft_margin_loss",
    "poisson_nll_loss",
    "smooth_l1_loss",
]


def _operands(op: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    check_target(op, input, target)
    if not input.is_floating_point() and not target.is_floating_point():  # a difference of pixels would wrap around
        raise InvalidTypeError(f"{op}: input is {input.dtype.name}; convert it with .float()")
    return input, target.to(input.dtype) if target.dtype is _C.bool else target


def _error(
    op: str, formula: Callable[..., Tensor], input: Tensor, target: Tensor, weight: Tensor | None, reduction: str
) -> Tensor:
    """As `fused`, but the mean divides by the sum of the weights."""
    input, target = _operands(op, input, target)
    if weight is None or reduction != "mean":
        return fused(op, formula, input, target, reduction, weight)
    losses = formula(input, target)
    return weighted(op, losses, weight).sum() / weight.expand_as(losses).sum()


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error."""
    return _error("mse_loss", _C._mse_loss, input, target, weight, legacy_reduction(size_average, reduce, reduction))


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error."""
    return _error("l1_loss", _C._l1_loss, input, target, weight, legacy_reduction(size_average, reduce, reduction))


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """|error| - beta / 2, and error² / (2 * beta) where |error| is below `beta`."""
    if beta < 0:
        raise InvalidValueError(f"smooth_l1_loss: beta must not be negative, as {beta} is")
    input, target = _operands("smooth_l1_loss", input, target)
    reduction = legacy_reduction(size_average, reduce, reduction)
    if beta == 0:
        return fused("smooth_l1_loss", _C._l1_loss, input, target, reduction)
    return fused("smooth_l1_loss", _C._huber_loss, input, target, reduction, None, beta, 1 / beta)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """error² / 2, continued as a straight line where |error| is above `delta`."""
    if delta <= 0:
        raise InvalidValueError(f"huber_loss: delta must be positive, not {delta}")
    input, target = _operands("huber_loss", input, target)
    return fused("huber_loss", _C._huber_loss, input, target, reduction, weight, delta, 1)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """-(t * log(p) + (1 - t) * log(1 - p)) for probabilities p and t, with each logarithm at least -100."""
    op = "binary_cross_entropy"
    check_target(op, input, target)
    reduction = legacy_reduction(size_average, reduce, reduction)
    result = fused(op, _C._binary_cross_entropy, input, target.to(input.dtype), reduction, weight)
    # The formula gives NaN for what is not a probability.
    if math.isnan((result.detach().sum() if result.ndim else result).item()):
        for name, values, remedy in (("input", input, f"; for logits, use {op}_with_logits"), ("target", target, "")):
            valid = (values >= 0) & (values <= 1)
            if not valid.all():
                raise InvalidValueError(
                    f"{op}: {name} must be between 0 and 1, but holds {values[~valid][0].item()}{remedy}"
                )
    return result


def _logistic(
    op: str, input: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: str
) -> Tensor:
    check_target(op, input, target)
    target = target if target.is_floating_point() else target.to(input.dtype)
    if pos_weight is None:
        return fused(op, _C._binary_cross_entropy_with_logits, input, target, reduction, weight)
    positive = weighted(op, target * logsigmoid(input), pos_weight, "pos_weight")
    return reduced(op, weighted(op, (target - 1) * logsigmoid(-input) - positive, weight), None, None, reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), without overflow. `pos_weight` scales the term of positive targets."""
    op = "binary_cross_entropy_with_logits"
    return _logistic(op, input, target, weight, pos_weight, legacy_reduction(size_average, reduce, reduction))


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Binary cross-entropy of logits (N, C), averaged over the classes."""
    op = "multilabel_soft_margin_loss"
    return reduced(op, _logistic(op, input, target, weight, None, "none").mean(-1), size_average, reduce, reduction)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """target * (log(target) - input) for log-probabilities `input`, and 0 where the target is 0.

    `reduction="batchmean"` divides the sum by the size of the batch, which gives the KL divergence.
    """
    check_target("kl_div", input, target)
    shares = target.exp() if log_target else target
    absent = shares == 0
    logs = target if log_target else target.masked_fill(absent, 1).log()
    losses = shares * (logs - input).masked_fill(absent, 0)
    if legacy_reduction(size_average, reduce, reduction) == "batchmean":
        return losses.sum() / (len(input) if input.ndim else 1)
    return reduced("kl_div", losses, size_average, reduce, reduction)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """rate - target * log(rate), where `input` is the rate or its logarithm. `full` adds Stirling's log(target!)."""
    check_target("poisson_nll_loss", input, target)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        n = target.clamp(min=1)
        losses = losses + (n * n.log() - n + 0.5 * (2 * math.pi * n).log()).masked_fill(target <= 1, 0)
    return reduced("poisson_nll_loss", losses, size_average, reduce, reduction)
