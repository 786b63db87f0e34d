"""Schedules that raise the rate as well as lower it."""

import math
from collections.abc import Callable, Sequence

from pydl.optim.lr_scheduler.base import LRScheduler
from pydl.optim.optimizer import Optimizer


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines down to `eta_min`: the first lasts `T_0` epochs, and each later one `T_mult` times the last.

    `step(epoch)` takes fractions, for a step after every batch.
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(T_0 >= 1 and T_0 % 1 == 0, f"T_0 must be a whole number above 0, not {T_0}")
        self._require(T_mult >= 1 and T_mult % 1 == 0, f"T_mult must be a whole number above 0, not {T_mult}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def _move(self, epoch: float | None) -> None:
        epoch = self.last_epoch + 1 if epoch is None else epoch
        self._require(0 <= epoch < math.inf, f"epoch must be finite and at least 0, not {epoch}")
        self.T_i = self.T_0
        self.T_cur: float = epoch % self.T_0 if self.T_mult == 1 else epoch
        while self.T_cur >= self.T_i:
            self.T_cur -= self.T_i
            self.T_i *= self.T_mult
        super()._move(math.floor(epoch))

    def get_lr(self) -> list[float]:
        factor = (1 + math.cos(math.pi * self.T_cur / self.T_i)) / 2
        return [self.eta_min + (base - self.eta_min) * factor for base in self.base_lrs]


def _between(starts: list[float], ends: list[float], fraction: float) -> list[float]:
    return [(1 - fraction) * start + fraction * end for start, end in zip(starts, ends, strict=True)]


class _MomentumCycle(LRScheduler):
    """Lowers the momentum (Adam's first beta) as the rate rises."""

    def _init_cycle(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        cycle_momentum: bool,
        base_momentum: float | Sequence[float],
        max_momentum: float | Sequence[float],
    ) -> None:
        self._attach(optimizer)
        self._require(
            not cycle_momentum or "momentum" in optimizer.defaults or "betas" in optimizer.defaults,
            f"{type(optimizer).__name__} has no momentum to cycle; pass cycle_momentum=False",
        )
        self.max_lrs = self._positive_per_group("max_lr", max_lr)
        self.base_momentums = self._positive_per_group("base_momentum", base_momentum)
        self.max_momentums = self._positive_per_group("max_momentum", max_momentum)
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self._controls = (*self._controls, "momentum", "betas")

    def _positive_per_group(self, name: str, value: float | Sequence[float]) -> list[float]:
        values = [float(item) for item in self._per_group(name, value)]
        self._require(all(0 <= item < math.inf for item in values), f"{name} must be finite and at least 0: {value}")
        return values

    def _start_from(self, rates: list[float], last_epoch: int) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["initial_lr"] = rate
        super().__init__(self.optimizer, last_epoch)

    def _set_momentum(self, height: float) -> None:
        """`height` runs from 0 at the lowest rate to 1 at the highest."""
        if self.cycle_momentum:
            momentums = _between(self.max_momentums, self.base_momentums, height)
            for group, momentum in zip(self.optimizer.param_groups, momentums, strict=False):
                if "betas" in group:
                    group["betas"] = (momentum, *group["betas"][1:])
                else:
                    group["momentum"] = momentum


class CyclicLR(_MomentumCycle):
    """Triangles from `base_lr` up to `max_lr` and back, with a step after every batch (Smith, 2017).

    Their height is constant (`mode="triangular"`), halves each cycle ("triangular2"), is `gamma ** step`
    ("exp_range"), or is `scale_fn` of the cycle or of the step (`scale_mode="cycle"` or "iterations").
    """

    _functions_attribute = "_scale_fns"

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        modes = ("triangular", "triangular2", "exp_range")
        self._require(mode in modes or scale_fn is not None, f"mode must be one of {modes}, not {mode!r}")
        self._require(
            scale_mode in ("cycle", "iterations"), f"scale_mode must be 'cycle' or 'iterations', not {scale_mode!r}"
        )
        self.step_size_up = step_size_up
        self.step_size_down = step_size_up if step_size_down is None else step_size_down
        self._require(step_size_up > 0, f"step_size_up must be above 0, not {step_size_up}")
        self._require(self.step_size_down >= 0, f"step_size_down must be at least 0, not {step_size_down}")
        self.mode, self.gamma, self.scale_mode = mode, gamma, scale_mode
        self._scale_fns = [] if scale_fn is None else [scale_fn]
        self._init_cycle(optimizer, max_lr, cycle_momentum, base_momentum, max_momentum)
        self._start_from(self._positive_per_group("base_lr", base_lr), last_epoch)

    def get_lr(self) -> list[float]:
        up, down = self.step_size_up, self.step_size_down
        finished, offset = divmod(self.last_epoch, up + down)
        height = offset / up if offset <= up else 1 - (offset - up) / down
        if self._scale_fns:
            height *= self._scale_fns[0](finished + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode == "triangular2":
            height *= 0.5**finished
        elif self.mode == "exp_range":
            height *= self.gamma**self.last_epoch
        self._set_momentum(height)
        return _between(self.base_lrs, self.max_lrs, height)


class OneCycleLR(_MomentumCycle):
    """One rise and fall over the whole training, with a step after every batch (Smith and Topin, 2018).

    The rate climbs from `max_lr / div_factor` to `max_lr` during the first `pct_start` of the steps, and ends
    `final_div_factor` times below where it began. With `three_phase` it first returns as fast as it rose.
    Give `total_steps`, or `epochs` and `steps_per_epoch`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            total_steps = max(epochs or 0, 0) * (steps_per_epoch or 0)
        self._require(total_steps > 0, "give total_steps, or epochs and steps_per_epoch, as numbers above 0")
        self._require(0 <= pct_start <= 1, f"pct_start must be between 0 and 1, not {pct_start}")
        self._require(div_factor > 0 and final_div_factor > 0, "div_factor and final_div_factor must be above 0")
        self._require(
            anneal_strategy in ("cos", "linear"), f"anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}"
        )
        self.total_steps, self.pct_start, self.three_phase = total_steps, pct_start, three_phase
        self.anneal_strategy, self.final_div_factor = anneal_strategy, final_div_factor
        self._init_cycle(optimizer, max_lr, cycle_momentum, base_momentum, max_momentum)
        self._start_from([rate / div_factor for rate in self.max_lrs], last_epoch)

    def _progress(self, start: float, end: float) -> float:
        done = (self.last_epoch - start) / (end - start) if end != start else 1.0
        # A straight line would pass the end, to a negative rate, on the step after the last batch.
        return (1 - math.cos(math.pi * done)) / 2 if self.anneal_strategy == "cos" else min(done, 1.0)

    def get_lr(self) -> list[float]:
        self._require(
            self.last_epoch <= self.total_steps,
            f"stepped {self.last_epoch} times, but the schedule was made for {self.total_steps} steps",
        )
        peak, end = self.pct_start * self.total_steps - 1, self.total_steps - 1
        last_rates = [rate / self.final_div_factor for rate in self.base_lrs]
        if self.last_epoch <= peak:
            height = self._progress(0, peak)
            rates = _between(self.base_lrs, self.max_lrs, height)
        elif not self.three_phase:
            height = 1 - self._progress(peak, end)
            rates = _between(last_rates, self.max_lrs, height)
        elif self.last_epoch <= 2 * peak:
            height = 1 - self._progress(peak, 2 * peak)
            rates = _between(self.base_lrs, self.max_lrs, height)
        else:
            height = 0
            rates = _between(self.base_lrs, last_rates, self._progress(2 * peak, end))
        self._set_momentum(height)
        return rates
