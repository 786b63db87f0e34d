"""Connectionist temporal classification."""

from collections.abc import Sequence

from pydl import _C
from pydl._C import Tensor

__all__ = ["ctc_loss"]

Lengths = Tensor | Sequence[int]


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability, over all alignments with (T, N, classes), of targets (N, S) or joined end to end.

    "mean" first divides each loss by its target's length. `zero_infinity` makes that of an impossible target 0.
    """
    return _C._ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity)
