"""The linear-chain conditional random field (Lafferty et al., 2001), with the names of the package pytorch-crf."""

import math
from collections.abc import Iterable

from pydl import _C
from pydl._C import InvalidIndexError, InvalidValueError, Tensor
from pydl._keywords import or_default
from pydl.nn import _checks, init
from pydl.nn.modules.module import Device, DType, Module, new_parameter
from pydl.nn.parameter import Parameter

__all__ = ["CRF"]

_MOST_TAGS = 4096


class CRF(Module):
    """A distribution over the tag sequences of `emissions` (steps, batch, num_tags), or with `batch_first` transposed.

    `tags` and `mask` have the first two axes of `emissions`. A step whose mask is 0 counts as deleted, wherever it is.
    No path may use a pair (from, to) of `forbidden`, in which `None` stands for the start or the end of the sequence.
    The parameters start uniform in [-0.1, 0.1].
    """

    start_transitions: Parameter  # (num_tags,)
    end_transitions: Parameter  # (num_tags,)
    transitions: Parameter  # (from, to)
    forbidden: Tensor | None  # bool, laid out as `_moves`

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        *,
        forbidden: Iterable[tuple[int | None, int | None]] = (),
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        device = or_default(device)
        self.num_tags = tags = _checks.integer("CRF", "num_tags", num_tags, 1)
        if tags > _MOST_TAGS:
            raise InvalidValueError(f"CRF: num_tags must be at most {_MOST_TAGS}, not {tags}")
        self.batch_first = batch_first
        self.start_transitions = new_parameter((tags,), device, dtype)
        self.end_transitions = new_parameter((tags,), device, dtype)
        self.transitions = new_parameter((tags, tags), device, dtype)
        barred = None
        if positions := [self._position(*pair) for pair in forbidden]:
            barred = _C.zeros(tags + 2, tags, dtype=_C.bool, device=device)
            barred.view(-1)[_C.tensor(positions, device=device)] = True
        self.register_buffer("forbidden", barred, persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in (self.start_transitions, self.end_transitions, self.transitions):
            init.uniform_(parameter, -0.1, 0.1)

    def forward(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum") -> Tensor:
        """The log-likelihood of `tags`, whose negative is the loss.

        `reduction` is "none" (one for each sequence), "sum", "mean" (over sequences) or "token_mean" (over kept steps).
        """
        _checks.one_of("CRF", "reduction", reduction, ("none", "sum", "mean", "token_mean"))
        self._check_steps("tags", tags, emissions)
        scores, kept, moves = self._operands(emissions, mask)
        likelihoods = _C._crf_log_likelihood(scores, self._swapped(tags), kept, moves)
        if reduction == "none":
            return likelihoods
        total = likelihoods.sum()
        if reduction == "sum":
            return total
        if reduction == "mean":
            return total / max(len(likelihoods), 1)
        return total / (max(tags.numel(), 1) if kept is None else kept.sum().clamp(min=1))

    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """The likeliest tags of each sequence's kept steps."""
        scores, paths = _C._crf_decode(*self._operands(emissions, mask))
        for number, score in enumerate(scores.tolist()):
            if not math.isfinite(score):
                cause = "has no path that is allowed" if score < 0 else "has a score that is NaN or +inf"
                raise InvalidValueError(f"CRF.decode: sequence {number} {cause}")
        return [[tag for tag in path if tag >= 0] for path in paths.tolist()]

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The probability of each tag at each step, in the shape of `emissions`; 0 at masked steps. No gradient."""
        return self._swapped(_C._crf_marginals(*self._operands(emissions, mask))).contiguous()

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}{self._changed(batch_first=False)}"

    def _position(self, source: int | None, target: int | None) -> int:
        """Of a transition, in the flattened `_moves`."""
        tags = self.num_tags
        named = [_checks.integer("CRF", "a forbidden tag", tag) for tag in (source, target) if tag is not None]
        if not named or not all(0 <= tag < tags for tag in named):
            raise InvalidIndexError(f"CRF: ({source}, {target}) in forbidden is no transition of {tags} tags")
        return (tags if source is None else tags + 1 if target is None else named[0]) * tags + named[-1]

    def _moves(self) -> Tensor:
        moves = _C.cat([self.transitions, self.start_transitions[None], self.end_transitions[None]])
        return moves if self.forbidden is None else moves.masked_fill(self.forbidden, -math.inf)

    def _swapped(self, x: Tensor) -> Tensor:
        return x if self.batch_first else x.transpose(0, 1)

    def _check_steps(self, name: str, x: Tensor | None, emissions: Tensor) -> None:
        if emissions.ndim != 3 or emissions.shape[2] != self.num_tags:
            axes = "batch, steps" if self.batch_first else "steps, batch"
            raise InvalidValueError(f"CRF: emissions must be ({axes}, {self.num_tags}), not {tuple(emissions.shape)}")
        if x is not None and x.shape != emissions.shape[:2]:
            raise InvalidValueError(
                f"CRF: emissions {tuple(emissions.shape)} need {name} of shape {tuple(emissions.shape[:2])}, "
                f"not {tuple(x.shape)}"
            )

    def _operands(self, emissions: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None, Tensor]:
        self._check_steps("a mask", mask, emissions)
        return self._swapped(emissions), None if mask is None else self._swapped(mask).bool(), self._moves()
