"""For optimisers that treat all parameters as one vector, and evaluate the loss themselves."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pydl
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl.optim.optimizer import Group, Optimizer


def dot(a: Tensor, b: Tensor) -> float:
    return float(a @ b)


def largest(vector: Tensor) -> float:
    return float(vector.abs().max())


def move(params: Sequence[Tensor], origins: Sequence[Tensor], direction: Tensor, t: float) -> None:
    """Set the parameters to `origins + t * direction`."""
    pieces = direction.split([parameter.numel() for parameter in params])
    for parameter, origin, piece in zip(params, origins, pieces, strict=True):
        parameter.copy_(origin.add(piece.reshape(parameter.shape), alpha=t))


class FlatOptimizer(Optimizer):
    """Has one parameter group."""

    _least: tuple[tuple[str, int], ...] = ()  # options and their smallest values

    def _check_options(self, group: Group) -> None:
        name = type(self).__name__
        if self.param_groups:
            raise InvalidValueError(f"{name} treats all parameters as one vector, so it takes only one parameter group")
        for option, least in self._least:
            if not group[option] >= least:
                raise InvalidValueError(f"{name}: {option} must be at least {least}, not {group[option]!r}")

    def _required_options(self) -> set[str]:
        return set(self.defaults)

    def _loss(self, closure: Callable[[], Any]) -> Any:
        with pydl.enable_grad():
            loss = closure()
        if loss is None:
            raise InvalidTypeError(f"{type(self).__name__}.step: the closure must return the loss, but returned None")
        return loss

    def _flatten(self, params: Sequence[Tensor], gradients: Iterable[Tensor | None]) -> Tensor:
        """The gradients of `params` as one vector, with zeros for the missing ones."""
        pieces = [pydl.zeros_like(p) if g is None else g for p, g in zip(params, gradients, strict=True)]
        if any(piece.is_sparse for piece in pieces):
            raise InvalidTypeError(
                f"{type(self).__name__} does not take sparse gradients; use SGD or Adagrad, or sparse=False"
            )
        return pydl.cat([piece.reshape(-1) for piece in pieces])
