"""Reading a pickle without running it.

`parse` turns the opcodes into inert nodes, with no import, call or hash. A `Builder` then makes values from the nodes,
through its own list of functions and within limits on depth and size.
"""

import argparse
import pickletools
import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from pydl._tree import UnreadableError

MAX_DEPTH = 100
_FREE_ITEMS = 1 << 24  # how far repeated references may expand any pickle
_ITEMS_PER_BYTE = 16

_LITERALS = {
    "BININT", "BININT1", "BININT2", "INT", "LONG1", "LONG4", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE",
    "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8",
}  # fmt: skip
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_COUNTS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}
_MODULES = {"__builtin__": "builtins", "numpy.core.multiarray": "numpy._core.multiarray"}


@dataclass(slots=True, eq=False)
class Name:
    """A class, function or constant that the pickle refers to."""

    text: str


@dataclass(slots=True, eq=False)
class External:
    """A reference to data outside the pickle."""

    fields: Any


@dataclass(slots=True, eq=False)
class Call:
    """An object that the pickle asks for, with the items and the state that it is then given."""

    name: str
    args: tuple[Any, ...]
    items: list[Any] = field(default_factory=list)  # of a dict, keys and values in turn
    state: Any = None


def expect(value: Any, *kinds: type) -> Any:
    """`value`, which must be of one of these types."""
    if not isinstance(value, kinds):
        raise TypeError(f"expected {' or '.join(kind.__name__ for kind in kinds)}, found {type(value).__name__}")
    return value


def _name(module: str, name: str) -> Name:
    if len(expect(module, str)) + len(expect(name, str)) > 300:
        raise ValueError("a name is too long")
    return Name(f"{_MODULES.get(module, module)}.{name}")


def parse(file: IO[bytes]) -> tuple[Any, list[External]]:
    """The next pickle of an in-memory file as nodes, and its references to outside data."""
    stack: list[Any] = []
    outer: list[list[Any]] = []
    memo: dict[int, Any] = {}
    externals: list[External] = []

    def operands(op: str) -> list[Any]:
        nonlocal stack
        if op in _COUNTS:
            return [stack.pop() for _ in range(_COUNTS[op])][::-1]
        marked, stack = stack, outer.pop()
        return marked

    arg: Any
    for opcode, arg, _ in pickletools.genops(file):
        match op := opcode.name:
            case _ if op in _LITERALS:
                stack.append(arg)
            case _ if op in _CONSTANTS:
                stack.append(_CONSTANTS[op])
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if arg is None else arg] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[arg])
            case "MARK":
                outer.append(stack)
                stack = []
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3" | "FROZENSET":
                items = operands(op)
                stack.append(Call("builtins.frozenset", (items,)) if op == "FROZENSET" else tuple(items))
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_DICT" | "EMPTY_SET":
                stack.append(Call("builtins.dict" if op == "EMPTY_DICT" else "builtins.set", ()))
            case "APPEND" | "APPENDS" | "SETITEM" | "SETITEMS" | "ADDITEMS":
                items = operands(op)
                target = expect(stack[-1], list, Call)
                (target.items if isinstance(target, Call) else target).extend(items)
            case "GLOBAL":
                stack.append(_name(*arg.split(" ", 1)))
            case "STACK_GLOBAL":
                last = stack.pop()
                stack.append(_name(stack.pop(), last))
            case "REDUCE" | "NEWOBJ":
                args, function = expect(stack.pop(), tuple), stack.pop()
                # The old format of torch.save refers to a module's class from outside.
                name = function.fields[1] if isinstance(function, External) else function
                stack.append(Call(name.text if isinstance(name, Name) else "a computed function", args))
            case "BUILD":
                state = stack.pop()
                expect(stack[-1], Call).state = state
            case "BINPERSID":
                externals.append(External(expect(stack.pop(), tuple)))
                stack.append(externals[-1])
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise UnreadableError(f"its pickle has the instruction {op}, which plain data does not need")
    (root,) = stack
    return root, externals


def _bytes(value: Any) -> bytes:
    # Pickles of protocol 2 hold bytes as Latin-1 text.
    return value.encode("latin1") if isinstance(value, str) else bytes(expect(value, bytes, bytearray))


def _array(data: Any, dtype: Any, shape: Any = (), order: Any = "C") -> np.ndarray:
    if expect(dtype, np.dtype).hasobject:
        return np.fromiter(expect(data, list), object).reshape(shape)
    values = np.frombuffer(bytearray(_bytes(data)), dtype)
    if dtype.kind == "U" and values.view(dtype.byteorder + "u4").max(initial=0) > 0x10FFFF:
        raise ValueError("an array of strings holds no valid text")
    return values.reshape(shape, order=order)


def _numpy_dtype(code: Any, state: Any) -> np.dtype:
    if not re.fullmatch(r"[biufcmMSUO]\d+", code):
        raise UnreadableError(f"it holds a NumPy array of the type {code[:20]!r}; save its fields as plain arrays")
    unit = ""
    if code[0] in "mM":
        name, count, *_ = state[8][1]
        unit = f"[{expect(count, int)}{_bytes(name).decode()}]"
    return np.dtype(code + unit).newbyteorder(state[1])


# Functions of finished values. None of them takes a size, so none allocates more than the pickle holds.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "builtins.dict": lambda: {},
    "builtins.set": lambda items=(): set(expect(items, list, tuple)),
    "builtins.frozenset": lambda items=(): frozenset(expect(items, list, tuple)),
    "builtins.bytes": lambda: b"",
    "builtins.bytearray": lambda data=b"", encoding=None: bytearray(_bytes(data)),
    "builtins.complex": complex,
    "_codecs.encode": lambda text, encoding: _bytes(text),
    "collections.OrderedDict": lambda pairs=(): OrderedDict(tuple(expect(pair, list, tuple)) for pair in pairs),
    "collections.Counter": lambda counts: Counter(expect(counts, dict)),
    "argparse.Namespace": lambda: argparse.Namespace(),
    "pathlib.PosixPath": Path,
    "pathlib._local.PosixPath": Path,
    "numpy._core.multiarray.scalar": lambda dtype, data: _array(data, dtype)[()],
    "numpy._core.numeric._frombuffer": _array,
    "numpy.core.numeric._frombuffer": _array,
}
_FACTORIES = {"builtins.dict": dict, "builtins.list": list, "builtins.long": int, "builtins.int": int}


class Builder:
    """`build` makes the value of a node of a pickle of `size` bytes. Subclasses add to `constant` and `call`."""

    def __init__(self, size: int) -> None:
        self._limit = _FREE_ITEMS + _ITEMS_PER_BYTE * size
        self._items = 0  # as if every reference were a copy, which bounds the work of hashing, printing or saving
        self._deepest = 0
        self._open: set[int] = set()
        self._built: dict[int, tuple[Any, int, int]] = {}

    def _count(self, items: int, height: int) -> None:
        self._items += items
        self._deepest = max(self._deepest, len(self._open) + height)
        if self._deepest > MAX_DEPTH:
            raise UnreadableError(f"its values are nested more than {MAX_DEPTH} deep")
        if self._items > self._limit:
            raise UnreadableError(f"its references to repeated values expand to more than {self._limit:,} items")

    def build(self, node: Any) -> Any:
        if isinstance(node, Name):
            return self.constant(node.text)
        if isinstance(node, External):
            raise UnreadableError("it holds a bare storage; save a tensor instead")
        if not isinstance(node, list | tuple | Call):
            size = node.bit_length() // 8 if isinstance(node, int) else 0
            self._count(1 + (len(node) if isinstance(node, str | bytes | bytearray) else size) // 8, 0)
            return node
        if id(node) in self._built:
            value, items, height = self._built[id(node)]
            self._count(items, height)
            return value
        if id(node) in self._open:
            raise UnreadableError("it holds a value that contains itself")

        items, deepest, self._deepest = self._items, self._deepest, 0
        self._count(1, 1)
        self._open.add(id(node))
        value = self.call(node) if isinstance(node, Call) else type(node)(map(self.build, node))
        self._open.remove(id(node))
        self._built[id(node)] = value, self._items - items, self._deepest - len(self._open)
        self._deepest = max(self._deepest, deepest)
        return value

    def constant(self, name: str) -> Any:
        """The value that a name stands for."""
        raise UnreadableError(
            f"it needs {name}, and pydl runs no code from a file. Save only tensors and plain values, such as a "
            "state_dict()"
        )

    def call(self, node: Call) -> Any:
        """The object that a node asks for."""
        match node.name:
            case "numpy.dtype":
                return _numpy_dtype(self.build(node.args[0]), self.build(node.state))
            case "numpy._core.multiarray._reconstruct":
                _, shape, dtype, fortran, data = self.build(expect(node.state, tuple))
                return _array(data, dtype, shape, "F" if fortran else "C")
            case "collections.defaultdict":
                names = [expect(arg, Name).text for arg in node.args]
                value: Any = defaultdict(*(_FACTORIES.get(name) or self.constant(name) for name in names))
            case name if name in _FUNCTIONS:
                value = _FUNCTIONS[name](*self.build(node.args))
            case name:
                return self.constant(name)
        if node.items:
            items = self.build(node.items)
            if isinstance(value, set):
                value.update(items)
            else:
                for key, item in zip(items[::2], items[1::2], strict=True):
                    expect(value, dict)[key] = item
        if isinstance(value, OrderedDict | argparse.Namespace):
            self.set_attributes(value, node.state)
        return value

    def set_attributes(self, target: Any, state: Any) -> None:
        """Gives `target` the attributes in the node `state`, except those that would hide its methods."""
        for name, value in expect(self.build(state) or {}, dict).items():
            if not hasattr(type(target), name):
                vars(target)[name] = value
