"""Schedules that multiply the rate by a factor that depends on the epoch."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from pydl.optim.lr_scheduler.base import LRScheduler
from pydl.optim.optimizer import Optimizer


class _FactorSchedule(LRScheduler):
    """The rate is `eta_min + (base - eta_min) * _factor(epoch)`.

    A step applies only the change in the factor to the current rate, so that schedules on one optimiser combine.
    """

    eta_min = 0.0
    # Whether the factor changes in jumps, one of which may be due on the epoch that `last_epoch` resumes at.
    _jumps = False

    def _factor(self, epoch: float) -> float:
        raise NotImplementedError

    def _get_closed_form_lr(self) -> list[float]:
        return [self.eta_min + (base - self.eta_min) * self._factor(self.last_epoch) for base in self.base_lrs]

    def get_lr(self) -> list[float]:
        rates, floor = self._rates(), self.eta_min
        now = self._factor(self.last_epoch)
        before = self._factor(self.last_epoch - 1) if self.last_epoch > 0 else 1.0
        if now == before:
            return rates
        if self._starting and self.last_epoch > 0:
            applied = all(
                math.isclose(rate, due, rel_tol=1e-6)
                for rate, due in zip(rates, self._get_closed_form_lr(), strict=True)
            )
            if applied or not self._jumps:
                return rates
        if before == 0:
            return [rate + (base - floor) * now for rate, base in zip(rates, self.base_lrs, strict=False)]
        return [floor + (rate - floor) * (now / before) for rate in rates]


class StepLR(_FactorSchedule):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    _jumps = True

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self._require(step_size > 0, f"step_size must be above 0, not {step_size}")
        self._require(gamma >= 0, f"gamma must be at least 0, not {gamma}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_FactorSchedule):
    """Multiplies the rate by `gamma` at each epoch in `milestones`."""

    _jumps = True

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(gamma >= 0, f"gamma must be at least 0, not {gamma}")
        self.milestones: dict[int, int] = Counter(milestones)
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if milestone <= epoch)


class ConstantLR(_FactorSchedule):
    """Multiplies the rate by `factor` during the first `total_iters` epochs."""

    _jumps = True

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self._require(0 <= factor <= 1, f"factor must be between 0 and 1, not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return self.factor if epoch < self.total_iters else 1.0


class LinearLR(_FactorSchedule):
    """Moves the factor in a straight line from `start_factor` to `end_factor` over `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, f"start_factor must be above 0 and at most 1, not {start_factor}")
        self._require(0 <= end_factor <= 1, f"end_factor must be between 0 and 1, not {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        done = min(epoch / self.total_iters, 1.0) if self.total_iters > 0 else 1.0
        return (1 - done) * self.start_factor + done * self.end_factor


class ExponentialLR(_FactorSchedule):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self._require(gamma >= 0, f"gamma must be at least 0, not {gamma}")
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return self.gamma**epoch


class PolynomialLR(_FactorSchedule):
    """The factor is `(1 - epoch / total_iters) ** power`, and 0 after `total_iters`."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self._require(total_iters > 0, f"total_iters must be above 0, not {total_iters}")
        self._require(power >= 0, f"power must be at least 0, not {power}")
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return max(1 - epoch / self.total_iters, 0.0) ** self.power


class CosineAnnealingLR(_FactorSchedule):
    """Lowers the rate to `eta_min` along half a cosine over `T_max` epochs; after that it rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self._require(T_max > 0, f"T_max must be above 0, not {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2


class _FunctionSchedule(LRScheduler):
    _functions_attribute = "lr_lambdas"

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        self._require(all(map(callable, self.lr_lambdas)), f"lr_lambda must be a function, not {lr_lambda!r}")
        super().__init__(optimizer, last_epoch)

    def _times_function(self, rates: list[float]) -> list[float]:
        return [rate * function(self.last_epoch) for rate, function in zip(rates, self.lr_lambdas, strict=False)]


class LambdaLR(_FunctionSchedule):
    """The rate is the first one times `lr_lambda(epoch)`. Each group may have its own function."""

    def get_lr(self) -> list[float]:
        return self._times_function(self.base_lrs)


class MultiplicativeLR(_FunctionSchedule):
    """Multiplies the rate by `lr_lambda(epoch)` every epoch. Each group may have its own function."""

    def get_lr(self) -> list[float]:
        return self._rates() if self._starting else self._times_function(self._rates())
