"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

import copy
from typing import Any, Self, SupportsIndex

from pydl import _C
from pydl._C import InvalidTypeError, Tensor


def _alias(cls: type[Tensor], data: Tensor | None, requires_grad: bool) -> Any:
    if data is None:
        data = _C.empty(0)
    if not isinstance(data, Tensor):
        raise InvalidTypeError(f"{cls.__name__}: data must be a Tensor, not {type(data).__name__}; use pydl.tensor")
    return Tensor._make_subclass(cls, data, requires_grad)


class Parameter(Tensor):
    """A trainable tensor. It shares memory with `data`, but none of its history."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return _alias(cls, data, requires_grad)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass  # Tensor's own would read these arguments as sizes

    def __repr__(self) -> str:
        return f"Parameter containing:\n{self.detach().requires_grad_(self.requires_grad)!r}"

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _alias, (type(self), self.detach(), self.requires_grad), self.__dict__ or None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = _alias(type(self), self.detach().clone(), self.requires_grad)
        twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return twin


class Buffer(Tensor):
    """Assigning `Buffer(data)` to a module's attribute is `register_buffer(name, data)`."""

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        return _alias(cls, data, False)

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        self.persistent = persistent
