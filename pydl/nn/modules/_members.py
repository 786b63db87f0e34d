"""Where a module keeps its parameters, buffers and children.

They are ordinary entries of the instance's `__dict__`, so reading `self.weight` runs no Python code. Three dicts of
names say which entries are which, and in what order they came.
"""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any

from pydl._C import InvalidTypeError


class Members(MutableMapping[str, Any]):
    """A live view of the attributes that one dict of names lists."""

    def __init__(self, attributes: dict[str, Any], names: dict[str, bool]) -> None:
        self._attributes, self._names = attributes, names

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._attributes[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._names.setdefault(name, True)
        self._attributes[name] = value

    def __delitem__(self, name: str) -> None:
        del self._names[name], self._attributes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(dict(self))


REGISTRIES = {"parameter": "_parameter_names", "buffer": "_buffer_names", "module": "_module_names"}


def register(owner: object, kind: str, name: str, value: object, expected: type, replace: bool = False) -> None:
    """Makes `value` the member `name` of `owner`. With `replace`, an attribute of another kind gives way."""
    attributes = owner.__dict__
    if REGISTRIES[kind] not in attributes:
        raise AttributeError(f"cannot assign the {kind} {name!r} before super().__init__() is called")
    if not isinstance(name, str):
        raise InvalidTypeError(f"a {kind}'s name must be a string, not {name!r}")
    if not name or "." in name:
        raise KeyError(f"a {kind}'s name must not be empty or contain '.', as {name!r} does")
    if value is not None and not isinstance(value, expected):
        raise InvalidTypeError(
            f"cannot assign a {type(value).__name__} as {kind} {name!r}: it must be a {expected.__name__} or None"
        )
    names = attributes[REGISTRIES[kind]]
    if name not in names:
        # A class may declare a member with a default of None; any other class attribute would be hidden.
        if getattr(type(owner), name, None) is not None or (name in attributes and not replace):
            raise KeyError(f"attribute {name!r} already exists")
        forget(owner, name)
        names[name] = True
    attributes[name] = value


def forget(owner: object, name: str) -> None:
    for registry in REGISTRIES.values():
        owner.__dict__.get(registry, {}).pop(name, None)
