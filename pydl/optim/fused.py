"""The first-order optimisers. Each updates a whole group with one call of the fused kernel.

`foreach`, `fused` and `capturable` are accepted and have no effect. `lr` may be a 0-dim float32 tensor on the
parameters' device, which the kernel reads there.
"""

import math
from collections.abc import Callable
from typing import Any

import pydl
from pydl._C import InvalidValueError, Tensor, _step_parameters, float32
from pydl.optim.optimizer import Group, Optimizer, Params

_NOT_NEGATIVE = ("lr", "eps", "weight_decay", "momentum", "lr_decay", "initial_accumulator_value")
_FRACTIONS = ("rho", "alpha")
# A saved group without these is still taken for this optimiser's own.
_OPTIONAL = {"foreach", "fused", "capturable", "differentiable", "maximize", "decoupled_weight_decay"}


class _FusedOptimizer(Optimizer):
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with pydl.enable_grad():
                loss = closure()
        for group in self.param_groups:
            params, grads = [], []
            for parameter in group["params"]:
                if (grad := parameter.grad) is not None:
                    params.append(parameter)
                    grads.append(grad)
            if params:
                self._update(group, params, grads)
        return loss

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        raise NotImplementedError

    def _column(self, params: list[Tensor], name: str, fill: float = 0.0) -> list[Tensor]:
        """The state `name` of each parameter, made on first use. Not cached, since users edit `state` freely."""
        state = self.state
        try:
            return [state[parameter][name] for parameter in params]
        except KeyError:
            for parameter in params:
                if name not in state.setdefault(parameter, {}):
                    state[parameter][name] = (
                        _step_count(0, parameter) if name == "step" else pydl.full_like(parameter, fill)
                    )
            return self._column(params, name)

    def _check_options(self, group: Group) -> None:
        def require(condition: bool, option: str, expected: str) -> None:
            if not condition:
                raise InvalidValueError(f"{type(self).__name__}: {option} must be {expected}, not {group[option]!r}")

        for option in self.defaults:
            value = group[option]
            if option in _NOT_NEGATIVE + _FRACTIONS:
                require(hasattr(value, "__float__") and not isinstance(value, str), option, "a number")
            if option == "lr" and isinstance(value, Tensor):
                require(value.ndim == 0 and value.dtype == float32, option, "a number or a 0-dim float32 tensor")
            if option in _NOT_NEGATIVE:
                require(0 <= float(value) < math.inf, option, "finite and at least 0")
            elif option in _FRACTIONS:
                require(0 <= value <= 1, option, "between 0 and 1")
            elif option == "betas":
                pair = hasattr(value, "__len__") and len(value) == 2
                require(pair and all(0 <= beta < 1 for beta in value), option, "two numbers in [0, 1)")
            elif option == "nesterov" and value:
                require(group["momentum"] > 0, "momentum", "above 0 when nesterov is set")
                require(group["dampening"] == 0, "dampening", "0 when nesterov is set")
            elif option == "differentiable":
                require(not value, option, "False (pydl does not differentiate through a step)")

    def _required_options(self) -> set[str]:
        return self.defaults.keys() - _OPTIONAL

    def _adopt_state(self, state: dict[str, Any], parameter: Tensor, position: int) -> None:
        for name, value in list(state.items()):
            if value is None:
                del state[name]
            elif name == "step":
                state[name] = _step_count(float(value), parameter)
            elif isinstance(value, Tensor) and value.shape != parameter.shape:
                raise InvalidValueError(
                    f"{type(self).__name__}.load_state_dict: the saved {name} of parameter {position} has shape "
                    f"{tuple(value.shape)}, but the parameter has shape {tuple(parameter.shape)}"
                )


def _step_count(count: float, parameter: Tensor) -> Tensor:
    return pydl.full((), count, dtype=float32, device=parameter.device)


def _options(arguments: dict[str, Any]) -> dict[str, Any]:
    """The options among the `locals()` of a constructor."""
    return {name: value for name, value in arguments.items() if name not in ("self", "params", "__class__")}


class SGD(_FusedOptimizer):
    """Gradient descent, with optional momentum (plain or Nesterov) and weight decay."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, _options(locals()))

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        buffers: list[Tensor] = []
        fresh: list[bool] = []
        if group["momentum"]:
            if group["dampening"]:
                fresh = ["momentum_buffer" not in self.state.get(parameter, ()) for parameter in params]
            buffers = self._column(params, "momentum_buffer")
        _step_parameters(
            "sgd", params, grads, buffers, [], [], [], fresh,
            lr=group["lr"], weight_decay=group["weight_decay"], maximize=group["maximize"],
            momentum=group["momentum"], dampening=group["dampening"], nesterov=group["nesterov"],
        )  # fmt: skip


class Adagrad(_FusedOptimizer):
    """Divides each gradient by the root of the sum of its past squares (Duchi et al., 2011)."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, _options(locals()))

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        steps = self._column(params, "step")
        sums = self._column(params, "sum", group["initial_accumulator_value"])
        _step_parameters(
            "adagrad", params, grads, sums, [], [], steps, [],
            lr=group["lr"], weight_decay=group["weight_decay"], maximize=group["maximize"],
            eps=group["eps"], lr_decay=group["lr_decay"],
        )  # fmt: skip


class Adadelta(_FusedOptimizer):
    """Scales each gradient by the ratio of the running sizes of its updates and of itself (Zeiler, 2012)."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        steps = self._column(params, "step")
        squares = self._column(params, "square_avg")
        deltas = self._column(params, "acc_delta")
        _step_parameters(
            "adadelta", params, grads, squares, deltas, [], steps, [],
            lr=group["lr"], weight_decay=group["weight_decay"], maximize=group["maximize"],
            eps=group["eps"], decay=group["rho"],
        )  # fmt: skip


class RMSprop(_FusedOptimizer):
    """Divides each gradient by its running root mean square, or with `centered` by its running deviation."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        steps = self._column(params, "step")
        squares = self._column(params, "square_avg")
        buffers = self._column(params, "momentum_buffer") if group["momentum"] else []
        means = self._column(params, "grad_avg") if group["centered"] else []
        _step_parameters(
            "rmsprop", params, grads, squares, buffers, means, steps, [],
            lr=group["lr"], weight_decay=group["weight_decay"], maximize=group["maximize"],
            eps=group["eps"], decay=group["alpha"], momentum=group["momentum"],
        )  # fmt: skip


class Adam(_FusedOptimizer):
    """Running means of the gradient and of its square, corrected for their start at zero (Kingma and Ba, 2015)."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        steps = self._column(params, "step")
        means = self._column(params, "exp_avg")
        squares = self._column(params, "exp_avg_sq")
        maxima = self._column(params, "max_exp_avg_sq") if group["amsgrad"] else []
        beta1, beta2 = group["betas"]
        _step_parameters(
            "adam", params, grads, means, squares, maxima, steps, [],
            lr=group["lr"], weight_decay=group["weight_decay"], maximize=group["maximize"],
            eps=group["eps"], momentum=beta1, decay=beta2, decoupled=group["decoupled_weight_decay"],
        )  # fmt: skip


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameter directly (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, **_options(locals()), decoupled_weight_decay=True)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for group in self.param_groups:  # The state may be Adam's.
            group["decoupled_weight_decay"] = True
