"""Rarer optimisers, composed from tensor ops. They read their step counts back, so a CUDA graph cannot hold them."""

import math
from typing import Any

import pydl
from pydl._C import InvalidValueError, Tensor
from pydl.optim.fused import _FusedOptimizer, _options
from pydl.optim.optimizer import Group, Params

State = dict[str, Any]


class _ComposedOptimizer(_FusedOptimizer):
    _numbers: tuple[str, ...] = ()  # state that is one number for a whole parameter

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        self._column(params, "step")
        for parameter, grad in zip(params, grads, strict=True):
            state = self.state[parameter]
            state["step"] += 1
            self._move(parameter.detach(), grad.detach() if grad.requires_grad else grad, state, group)

    def _move(self, weight: Tensor, grad: Tensor, state: State, group: Group) -> None:
        raise NotImplementedError

    def _adopt_state(self, state: State, parameter: Tensor, position: int) -> None:
        numbers = {name: float(state.pop(name)) for name in self._numbers if name in state}
        super()._adopt_state(state, parameter, position)
        state.update(numbers)


def _kept(state: State, name: str, weight: Tensor, fill: float = 0.0) -> Tensor:
    if name not in state:
        state[name] = pydl.full_like(weight, fill)
    return state[name]


def _descent(weight: Tensor, grad: Tensor, group: Group) -> Tensor:
    """The gradient to follow, once weight decay is applied to it or to the weight."""
    grad = -grad.to_dense() if group["maximize"] else grad.to_dense()
    if not (decay := group.get("weight_decay")):
        return grad
    if not group.get("decoupled_weight_decay"):
        return grad.add(weight, alpha=decay)
    weight.mul_(1 - float(group["lr"]) * decay)
    return grad


def _moments(weight: Tensor, grad: Tensor, state: State, group: Group) -> tuple[Tensor, Tensor]:
    first, second = group["betas"]
    mean = _kept(state, "exp_avg", weight).lerp_(grad, 1 - first)
    return mean, _kept(state, "exp_avg_sq", weight).lerp_(grad.square(), 1 - second)


class Adamax(_ComposedOptimizer):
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

    def _move(self, weight: Tensor, grad: Tensor, state: State, group: Group) -> None:
        grad, (first, second) = _descent(weight, grad, group), group["betas"]
        mean, peak = _kept(state, "exp_avg", weight).lerp_(grad, 1 - first), _kept(state, "exp_inf", weight)
        peak.copy_(pydl.maximum(peak * second, grad.abs() + group["eps"]))
        weight.sub_(mean / peak, alpha=group["lr"] / (1 - first ** float(state["step"])))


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

    def _move(self, weight: Tensor, grad: Tensor, state: State, group: Group) -> None:
        grad, (first, second), step = _descent(weight, grad, group), group["betas"], float(state["step"])
        mean, square = _moments(weight, grad, state, group)
        now, then = (first * (1 - 0.96 ** (t * group["momentum_decay"]) / 2) for t in (step, step + 1))
        product = state["mu_product"] = state.get("mu_product", 1.0) * now
        direction = grad * ((1 - now) / (1 - product)) + mean * (then / (1 - product * then))
        weight.sub_(direction / ((square / (1 - second**step)).sqrt() + group["eps"]), alpha=group["lr"])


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

    def _move(self, weight: Tensor, grad: Tensor, state: State, group: Group) -> None:
        (first, second), step = group["betas"], float(state["step"])
        direction, square = _moments(weight, _descent(weight, grad, group), state, group)
        rate, filled = group["lr"] / (1 - first**step), 1 - second**step
        limit = 2 / (1 - second) - 1
        if (length := limit - 2 * step * second**step / filled) > 5:
            rate *= math.sqrt(filled * (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length))
            direction = direction / (square.sqrt() + group["eps"])
        weight.sub_(direction, alpha=rate)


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

    def _move(self, weight: Tensor, grad: Tensor, state: State, group: Group) -> None:
        if not grad.is_sparse:
            raise InvalidValueError("SparseAdam needs sparse gradients, as Embedding(sparse=True) gives; use Adam")
        (first, second), step = group["betas"], float(state["step"])
        grad = grad.coalesce()
        ids, rows = grad._indices()[0], -grad._values() if group["maximize"] else grad._values()
        touched = {name: _kept(state, name, weight)[ids] for name in ("exp_avg", "exp_avg_sq")}
        mean, square = _moments(rows, rows, touched, group)
        for name, values in touched.items():
            state[name][ids] = values
        rate = group["lr"] * math.sqrt(1 - second**step) / (1 - first**step)
        weight[ids] -= mean / (square.sqrt() + group["eps"]) * rate


class ASGD(_ComposedOptimizer):
    """Gradient descent that keeps, as the state `ax`, the mean of the weights from step `t0` on (Polyak, 1992)."""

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

    def _move(self, weight: Tensor, grad: Tensor, state: State, group: Group) -> None:
        grad, lr, step = _descent(weight, grad, group), float(group["lr"]), float(state["step"])
        rate = state.get("eta", lr)
        weight.mul_(1 - group["lambd"] * rate).sub_(grad, alpha=rate)
        _kept(state, "ax", weight).lerp_(weight, state.get("mu", 1.0))
        state["eta"] = lr / (1 + group["lambd"] * lr * step) ** group["alpha"]
        state["mu"] = 1 / max(1, step - group["t0"])


class Rprop(_ComposedOptimizer):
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

    def _move(self, weight: Tensor, grad: Tensor, state: State, group: Group) -> None:
        grad, (shrink, grow) = _descent(weight, grad, group), group["etas"]
        previous, size = _kept(state, "prev", weight), _kept(state, "step_size", weight, float(group["lr"]))
        agreement = grad * previous
        size.copy_(pydl.where(agreement > 0, size * grow, pydl.where(agreement < 0, size * shrink, size)))
        previous.copy_(grad.masked_fill(agreement < 0, 0))
        weight.sub_(previous.sign() * size.clamp_(*group["step_sizes"]))
