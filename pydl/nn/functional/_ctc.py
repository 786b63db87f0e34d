"""Connectionist temporal classification, one time step after another."""

import math
from collections.abc import Sequence

import pydl
from pydl._C import InvalidValueError, Tensor
from pydl.nn import _checks
from pydl.nn.functional._padding import pad
from pydl.nn.functional._reduction import reduced

__all__ = ["ctc_loss"]

Lengths = Tensor | Sequence[int]


def _lengths(name: str, given: Lengths, count: int, most: int, like: Tensor) -> Tensor:
    lengths = pydl.as_tensor(given, device=like.device).long().reshape(-1)
    if len(lengths) != count or ((lengths < 0) | (lengths > most)).any():
        raise InvalidValueError(f"ctc_loss: {name} must be {count} numbers from 0 to {most}, not {lengths.tolist()}")
    return lengths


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
    _checks.axis_count("ctc_loss", log_probs, 2, 3)
    if log_probs.ndim == 2:
        batch = log_probs.unsqueeze(1), targets.reshape(1, -1), input_lengths, target_lengths
        return ctc_loss(*batch, blank, reduction, zero_infinity).squeeze()
    steps, count, _ = log_probs.shape
    frames = _lengths("input_lengths", input_lengths, count, steps, log_probs)
    lengths = _lengths("target_lengths", target_lengths, count, targets.size(-1), log_probs)
    used = pydl.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]
    targets = targets.to(lengths)
    if targets.ndim == 1 and len(targets) != lengths.sum():
        raise InvalidValueError(f"ctc_loss: target_lengths add up to {int(lengths.sum())}, not to {len(targets)}")

    # The states are the labels with a blank before, between and after them.
    labels = lengths.new_full((count, 2 * used.size(1) + 1), blank)
    labels[:, 1::2][used] = targets if targets.ndim == 1 else targets[:, : used.size(1)][used]
    cannot_skip = labels == pad(labels, (2, 0), value=blank)[:, :-2]
    emissions = log_probs.gather(2, labels.expand(steps, -1, -1))
    scores = pad(log_probs.new_zeros(count, 1), (0, labels.size(1) - 1), value=-math.inf)
    for step, emitted in enumerate(emissions.unbind()):
        earlier = pad(scores, (2, 0), value=-math.inf)
        ways = pydl.stack([scores, earlier[:, 1:-1], earlier[:, :-2].masked_fill(cannot_skip, -math.inf)])
        scores = pydl.where((frames > step)[:, None], ways.logsumexp(0) + emitted, scores)
    ends = pydl.stack([2 * lengths, 2 * lengths + 1], 1)
    losses = -pad(scores, (1, 0), value=-math.inf).gather(1, ends).logsumexp(1)
    if zero_infinity:
        losses = losses.masked_fill(losses == math.inf, 0)
    return reduced("ctc_loss", losses / lengths.clamp(min=1) if reduction == "mean" else losses, None, None, reduction)
