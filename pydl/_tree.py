"""Splitting nested values into a JSON tree and named arrays, and joining them again. docs/files.md has the format."""

import math
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

import pydl
from pydl._C import InvalidTypeError, Size, Tensor

# NumPy's names for the element types that are stored as they are, by their names in safetensors.
ARRAY_TYPES = {
    "BOOL": "bool",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}

# Subclasses come before their bases.
_COLLECTIONS: dict[str, type] = {"size": Size, "tuple": tuple, "set": set, "frozenset": frozenset}
_BUFFERS: dict[str, type] = {"bytes": bytes, "bytearray": bytearray}
_DTYPES = ("bool", "uint8", "int32", "int64", "float32", "float64")
_WIDER = {"float16": "float32", "int8": "int32", "int16": "int32", "uint16": "int32", "uint32": "int64"}


class UnreadableError(Exception):
    """Why a file cannot be loaded; `load` adds the file's name."""


def from_bfloat16(bits: np.ndarray) -> np.ndarray:
    """The values of 16-bit integers that are each the upper half of a float32."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


def to_tensor(array: np.ndarray) -> Tensor:
    """Copy `array` to a CPU tensor of the narrowest type that holds its values."""
    name = _WIDER.get(array.dtype.name, array.dtype.name)
    if name == "uint64" and array.max(initial=0) < 2**63:
        name = "int64"
    if name not in _DTYPES:
        raise InvalidTypeError(f"pydl has no tensor type for {name} values")
    return pydl.tensor(array.astype(name, copy=False))


def _is_masked(array: np.ndarray) -> bool:
    # Touching np.ma imports it, which a plain array need not wait for.
    return type(array) is not np.ndarray and np.ma.isMaskedArray(array)


class Splitter:
    """`split` gives the JSON tree of a value and collects its bulk data in `arrays`, named by their key paths."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        # The tensor is kept so that its address cannot be reused while the split lasts.
        self._stored: dict[object, tuple[str, Tensor]] = {}

    def split(self, value: Any, path: str = "") -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
            return {"scalar": [value.dtype.name, self.split(value.item())]}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, Tensor):
            return {"tensor": self._tensor(value, path)}
        if isinstance(value, np.ndarray) and not _is_masked(value) and value.dtype.names is None:
            return self._array(value, path)
        prefix = f"{path}." if path else ""
        if isinstance(value, Mapping):
            pairs = [[self.split(key, path), self.split(item, f"{prefix}{key}")] for key, item in value.items()]
            return {"ordered_dict" if isinstance(value, OrderedDict) else "dict": pairs}
        if isinstance(value, list):
            return [self.split(item, f"{prefix}{index}") for index, item in enumerate(value)]
        for tag, kind in _COLLECTIONS.items():
            if isinstance(value, kind):
                return {tag: self.split([*value], path)}  # type: ignore[misc]
        for tag, kind in _BUFFERS.items():
            if isinstance(value, kind):
                return {tag: self._store(np.frombuffer(value, np.uint8), path)}  # type: ignore[call-overload]
        if isinstance(value, Namespace):
            return {"namespace": self.split(vars(value), path)}
        if isinstance(value, PurePath):
            return {"path": str(value)}
        if isinstance(value, complex):
            return {"complex": repr(complex(value))}
        if isinstance(value, pydl.dtype):
            return {"dtype": value.name}
        if isinstance(value, pydl.device):
            return {"device": str(value)}
        remedy = "only tensors, NumPy arrays, numbers, strings, bytes and containers of them can be saved"
        if isinstance(value, np.ndarray):
            remedy = "save the fields of a structured array, or the data and mask of a masked one, as plain arrays"
        elif hasattr(value, "state_dict"):
            remedy = "files hold no code, so save its state_dict(), and give that to load_state_dict() of a new one"
        where = f" (at {path!r})" if path else ""
        raise InvalidTypeError(f"save: cannot save a {type(value).__name__}{where}: {remedy}")

    def _store(self, array: np.ndarray, path: str) -> str:
        name = path.encode(errors="replace").decode() or "value"
        while name in self.arrays or name == "__metadata__":
            name = f"{name}#{len(self.arrays)}"
        self.arrays[name] = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        return name

    def _tensor(self, tensor: Tensor, path: str) -> dict[str, Any]:
        # By memory, not by identity: a state_dict holds a new tensor for each name of a tied weight.
        device = str(tensor.device)
        memory = tensor.data_ptr() if tensor.numel() else id(tensor)
        key = (device, memory, tensor.dtype.name, tuple(tensor.shape), tensor.stride())
        if key not in self._stored:
            self._stored[key] = self._store(tensor.numpy(force=True), path), tensor
        return {
            "name": self._stored[key][0],
            "device": device,
            "requires_grad": tensor.requires_grad,
            "parameter": isinstance(tensor, pydl.nn.Parameter),
        }

    def _array(self, array: np.ndarray, path: str) -> dict[str, Any]:
        if array.dtype.name in ARRAY_TYPES.values():
            return {"array": self._store(array, path)}
        if array.dtype.hasobject:
            return {"object_array": [array.shape, self.split(array.ravel().tolist(), path)]}
        name = self._store(np.frombuffer(array.tobytes(), np.uint8), path)
        return {"raw_array": [array.shape, array.dtype.str, name]}


class Joiner:
    """`join` undoes `Splitter.split`. `place(tensor, saved_device)` puts each tensor on its device.

    `owners` are the tensors in whose memory some of the `arrays` already lie.
    """

    def __init__(
        self,
        arrays: dict[str, np.ndarray],
        place: Callable[[Tensor, str], Tensor],
        owners: dict[str, Tensor] | None = None,
    ) -> None:
        self._arrays = arrays
        self._place = place
        self._owners = owners or {}
        self._data: dict[str, Tensor] = {}
        self._tensors: dict[tuple[str, bool, bool], Tensor] = {}

    def join(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.join(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, body),) = node.items()
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self.join(body))
        if tag in _BUFFERS:
            return _BUFFERS[tag](self._arrays[body].data)
        match tag:
            case "tensor":
                return self._tensor(**body)
            case "dict":
                return dict(self.join(body))
            case "ordered_dict":
                return OrderedDict(self.join(body))
            case "array":
                return self._arrays[body]
            case "object_array":
                return np.fromiter(self.join(body[1]), object).reshape(body[0])
            case "raw_array":
                return np.frombuffer(self._arrays[body[2]], np.dtype(body[1])).reshape(body[0])
            case "scalar" if body[0] in ARRAY_TYPES.values():
                return np.dtype(body[0]).type(self.join(body[1]))
            case "float":
                return float(body)
            case "namespace":
                return Namespace(**self.join(body))
            case "path":
                return Path(body)
            case "complex":
                return complex(body)
            case "dtype" if body in _DTYPES:
                return getattr(pydl, body)
            case "device":
                return pydl.device(body)
        raise KeyError(tag)

    def take(self, name: str) -> Tensor:
        """An array as a tensor. It is then forgotten, so that its memory can be freed."""
        array = self._arrays.pop(name)
        return self._owners.pop(name) if name in self._owners else to_tensor(array)

    def _tensor(self, name: str, device: str, requires_grad: bool, parameter: bool) -> Tensor:
        if name not in self._data:
            self._data[name] = self._place(self.take(name), device)
        key = (name, requires_grad, parameter)
        if key not in self._tensors:
            data = self._data[name].detach()
            self._tensors[key] = (
                pydl.nn.Parameter(data, requires_grad) if parameter else data.requires_grad_(requires_grad)
            )
        return self._tensors[key]
