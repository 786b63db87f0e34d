"""Newton's method without the Hessian matrix."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import pydl
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl.optim._flat import FlatOptimizer, dot, largest, move
from pydl.optim.optimizer import Params

_SUFFICIENT = 0.1  # the share of the promised decrease that a step must deliver
_RELAXATION = 4  # what a step that needs no shortening divides the damping by
_MOST_HALVINGS = 60
_ROUNDINGS = 4  # by which two losses may differ and still count as equal


class _Point(NamedTuple):
    loss: Any
    gradient: Tensor  # with its graph, if second derivatives can be had from that


class _Direction(NamedTuple):
    vector: Tensor
    curvature: float | None = None  # if it is given, `vector` has length 1 and solves nothing


def _length(vector: Tensor) -> float:
    # Squares of float32 values leave its range early.
    scale = largest(vector)
    return scale * float((vector / scale).norm()) if scale else 0.0


def _conjugate_gradients(
    product: Callable[[Tensor], Tensor], target: Tensor, damping: float, iterations: int, tolerance: float
) -> _Direction:
    """Solve (H + damping I) x = target, or find a direction along which that matrix does not curve upwards."""
    scale = _length(target)
    residual = target / scale
    solution, direction, remaining = pydl.zeros_like(target), residual, 1.0
    for _ in range(iterations):
        image = product(direction).add(direction, alpha=damping)
        curvature = dot(direction, image)
        if not math.isfinite(curvature):
            raise InvalidValueError("Newton.step: the second derivatives of the loss hold NaN or infinity")
        if curvature <= 0:
            length = _length(direction)
            return _Direction(direction / length, curvature / length**2 - damping)
        solution.add_(direction, alpha=remaining / curvature)
        residual = residual.add(image, alpha=-remaining / curvature)
        before, remaining = remaining, dot(residual, residual)
        if remaining <= max(tolerance, pydl.finfo(target.dtype).eps) ** 2:
            break
        direction = residual.add(direction, alpha=remaining / before)
    return _Direction(solution * scale)


class Newton(FlatOptimizer):
    """Damped Newton steps for smooth full-batch losses, with all parameters in one group on one device.

    Each `step(closure)` solves (H + damping I) d = -gradient by up to `max_iter` iterations of conjugate gradients, or
    until the residual is `tolerance_residual` of the gradient. It moves by `lr` times d, halved until the loss falls.
    `damping` is only the first value: it grows if the loss curves downwards or a step is too long, and else shrinks.

    A closure that just returns the loss gets exact Hessian-vector products. One that also calls `backward()`, as for
    `LBFGS`, gets them from differences of gradients, which works for layers without second derivatives too.
    """

    _least = (("lr", 0), ("damping", 0), ("max_iter", 1), ("tolerance_residual", 0), ("tolerance_grad", 0))

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1,
        damping: float = 1e-4,
        max_iter: int = 50,
        tolerance_residual: float = 1e-5,
        tolerance_grad: float = 1e-7,
    ) -> None:
        defaults = {
            "lr": lr,
            "damping": damping,
            "max_iter": max_iter,
            "tolerance_residual": tolerance_residual,
            "tolerance_grad": tolerance_grad,
        }
        super().__init__(params, defaults)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step, and return the loss from before it. If anything raises, the parameters stay as they were."""
        if closure is None:
            raise InvalidTypeError("Newton.step needs a closure that computes the loss and returns it")
        if not (params := self._trained()):
            raise InvalidValueError("Newton.step: no parameter requires a gradient")
        moved = False
        with pydl.no_grad():
            origins = [parameter.clone() for parameter in params]
            try:
                start = self._evaluate(closure, create_graph=True)
                if not (math.isfinite(float(start.loss)) and start.gradient.isfinite().all()):
                    raise InvalidValueError(
                        f"Newton.step: the loss ({float(start.loss)}) or its gradient is not finite"
                    )
                if float(self.param_groups[0]["lr"]):
                    moved = self._descend(closure, origins, start) or self._leave_saddle(closure, origins)
            finally:
                self.zero_grad()
                if not moved:
                    self._restore(origins)
        return start.loss.detach() if isinstance(start.loss, Tensor) else start.loss

    def _trained(self) -> list[Tensor]:
        return [parameter for parameter in self.param_groups[0]["params"] if parameter.requires_grad]

    def _restore(self, origins: list[Tensor]) -> None:
        for parameter, origin in zip(self._trained(), origins, strict=True):
            parameter.copy_(origin)

    def _evaluate(self, closure: Callable[[], Any], create_graph: bool = False) -> _Point:
        params = self._trained()
        self.zero_grad()
        loss = self._loss(closure)
        gradients = tuple(parameter.grad for parameter in params)
        with pydl.enable_grad():
            if all(gradient is None for gradient in gradients):
                if not (isinstance(loss, Tensor) and loss.requires_grad):
                    raise InvalidValueError("Newton.step: the closure must return the loss as a tensor with its graph")
                try:
                    gradients = pydl.autograd.grad(loss, params, create_graph=create_graph, allow_unused=True)
                except NotImplementedError as error:
                    error.add_note("Newton needs no second derivatives if the closure calls loss.backward() itself.")
                    raise
            return _Point(loss, self._flatten(params, gradients))

    def _solve(
        self, closure: Callable[[], Any], origins: list[Tensor], start: _Point, target: Tensor, damping: float
    ) -> _Direction:
        params, group = self._trained(), self.param_groups[0]

        def exact(vector: Tensor) -> Tensor:
            parts = pydl.autograd.grad(start.gradient, params, vector, retain_graph=True, allow_unused=True)
            return self._flatten(params, parts)

        def by_differences(vector: Tensor) -> Tensor:
            # The cube root of the precision balances a central difference's rounding against its truncation.
            length = _length(vector)
            extent = 1 + dot(self._flatten(params, origins).abs(), vector.abs()) / length
            t = pydl.finfo(vector.dtype).eps ** (1 / 3) * extent / length
            gradients = []
            for side in (t, -t):
                move(params, origins, vector, side)
                gradients.append(self._evaluate(closure).gradient)
            return (gradients[0] - gradients[1]) / (2 * t)

        product = exact if start.gradient.requires_grad else by_differences
        return _conjugate_gradients(product, target, damping, group["max_iter"], group["tolerance_residual"])

    def _descend(self, closure: Callable[[], Any], origins: list[Tensor], start: _Point) -> bool:
        """Take a damped Newton step if that helps, and adapt the damping."""
        group = self.param_groups[0]
        if largest(start.gradient) <= group["tolerance_grad"]:
            return False
        state = self.state[group["params"][0]]
        damping = state.get("damping", group["damping"])
        while True:
            direction, curvature = self._solve(closure, origins, start, -start.gradient, damping)
            if curvature is None:
                break
            # This at least doubles the damping, and mirrors the curvature, so the step leads away from a saddle.
            damping = -2 * curvature if curvature < 0 else _length(start.gradient)

        slope = dot(start.gradient, direction)
        share = self._search(closure, origins, start, direction, slope, 0.0)
        if 0 < share < 1:
            # So much more damping would have given a step of the length that worked.
            state["damping"] = damping - (1 / share - 1) * slope / _length(direction) ** 2
        else:
            state["damping"] = damping / _RELAXATION
        return share > 0

    def _leave_saddle(self, closure: Callable[[], Any], origins: list[Tensor]) -> bool:
        """Where the gradient leads nowhere, follow a direction in which the loss curves downwards, if there is one."""
        self._restore(origins)
        start = self._evaluate(closure, create_graph=True)
        # The gradient may have no part in such a direction, whereas a random vector has one in all.
        probe = pydl.randn(len(start.gradient), generator=pydl.Generator().manual_seed(0)).to(start.gradient)
        direction, curvature = self._solve(closure, origins, start, probe, 0.0)
        if curvature is None or curvature >= 0:
            return False
        slope = dot(start.gradient, direction)
        return self._search(closure, origins, start, -direction if slope > 0 else direction, -abs(slope), curvature) > 0

    def _search(
        self,
        closure: Callable[[], Any],
        origins: list[Tensor],
        start: _Point,
        direction: Tensor,
        slope: float,
        curvature: float,
    ) -> float:
        """Move along `direction` by `lr` times the returned share, which is 0 if no step helps."""
        loss = float(start.loss)
        noise = _ROUNDINGS * pydl.finfo(direction.dtype).eps * abs(loss)
        for halvings in range(_MOST_HALVINGS):
            share = 0.5**halvings
            t = share * float(self.param_groups[0]["lr"])
            move(self._trained(), origins, direction, t)
            trial = self._evaluate(closure)
            promised, gained = -t * (slope + t * curvature / 2), loss - float(trial.loss)
            if max(_SUFFICIENT * promised, noise) < gained < math.inf:
                return share
            if promised <= 2 * noise:
                # Close to a minimum the loss is too flat to judge a step, but the gradient still can.
                return share if gained >= -noise and _length(trial.gradient) < _length(start.gradient) / 2 else 0.0
        return 0.0
