"""Pickling and copying. A subclass and its attributes survive; history and hooks do not."""

import copy
from typing import Any

import numpy as np

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl._tensor._common import method


def _rebuild(cls: type[Tensor], values: np.ndarray, device: str, requires_grad: bool) -> Tensor:
    return Tensor._make_subclass(cls, _C.tensor(values, device=device), requires_grad)


@method
def __reduce_ex__(self: Tensor, protocol: Any) -> Any:
    values = self.detach().cpu().numpy()
    return _rebuild, (type(self), values, str(self.device), self.requires_grad), self.__dict__ or None


@method
def __copy__(self: Tensor) -> Tensor:
    result = Tensor._make_subclass(type(self), self.detach(), self.requires_grad)
    result.__dict__.update(self.__dict__)
    return result


@method
def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        raise InvalidValueError("deepcopy: this tensor is part of a graph, which cannot be copied; detach() it first")
    result = memo[id(self)] = Tensor._make_subclass(type(self), self.detach().clone(), self.requires_grad)
    # As in PyTorch, the copy of a model's parameter starts without a gradient.
    if type(self) is Tensor and self.grad is not None:
        result.grad = self.grad.detach().clone()
    result.__dict__.update(copy.deepcopy(self.__dict__, memo))
    return result
