"""The schedule that follows a validation score."""

import math
from collections.abc import Sequence
from typing import SupportsFloat

from pydl.optim.lr_scheduler.base import LRScheduler
from pydl.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once the score given to `step` has not improved for over `patience` epochs.

    Better means lower (`mode="min"`) or higher ("max") than the best so far by `threshold`, which is a fraction of the
    best (`threshold_mode="rel"`) or a difference ("abs"). After a cut, `cooldown` epochs are not counted. The rate
    stays at or above `min_lr`, and a cut smaller than `eps` is not made.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(mode in ("min", "max"), f"mode must be 'min' or 'max', not {mode!r}")
        self._require(0 <= factor < 1, f"factor must be at least 0 and below 1, not {factor}")
        self._require(
            threshold_mode in ("rel", "abs"), f"threshold_mode must be 'rel' or 'abs', not {threshold_mode!r}"
        )
        self._per_group("min_lr", min_lr)
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.min_lr, self.eps = threshold, threshold_mode, min_lr, eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._rates()

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Record an epoch's score."""
        score = float(metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        sign = 1 if self.mode == "max" else -1
        margin = sign * self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        if sign * score > sign * bar:
            self.best, self.num_bad_epochs = score, 0
        else:
            self.num_bad_epochs += 1
        if self.in_cooldown:
            self.cooldown_counter -= 1
            self.num_bad_epochs = 0

        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            for index, floor in enumerate(self._per_group("min_lr", self.min_lr)):
                lowered = max(rates[index] * self.factor, floor)
                if rates[index] - lowered > self.eps:
                    rates[index] = lowered
        self._set_rates(rates)
