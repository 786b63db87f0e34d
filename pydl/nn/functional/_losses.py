"""Losses that compare each element with a target of the same shape."""

import math
from typing import Any

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl._C.nn import logsigmoid
from pydl.autograd import Function
from pydl.nn.functional._reduction import check_target, legacy_reduction, reduced, weighted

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


def _error(op: str, input: Tensor, target: Tensor) -> Tensor:
    check_target(op, input, target)
    if not input.is_floating_point() and not target.is_floating_point():  # a difference of pixels would wrap around
        raise InvalidTypeError(f"{op}: input is {input.dtype.name}; convert it with .float()")
    return input - (target.to(input.dtype) if target.dtype == _C.bool else target)


def _weighted_mean(op: str, losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    """As `reduced`, but the mean divides by the sum of the weights."""
    products = weighted(op, losses, weight)
    if weight is not None and reduction == "mean":
        return products.sum() / weight.expand_as(losses).sum()
    return reduced(op, products, None, None, reduction)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error."""
    losses = _error("mse_loss", input, target).square()
    return _weighted_mean("mse_loss", losses, weight, legacy_reduction(size_average, reduce, reduction))


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error."""
    losses = _error("l1_loss", input, target).abs()
    return _weighted_mean("l1_loss", losses, weight, legacy_reduction(size_average, reduce, reduction))


def _huber(error: Tensor, delta: float) -> Tensor:
    limited = error.clamp(-delta, delta)
    return limited * (error - 0.5 * limited)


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
    error = _error("smooth_l1_loss", input, target)
    return reduced(
        "smooth_l1_loss", _huber(error, beta) / beta if beta else error.abs(), size_average, reduce, reduction
    )


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """error² / 2, continued as a straight line where |error| is above `delta`."""
    if delta <= 0:
        raise InvalidValueError(f"huber_loss: delta must be positive, not {delta}")
    losses = weighted("huber_loss", _huber(_error("huber_loss", input, target), delta), weight)
    return reduced("huber_loss", losses, None, None, reduction)


def _logs(p: Tensor) -> tuple[Tensor, Tensor]:
    return p.log().clamp(min=-100), (-p).log1p().clamp(min=-100)


class _BinaryCrossEntropy(Function):
    """Has a gradient of its own, because the chain rule gives 0 * inf at probabilities of exactly 0 and 1."""

    @staticmethod
    def forward(ctx: Any, p: Tensor, target: Tensor) -> Tensor:
        ctx.save_for_backward(p, target)
        yes, no = _logs(p)
        return (target - 1) * no - target * yes

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        p, target = ctx.saved_tensors
        grad_p = grad * (p - target) / (p * (1 - p)).clamp(min=1e-12)
        if not ctx.needs_input_grad[1]:
            return grad_p, None
        yes, no = _logs(p)
        return grad_p, grad * (no - yes)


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
    for name, values, remedy in (("input", input, f"; for logits, use {op}_with_logits"), ("target", target, "")):
        valid = (values >= 0) & (values <= 1)
        if not valid.all():
            raise InvalidValueError(
                f"{op}: {name} must be between 0 and 1, but holds {values[~valid][0].item()}{remedy}"
            )
    shape = _C.broadcast_shapes(input.shape, target.shape)
    losses = _BinaryCrossEntropy.apply(input.expand(shape), target.to(input.dtype).expand(shape))
    return reduced(op, weighted(op, losses, weight), size_average, reduce, reduction)


def _logistic(op: str, input: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None) -> Tensor:
    check_target(op, input, target)
    target = target if target.is_floating_point() else target.to(input.dtype)
    positive = weighted(op, target * logsigmoid(input), pos_weight, "pos_weight")
    return weighted(op, (target - 1) * logsigmoid(-input) - positive, weight)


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
    return reduced(op, _logistic(op, input, target, weight, pos_weight), size_average, reduce, reduction)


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
    return reduced(op, _logistic(op, input, target, weight, None).mean(-1), size_average, reduce, reduction)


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
