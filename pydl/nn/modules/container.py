"""Modules that hold lists and dicts of modules or parameters."""

from __future__ import annotations

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from itertools import groupby
from typing import Any, Self

from pydl._C import InvalidIndexError, InvalidTypeError, Tensor
from pydl._C.nn import batch_norm_relu
from pydl.nn.modules._members import Members
from pydl.nn.modules.activation import ReLU
from pydl.nn.modules.batchnorm import BatchNorm1d, BatchNorm2d
from pydl.nn.modules.module import Module
from pydl.nn.parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Module):
    """Holds modules; `_ParameterContainer` changes that."""

    @property
    def _items(self) -> Members:
        return self._modules

    def _checked(self, item: Any) -> Any:
        if item is not None and not isinstance(item, Module):
            raise InvalidTypeError(f"{type(self).__name__} holds modules, and {item!r} is not one")
        return item

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, self._checked(item))

    def __len__(self) -> int:
        return len(self._items)


class _ParameterContainer(_Container):
    @property
    def _items(self) -> Members:
        return self._parameters

    def _checked(self, item: Any) -> Any:
        return item if item is None or isinstance(item, Parameter) else Parameter(item)

    def _put(self, name: str, item: Any) -> None:
        self.register_parameter(name, self._checked(item))

    def _child_lines(self) -> list[str]:
        return [
            f"({name}): " + ("None" if item is None else f"Parameter({tuple(item.shape)}, {item.dtype.name})")
            for name, item in self._items.items()
        ]


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        return map(self.__dict__.__getitem__, self._items)

    def _name(self, index: int) -> str:
        index, count = operator.index(index), len(self)
        if not -count <= index < count:
            raise InvalidIndexError(f"index {index} is out of range for a {type(self).__name__} of {count} items")
        return str(index % count)

    def _renumber(self, items: list[Any]) -> None:
        self._items.clear()
        self.extend(items)

    def _slice(self, index: slice) -> _List:
        return type(self)().extend(list(self)[index])

    def __getitem__(self, index: int | slice) -> Any:
        return self._slice(index) if isinstance(index, slice) else self.__dict__[self._name(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._name(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __add__(self, other: Iterable[Any]) -> _List:
        return self._slice(slice(0)).extend([*self, *other])

    def __iadd__(self, other: Iterable[Any]) -> Self:
        return self.extend(other)

    def append(self, item: Any) -> Self:
        number = len(self)
        while str(number) in self._items:  # a slice of a Sequential keeps its names
            number += 1
        self._put(str(number), item)
        return self

    def extend(self, items: Iterable[Any]) -> Self:
        for item in [self._checked(item) for item in items]:
            self.append(item)
        return self

    def insert(self, index: int, item: Any) -> Self:
        items = list(self)
        items.insert(index, self._checked(item))
        self._renumber(items)
        return self

    def pop(self, index: int | slice = -1) -> Any:
        item = self[index]
        del self[index]
        return item


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def keys(self) -> KeysView[str]:
        return self._items.keys()

    def values(self) -> ValuesView[Any]:
        return self._items.values()

    def items(self) -> ItemsView[str, Any]:
        return self._items.items()

    def pop(self, key: str) -> Any:
        return self._items.pop(key)

    def clear(self) -> None:
        self._items.clear()

    def update(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        for key, item in dict(items).items():
            self[key] = item


class Sequential(_List):
    """Calls modules in turn: `Sequential(a, b)`, or `Sequential(OrderedDict(...))` to name them.

    A BatchNorm directly followed by a ReLU runs as one kernel, unless either is a subclass or has hooks.
    """

    def __init__(self, *args: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], Mapping):
            for name, module in args[0].items():
                self._put(name, module)
        else:
            self.extend(args)

    def _name(self, index: int) -> str:
        return list(self._module_names)[int(super()._name(index))]

    def _slice(self, index: slice) -> Sequential:
        return Sequential(dict(list(self._items.items())[index]))

    def __mul__(self, count: int) -> Sequential:
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        attributes = self.__dict__
        norm = None  # a BatchNorm that waits to see whether a ReLU follows
        for name in self._module_names:
            layer = attributes[name]
            kind = type(layer)
            if norm is not None:
                if kind is ReLU and _is_plain(layer):
                    input, norm = norm._normalize(input, batch_norm_relu), None
                    continue
                input, norm = norm(input), None
            if (kind is BatchNorm2d or kind is BatchNorm1d) and _is_plain(layer):
                norm = layer
            else:
                input = layer(input)
        return input if norm is None else norm(input)


def _is_plain(layer: Module) -> bool:
    return not layer._call_hooks and "forward" not in layer.__dict__


class ModuleList(_List):
    """A list whose modules count as children."""

    def __init__(self, modules: Iterable[Module | None] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _child_lines(self) -> list[str]:
        lines, first = [], 0
        for text, run in groupby(map(repr, self)):
            count = len(list(run))
            lines.append(f"({first}): {text}" if count == 1 else f"({first}-{first + count - 1}): {count} x {text}")
            first += count
        return lines


class ModuleDict(_Dict):
    """A dict, in insertion order, whose modules count as children."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(modules or {})


class ParameterList(_ParameterContainer, _List):
    """A list of parameters. A plain tensor becomes one."""

    def __init__(self, values: Iterable[Tensor | None] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class ParameterDict(_ParameterContainer, _Dict):
    """A dict of parameters. A plain tensor becomes one, and as in PyTorch a plain dict comes in sorted by key."""

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None) -> None:
        super().__init__()
        self.update(parameters or {})

    def update(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        super().update(sorted(items.items()) if type(items) is dict else items)

    def get(self, key: str, default: Any = None) -> Any:
        return self._items.get(key, default)
