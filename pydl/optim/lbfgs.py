"""Limited-memory BFGS."""

from collections.abc import Callable
from typing import Any

import pydl
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl.optim._flat import FlatOptimizer, dot, largest, move
from pydl.optim._line_search import Trial, strong_wolfe
from pydl.optim.optimizer import Group, Params

# A step with less curvature than this would make the inverse Hessian's estimate indefinite or huge.
_MIN_CURVATURE = 1e-10


class LBFGS(FlatOptimizer):
    """A quasi-Newton method for smooth full-batch losses, with all parameters in one group on one device.

    Each `step(closure)` makes up to `max_iter` iterations and about `max_eval` calls of the closure, which must clear
    the gradients, run backward and return the loss. The step length is `lr`, or is searched for from there with
    `line_search_fn="strong_wolfe"`. It keeps `2 * history_size` vectors as large as all parameters together.
    """

    _least = (("lr", 0), ("max_iter", 0), ("history_size", 1))

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise InvalidValueError(
                f"LBFGS: line_search_fn must be None or 'strong_wolfe', not {group['line_search_fn']!r}"
            )

    def _adopt_state(self, state: dict[str, Any], parameter: Tensor, position: int) -> None:
        size = sum(item.numel() for item in self.param_groups[0]["params"])
        if "d" in state and len(state["d"]) != size:
            raise InvalidValueError(f"LBFGS.load_state_dict: the state is for {len(state['d'])} numbers, not {size}")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Iterate, and return the loss from before the first iteration."""
        if closure is None:
            raise InvalidTypeError("LBFGS.step needs a closure that clears the gradients and computes them anew")
        group = self.param_groups[0]
        params = group["params"]
        state = self.state[params[0]]
        for name, initial in (("func_evals", 0), ("n_iter", 0), ("old_dirs", []), ("old_stps", []), ("ro", [])):
            state.setdefault(name, initial)
        last_eval = state["func_evals"] + group["max_eval"]

        def evaluate() -> tuple[Any, Tensor]:
            loss = self._loss(closure)
            state["func_evals"] += 1
            return loss, self._flatten(params, (parameter.grad for parameter in params))

        with pydl.no_grad():
            first_loss, grad = evaluate()
            loss = float(first_loss)
            for iteration in range(1, group["max_iter"] + 1):
                if largest(grad) <= group["tolerance_grad"]:
                    break
                direction = self._direction(state, grad, group["history_size"])
                state["n_iter"] += 1
                t = float(group["lr"])
                if state["n_iter"] == 1:  # Nothing is known yet about the scale of the problem.
                    t *= min(1.0, 1 / float(grad.abs().sum()))
                state.update(d=direction, t=t, prev_flat_grad=grad, prev_loss=loss)
                slope = dot(grad, direction)
                if slope > -group["tolerance_change"] or t == 0:
                    break

                if group["line_search_fn"]:
                    start = Trial(0.0, loss, slope, grad)
                    budget = last_eval - state["func_evals"]
                    t, loss, _, grad = self._search(evaluate, start, direction, t, budget)
                    state["t"] = t
                else:
                    move(params, params, direction, t)
                    if iteration < group["max_iter"]:
                        new_loss, grad = evaluate()
                        loss = float(new_loss)
                if (
                    state["func_evals"] >= last_eval
                    or t * largest(direction) <= group["tolerance_change"]
                    or abs(loss - state["prev_loss"]) < group["tolerance_change"]
                ):
                    break
        return first_loss

    def _search(
        self, evaluate: Callable[[], tuple[Any, Tensor]], start: Trial, direction: Tensor, t: float, budget: int
    ) -> Trial:
        """Move the parameters to a good point along `direction`; if the closure raises, leave them where they were."""
        group = self.param_groups[0]
        origins = [parameter.clone() for parameter in group["params"]]

        def try_step(length: float) -> Trial:
            move(group["params"], origins, direction, length)
            loss, grad = evaluate()
            return Trial(length, float(loss), dot(grad, direction), grad)

        found = start
        try:
            found = strong_wolfe(try_step, start, t, budget, group["tolerance_change"] / largest(direction))
        finally:
            move(group["params"], origins, direction, found.t)
        return found

    @staticmethod
    def _direction(state: dict[str, Any], grad: Tensor, history_size: int) -> Tensor:
        """Add the last step to the history, and give -H grad by the two-loop recursion."""
        changes, steps, inverses = state["old_dirs"], state["old_stps"], state["ro"]
        if state["n_iter"]:
            change, step = grad - state["prev_flat_grad"], state["d"] * state["t"]
            curvature = dot(change, step)
            if curvature > _MIN_CURVATURE:
                for history, item in ((changes, change), (steps, step), (inverses, 1 / curvature)):
                    history.append(item)
                    del history[:-history_size]
                state["H_diag"] = curvature / dot(change, change)

        direction = -grad
        weights = []
        for change, step, inverse in zip(changes[::-1], steps[::-1], inverses[::-1], strict=True):
            weights.append(float(inverse) * dot(step, direction))
            direction.add_(change, alpha=-weights[-1])
        direction.mul_(state.setdefault("H_diag", 1.0))
        for change, step, inverse, weight in zip(changes, steps, inverses, weights[::-1], strict=True):
            direction.add_(step, alpha=weight - float(inverse) * dot(change, direction))
        return direction
