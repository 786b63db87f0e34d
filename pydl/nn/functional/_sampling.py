"""Output layers for many classes."""

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl.nn import _checks
from pydl.nn.functional._class_losses import cross_entropy

__all__ = ["linear_cross_entropy", "negative_sampling_loss"]

REDUCTIONS = ("none", "mean", "sum")


def _as_rows(op: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    if input.ndim == 0 or input.shape[:-1] != target.shape:
        raise InvalidValueError(
            f"{op}: input (..., dim) needs a target (...), but they are {tuple(input.shape)} and {tuple(target.shape)}"
        )
    if input.ndim == 2:
        return input, target
    return input.reshape(target.numel(), input.shape[-1]), target.reshape(-1)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor | None,
    *after_bias: Tensor,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: object = None,
) -> Tensor:
    """`cross_entropy` of `linear(input, linear_weight, linear_bias)`, which holds the logits of a block of rows only.

    `input` is (..., in), `linear_weight` (classes, in) and `target` (...). A target of probabilities (N, classes) is as
    large as the logits, which are then stored. `options` is PyTorch's choice of blocks, and has no effect.

    With four positional arguments, the third is the bias or None: `linear_cross_entropy(x, weight, bias, target)`.
    """
    if len(after_bias) == 1 and linear_bias is None:
        linear_bias, target = target, after_bias[0]
    elif after_bias or target is None:
        raise InvalidTypeError(
            "linear_cross_entropy: pass (input, weight, bias, target) or (input, weight, target, linear_bias=bias)"
        )
    _checks.one_of("linear_cross_entropy", "reduction", reduction, REDUCTIONS)
    ignored = -100 if ignore_index is None else ignore_index
    if target.is_floating_point() and target.ndim == input.ndim <= 2:
        logits = _C.nn.linear(input, linear_weight, linear_bias)
        return cross_entropy(logits, target, weight, None, ignored, None, reduction, label_smoothing)
    rows, labels = _as_rows("linear_cross_entropy", input, target)
    loss = _C._linear_cross_entropy(
        rows, linear_weight, linear_bias, labels, weight, ignored, REDUCTIONS.index(reduction), label_smoothing
    )
    return loss.view(target.shape) if reduction == "none" else loss


def negative_sampling_loss(
    input: Tensor,
    weight: Tensor,
    target: Tensor,
    noise: Tensor,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    sparse: bool = False,
) -> Tensor:
    """-logsigmoid(input . weight[target]) - sum(logsigmoid(-input . weight[noise])), from Mikolov et al. (2013).

    `input` is (..., dim), `weight` (classes, dim), `target` (...), and `noise` (..., negatives) or, for all rows alike,
    (negatives,). Noise that equals its row's target is left out. A target of `ignore_index` adds nothing to the loss,
    the gradients or the mean's divisor. With `sparse`, `weight` gets a sparse gradient.
    """
    op = "negative_sampling_loss"
    _checks.one_of(op, "reduction", reduction, REDUCTIONS)
    rows, labels = _as_rows(op, input, target)
    if noise.ndim != 1 and (noise.ndim == 0 or noise.shape[:-1] != target.shape):
        raise InvalidValueError(
            f"{op}: noise must be (negatives,), or the target's {tuple(target.shape)} and then negatives, "
            f"not {tuple(noise.shape)}"
        )
    negatives = noise.shape[-1]
    noise = noise.expand(*target.shape, negatives).reshape(len(labels), negatives)
    losses = _C._negative_sampling(rows, weight, labels, noise, ignore_index, sparse)
    if reduction == "none":
        return losses.view(target.shape)
    return losses.sum() if reduction == "sum" else losses.sum() / (labels != ignore_index).sum().clamp(min=1)
