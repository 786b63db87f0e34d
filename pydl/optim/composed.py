"""Rarer optimisers. Those that work out factors from each step count read it back, so a CUDA graph cannot hold them."""

import math
from typing import Any

from pydl._C import InvalidValueError, Tensor, _step_parameters
from pydl.optim.fused import _FusedOptimizer, _options
from pydl.optim.optimizer import Group, Params

State = dict[str, Any]


class _ComposedOptimizer(_FusedOptimizer):
    """Updates one parameter at a time."""

    _tensors: tuple[str, ...] = ("exp_avg", "exp_avg_sq")
    _numbers: tuple[str, ...] = ()  # state that is one number for a whole parameter

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        for name in ("step", *self._tensors):
            self._column(params, name)
        for parameter, grad in zip(params, grads, strict=True):
            state = self.state[parameter]
            self._move(parameter, grad, state, group, float(state["step"]) + 1)

    def _move(self, parameter: Tensor, grad: Tensor, state: State, group: Group, step: float) -> None:
        """Take step number `step`, and count it."""
        raise NotImplementedError

    def _adopt_state(self, state: State, parameter: Tensor, position: int) -> None:
        numbers = {name: float(state.pop(name)) for name in self._numbers if name in state}
        super()._adopt_state(state, parameter, position)
        state.update(numbers)


def _follow_moments(
    parameter: Tensor, grad: Tensor, state: State, group: Group, eps: float, *, shares: tuple[float, float], root: float
) -> None:
    """Update Adam's moments, and step by the `shares` of the gradient and its mean over `root * sqrt(square) + eps`."""
    first, second = group["betas"]
    _step_parameters(
        "nadam", [parameter], [grad], [state["exp_avg"]], [state["exp_avg_sq"]], [], [state["step"]], [],
        lr=group["lr"], weight_decay=group["weight_decay"], maximize=group["maximize"],
        eps=eps, momentum=first, decay=second, decoupled=group["decoupled_weight_decay"], terms=(*shares, root),
    )  # fmt: skip


class Adamax(_FusedOptimizer):
    """Adam with a decaying maximum in place of the root mean square (Kingma and Ba, 2015)."""

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        steps, means, peaks = (self._column(params, name) for name in ("step", "exp_avg", "exp_inf"))
        first, second = group["betas"]
        _step_parameters(
            "adamax", params, grads, means, peaks, [], steps, [],
            lr=group["lr"], weight_decay=group["weight_decay"], maximize=group["maximize"],
            eps=group["eps"], momentum=first, decay=second,
        )  # fmt: skip


class NAdam(_ComposedOptimizer):
    """Adam with Nesterov's momentum (Dozat, 2016)."""

    _numbers = ("mu_product",)

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))

    def _move(self, parameter: Tensor, grad: Tensor, state: State, group: Group, step: float) -> None:
        first, second = group["betas"]
        now, then = (first * (1 - 0.96 ** (t * group["momentum_decay"]) / 2) for t in (step, step + 1))
        product = state.get("mu_product", 1.0) * now
        shares = (1 - now) / (1 - product), then / (1 - product * then)
        _follow_moments(parameter, grad, state, group, group["eps"], shares=shares, root=(1 - second**step) ** -0.5)
        state["mu_product"] = product


class RAdam(_ComposedOptimizer):
    """Adam that adapts its rates only once their variance is bounded (Liu et al., 2020)."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))

    def _move(self, parameter: Tensor, grad: Tensor, state: State, group: Group, step: float) -> None:
        first, second = group["betas"]
        share, filled = 1 / (1 - first**step), 1 - second**step
        limit = 2 / (1 - second) - 1
        if (length := limit - 2 * step * second**step / filled) > 5:
            share *= math.sqrt(filled * (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length))
            _follow_moments(parameter, grad, state, group, group["eps"], shares=(0, share), root=1)
        else:
            _follow_moments(parameter, grad, state, group, eps=1, shares=(0, share), root=0)


class SparseAdam(_ComposedOptimizer):
    """Adam for sparse gradients, which updates only the rows that have one."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))

    def _move(self, parameter: Tensor, grad: Tensor, state: State, group: Group, step: float) -> None:
        if not grad.is_sparse:
            raise InvalidValueError("SparseAdam needs sparse gradients, as Embedding(sparse=True) gives; use Adam")
        first, second = group["betas"]
        grad = grad.coalesce()
        ids, rows = grad._indices()[0], -grad._values() if group["maximize"] else grad._values()
        mean = state["exp_avg"][ids].lerp_(rows, 1 - first)
        square = state["exp_avg_sq"][ids].lerp_(rows.square(), 1 - second)
        state["exp_avg"][ids], state["exp_avg_sq"][ids] = mean, square
        state["step"] += 1
        rate = group["lr"] * math.sqrt(1 - second**step) / (1 - first**step)
        parameter.detach()[ids] -= mean / (square.sqrt() + group["eps"]) * rate


class ASGD(_ComposedOptimizer):
    """Gradient descent that keeps, as the state `ax`, the mean of the weights from step `t0` on (Polyak, 1992)."""

    _tensors = ("ax",)
    _numbers = ("eta", "mu")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))

    def _move(self, parameter: Tensor, grad: Tensor, state: State, group: Group, step: float) -> None:
        lr = float(group["lr"])
        rate = state.get("eta", lr)
        _step_parameters(
            "asgd", [parameter], [grad], [state["ax"]], [], [], [state["step"]], [],
            lr=rate, weight_decay=group["weight_decay"], maximize=group["maximize"],
            terms=(1 - group["lambd"] * rate, state.get("mu", 1.0)),
        )  # fmt: skip
        state["eta"] = lr / (1 + group["lambd"] * lr * step) ** group["alpha"]
        state["mu"] = 1 / max(1, step - group["t0"])


class Rprop(_FusedOptimizer):
    """Follows the gradient's sign, by steps that grow while it holds (Riedmiller and Braun, 1993)."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise InvalidValueError(f"Rprop: etas must be a factor between 0 and 1 and one above 1, not {etas}")
        super().__init__(params, _options(locals()))

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        steps, previous = self._column(params, "step"), self._column(params, "prev")
        sizes = self._column(params, "step_size", group["lr"])
        _step_parameters(
            "rprop", params, grads, previous, sizes, [], steps, [],
            lr=0, maximize=group["maximize"], terms=(*group["etas"], *group["step_sizes"]),
        )  # fmt: skip
