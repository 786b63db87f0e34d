"""An output layer that is trained against sampled noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import pydl
from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl.nn import _checks, init
from pydl.nn import functional as F
from pydl.nn.functional._sampling import REDUCTIONS
from pydl.nn.modules.module import Device, DType, Module, new_parameter
from pydl.nn.parameter import Parameter

__all__ = ["NegativeSampling"]


def alias_table(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Walker's (keep, alias): pick a slot i evenly, then take i with probability keep[i] and otherwise alias[i].

    The classes above the mean fill the slots of those below it, both in order. One that gives too much falls below the
    mean itself, and is filled by the next. Running totals show who meets whom, without a loop.
    """
    keep = weights * (len(weights) / weights.sum())
    alias = np.arange(len(keep))
    gives = keep >= min(1, keep.max())  # rounding may put all below 1
    light, heavy = alias[~gives], alias[gives]
    wanted = np.concatenate([[0], np.cumsum(1 - keep[light])])
    spare = np.cumsum(np.maximum(keep[heavy] - 1, 0))
    alias[light] = heavy[np.searchsorted(spare, wanted[:-1], "right").clip(max=len(heavy) - 1)]
    alias[heavy[:-1]] = heavy[1:]
    keep[heavy] = 1 - (wanted[np.searchsorted(wanted, spare).clip(max=len(light))] - spare)
    return keep.clip(0, 1), alias


class NegativeSampling(Module):
    """Scores (..., in_features) against a target class (...) and `negatives` drawn classes, and gives the loss.

    `counts` has one number for each class, and noise is drawn in proportion to `counts ** power`. The class vectors
    start as zeros, as in word2vec. See `F.negative_sampling_loss`.
    """

    weight: Parameter  # (classes, in_features)
    noise_keep: Tensor
    noise_alias: Tensor

    def __init__(
        self,
        in_features: int,
        counts: Tensor | np.ndarray | Sequence[float],
        negatives: int = 5,
        *,
        power: float = 0.75,
        reduction: str = "mean",
        ignore_index: int = -100,
        sparse: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.in_features = _checks.integer("NegativeSampling", "in_features", in_features, 1)
        self.negatives = _checks.integer("NegativeSampling", "negatives", negatives, 1)
        _checks.one_of("NegativeSampling", "reduction", reduction, REDUCTIONS)
        self.power, self.reduction, self.ignore_index, self.sparse = power, reduction, ignore_index, sparse
        keep, alias = alias_table(_noise_weights(counts, power))
        self.num_classes = len(keep)
        self.weight = new_parameter((self.num_classes, self.in_features), device, dtype)
        self.register_buffer("noise_keep", pydl.tensor(keep, dtype=_C.float32, device=device), persistent=False)
        self.register_buffer("noise_alias", pydl.tensor(alias, dtype=_C.int64, device=device), persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.zeros_(self.weight)

    def sample(self, *shape: int, generator: _C.Generator | None = None) -> Tensor:
        """Classes drawn from the noise distribution, on the layer's device."""
        device = self.noise_keep.device
        slots = pydl.randint(self.num_classes, shape, generator=generator, device=device)
        stays = _C.rand(shape, generator=generator, device=device) < self.noise_keep[slots]
        return _C.where(stays, slots, self.noise_alias[slots])

    def forward(self, input: Tensor, target: Tensor, noise: Tensor | None = None) -> Tensor:
        """The loss against `noise`, or by default against new noise for each target."""
        return F.negative_sampling_loss(
            input,
            self.weight,
            target,
            self.sample(*target.shape, self.negatives) if noise is None else noise,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            sparse=self.sparse,
        )

    def extra_repr(self) -> str:
        changed = self._changed(power=0.75, reduction="mean", ignore_index=-100, sparse=False)
        return f"{self.in_features}, classes={self.num_classes}, negatives={self.negatives}{changed}"


def _noise_weights(counts: Any, power: float) -> np.ndarray:
    values = np.asarray(counts.numpy(force=True) if isinstance(counts, Tensor) else counts, np.float64)
    if values.ndim != 1 or not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise InvalidValueError(
            "NegativeSampling: counts must hold one finite number of 0 or more for each class, and not only zeros"
        )
    if not 0 <= power < np.inf:
        raise InvalidValueError(f"NegativeSampling: power must be finite and at least 0, not {power}")
    return np.where(values > 0, (values / values.max()) ** power, 0)
