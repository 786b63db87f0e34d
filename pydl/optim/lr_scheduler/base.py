"""What all schedules share: counting steps, writing rates to the optimiser, and saving."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any

from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl.optim.optimizer import Optimizer, set_option


def _attributes(function: object) -> dict[str, Any] | None:
    return None if isinstance(function, FunctionType) else dict(getattr(function, "__dict__", {}))


class LRScheduler:
    """Base class. A subclass defines `get_lr`, from `last_epoch` and `base_lrs` or the optimiser's current rates.

    Construction makes the first step, so the optimiser then has the rates of epoch `last_epoch + 1`.
    """

    # The options of a group that the schedule sets, and so restores.
    _controls: tuple[str, ...] = ("lr", "initial_lr")
    # The attribute that lists the user's functions. Of these only a callable object's attributes are saved.
    _functions_attribute = ""
    # True during the first step.
    _starting = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for group in optimizer.param_groups:
            if last_epoch == -1:
                group.setdefault("initial_lr", float(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: last_epoch={last_epoch} resumes a schedule, but the optimiser has no "
                    "'initial_lr'; load the optimiser's state first"
                )
        self.base_lrs = [float(group["initial_lr"]) for group in optimizer.param_groups]
        self._start(last_epoch)

    def get_lr(self) -> list[float]:
        """Work out each group's rate for `last_epoch`. To read the rates, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def get_last_lr(self) -> list[float]:
        """The rate that the last step gave each group."""
        return self._last_lr

    def step(self, epoch: float | None = None) -> None:
        """Move on by one epoch, or jump to `epoch`."""
        self._step_count += 1
        self._move(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The schedule's settings and position, and the rates that the optimiser has now."""
        state = {name: value for name, value in vars(self).items() if name != "optimizer"}
        if self._functions_attribute:
            state[self._functions_attribute] = [_attributes(item) for item in state[self._functions_attribute]]
        state["_groups"] = [
            {name: float(group[name]) if name == "lr" else group[name] for name in self._controls if name in group}
            for group in self.optimizer.param_groups
        ]
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume. The optimiser's rates are restored too, so it may be loaded before or after this, or not at all."""
        state = dict(state_dict)
        groups = self.optimizer.param_groups
        saved_groups = state.pop("_groups", None) or [{"lr": lr} for lr in state.get("_last_lr", ())]
        self._require(
            len(saved_groups) == len(groups),
            f"the saved schedule has rates for {len(saved_groups)} parameter groups, but there are {len(groups)}",
        )
        if self._functions_attribute:
            functions = getattr(self, self._functions_attribute)
            for function, attributes in zip(functions, state.pop(self._functions_attribute, ()), strict=False):
                if attributes:
                    vars(function).update(attributes)
        vars(self).update(state)
        for group, saved in zip(groups, saved_groups, strict=True):
            for name, value in saved.items():
                set_option(group, name, value)

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise InvalidTypeError(f"{type(self).__name__} needs an Optimizer, not a {type(optimizer).__name__}")
        self.optimizer = optimizer
        # Groups that took one tensor from the defaults could not have different rates.
        seen = set()
        for group in optimizer.param_groups:
            if isinstance(group["lr"], Tensor) and id(group["lr"]) in seen:
                group["lr"] = group["lr"].clone()
            seen.add(id(group["lr"]))

    def _start(self, last_epoch: int = -1) -> None:
        """Make the first step, from the rates that the optimiser has."""
        self.last_epoch: Any = last_epoch
        self._step_count = 0
        self._starting = True
        try:
            self.step()
        finally:
            del self._starting

    def _take_over(self) -> None:
        """Begin at epoch 0 after another schedule has run."""
        self._move(0)

    def _move(self, epoch: float | None) -> None:
        previous = self.last_epoch
        self.last_epoch = previous + 1 if epoch is None else epoch
        try:
            self._set_rates(self.get_lr() if epoch is None else self._get_closed_form_lr())
        except Exception:
            self.last_epoch = previous
            raise

    def _get_closed_form_lr(self) -> list[float]:
        """The rates at `last_epoch` after a jump."""
        return self.get_lr()

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[float]) -> None:
        groups = self.optimizer.param_groups
        self._require(
            len(rates) == len(groups), "parameter groups were added after the schedule was made; make it anew"
        )
        self._last_lr = [float(rate) for rate in rates]
        for group, rate in zip(groups, self._last_lr, strict=True):
            set_option(group, "lr", rate)

    def _per_group(self, name: str, value: Any) -> list[Any]:
        """An argument that may be given once or for each group, as a list."""
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, list | tuple) else [value] * count
        self._require(len(values) == count, f"{name} has {len(values)} values for {count} parameter groups")
        return values

    def _require(self, condition: bool, message: str) -> None:
        if not condition:
            raise InvalidValueError(f"{type(self).__name__}: {message}")
