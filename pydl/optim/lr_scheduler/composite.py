"""Schedules made of other schedules."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from pydl.optim.lr_scheduler.base import LRScheduler
from pydl.optim.lr_scheduler.plateau import ReduceLROnPlateau
from pydl.optim.optimizer import Optimizer


class _Composite(LRScheduler):
    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        self._schedulers = list(schedulers)
        self._require(bool(self._schedulers), "schedulers is empty")
        for index, part in enumerate(self._schedulers):
            self._require(isinstance(part, LRScheduler), f"schedulers[{index}] is a {type(part).__name__}")
            self._require(
                not isinstance(part, ReduceLROnPlateau), "ReduceLROnPlateau needs a score, so step it separately"
            )
            optimizer = optimizer or part.optimizer
            self._require(part.optimizer is optimizer, f"schedulers[{index}] belongs to another optimiser")
        self.optimizer = self._schedulers[0].optimizer
        self.last_epoch = 0
        self._last_lr = self._rates()

    def _take_over(self) -> None:
        self._set_rates([group["initial_lr"] for group in self.optimizer.param_groups])
        self._start()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [part.state_dict() for part in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = dict(state_dict)
        parts = state.pop("_schedulers", ())
        count = len(self._schedulers)
        self._require(len(parts) == count, f"the saved schedule has {len(parts)} parts, but this one has {count}")
        for part, saved in zip(self._schedulers, parts, strict=True):
            part.load_state_dict(saved)
        super().load_state_dict(state)


class SequentialLR(_Composite):
    """Runs `schedulers` one after another. Each later one begins at its epoch 0 on its epoch in `milestones`."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, schedulers)
        self._milestones = list(milestones)
        count = len(self._schedulers)
        self._require(
            len(self._milestones) == count - 1 and self._milestones == sorted(self._milestones),
            f"{count} schedulers need {count - 1} milestones in rising order, not {self._milestones}",
        )
        self._take_over()
        for _ in range(last_epoch + 1):
            self.step()

    def _start(self, last_epoch: int = -1) -> None:
        self.last_epoch = 0
        self._schedulers[bisect_right(self._milestones, 0)]._start()
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        """Move on by one epoch."""
        index = bisect_right(self._milestones, self.last_epoch + 1)
        if index == bisect_right(self._milestones, self.last_epoch):
            self._schedulers[index].step()
        else:
            self._schedulers[index]._take_over()
        self.last_epoch += 1
        self._last_lr = self._rates()


class ChainedScheduler(_Composite):
    """Steps all of `schedulers` together, so that their factors multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(optimizer, schedulers)

    def _start(self, last_epoch: int = -1) -> None:
        self.last_epoch = 0
        for part in self._schedulers:
            part._start()
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        """Move on by one epoch."""
        for part in self._schedulers:
            part.step()
        self.last_epoch += 1
        self._last_lr = self._rates()
