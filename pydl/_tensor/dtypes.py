"""Facts about dtypes, and the class names such as FloatTensor that stand for them."""

import numbers
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl._tensor._common import Device

__all__ = [
    "BoolTensor", "ByteTensor", "DoubleTensor", "FloatTensor", "IntTensor", "LongTensor", "finfo", "iinfo",
    "is_floating_point", "is_tensor", "promote_types", "set_default_tensor_type",
]  # fmt: skip

_PROMOTION_ORDER = (_C.bool, _C.uint8, _C.int32, _C.int64, _C.float32, _C.float64)


class finfo:
    """The limits of a floating-point dtype, by default of the default one."""

    def __init__(self, type: _C.dtype | None = None) -> None:
        type = type or _C.get_default_dtype()
        if not type.is_floating_point:
            raise InvalidTypeError(f"finfo: {type} is not a floating-point type; use iinfo")
        info = np.finfo(type.name)
        self.dtype, self.bits = type.name, info.bits
        self.min, self.max, self.eps = float(info.min), float(info.max), float(info.eps)
        self.tiny = self.smallest_normal = float(info.tiny)
        self.resolution = 10.0**-info.precision

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, eps={self.eps:g}, tiny={self.tiny:g}, dtype={self.dtype})"


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: _C.dtype) -> None:
        if type.is_floating_point or type is _C.bool:
            raise InvalidTypeError(f"iinfo: {type} is not an integer type")
        info = np.iinfo(type.name)
        self.dtype, self.bits, self.min, self.max = type.name, info.bits, int(info.min), int(info.max)

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"


def promote_types(type1: _C.dtype, type2: _C.dtype) -> _C.dtype:
    """The dtype of arithmetic between tensors of these two."""
    return max(type1, type2, key=_PROMOTION_ORDER.index)


def is_tensor(obj: object) -> TypeGuard[Tensor]:
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> bool:
    return input.is_floating_point()


class _TensorType(type):
    """A class that makes and recognises ordinary tensors of one dtype, on the CPU or on a GPU."""

    dtype: _C.dtype
    is_cuda: bool

    def __call__(cls, *args: Any, device: Device = None) -> Any:
        device = "cuda" if cls.is_cuda and device is None else device
        if all(isinstance(arg, numbers.Integral) for arg in args):
            return _C.empty(args or (0,), dtype=cls.dtype, device=device)
        if len(args) > 1:
            raise InvalidTypeError(
                f"{cls.__name__}: expected sizes or one sequence of values, got {len(args)} arguments"
            )
        if isinstance(args[0], _C.Size):
            return _C.empty(args[0], dtype=cls.dtype, device=device)
        return _C.tensor(args[0], dtype=cls.dtype, device=device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype and instance.is_cuda == cls.is_cuda


def _tensor_type(name: str, dtype: _C.dtype, is_cuda: bool = False) -> Any:
    return _TensorType(name, (), {"dtype": dtype, "is_cuda": is_cuda, "__module__": "pydl.cuda" if is_cuda else "pydl"})


BoolTensor = _tensor_type("BoolTensor", _C.bool)
ByteTensor = _tensor_type("ByteTensor", _C.uint8)
IntTensor = _tensor_type("IntTensor", _C.int32)
LongTensor = _tensor_type("LongTensor", _C.int64)
FloatTensor = _tensor_type("FloatTensor", _C.float32)
DoubleTensor = _tensor_type("DoubleTensor", _C.float64)

_TENSOR_TYPES = {cls.dtype: cls for cls in (BoolTensor, ByteTensor, IntTensor, LongTensor, FloatTensor, DoubleTensor)}


def _type(self: Tensor, dtype: _C.dtype | Callable[..., Tensor] | str | None = None, non_blocking: bool = False) -> Any:
    """Converts to a dtype, a class such as FloatTensor, or its name. Without one, gives this tensor's type name."""
    if dtype is None:
        return f"pydl.{'cuda.' if self.is_cuda else ''}{_TENSOR_TYPES[self.dtype].__name__}"
    if isinstance(dtype, _C.dtype):
        return self.to(dtype)
    if dtype is Tensor:
        return self.to("cpu", _C.get_default_dtype())
    return self.to(*_placement("type", dtype))


def _placement(op: str, kind: object) -> tuple[str, _C.dtype]:
    """The device and dtype of a class such as FloatTensor, or of its name."""
    name = f"{kind.__module__}.{kind.__name__}" if isinstance(kind, _TensorType) else kind
    for cls in _TENSOR_TYPES.values():
        if isinstance(name, str) and name.endswith("." + cls.__name__):
            return "cuda" if ".cuda." in name else "cpu", cls.dtype
    raise InvalidValueError(f"{op}: expected a dtype, or a tensor type such as pydl.FloatTensor, got {kind!r}")


def set_default_tensor_type(t: object) -> None:
    """The old spelling of `set_default_dtype` and `set_default_device`, by a class such as DoubleTensor or its name."""
    from pydl._keywords import set_default_device

    device, dtype = _placement("set_default_tensor_type", t)
    _C.set_default_dtype(dtype)
    set_default_device(device)


def _new(self: Tensor, *args: Any, device: Device = None) -> Tensor:
    """A tensor of this dtype and device, from sizes (uninitialised) or from a sequence of values."""
    return _TENSOR_TYPES[self.dtype](*args, device=self.device if device is None else device)


for _function in (_type, _new):
    _function.__name__ = _function.__name__.removeprefix("_")
    setattr(Tensor, _function.__name__, _function)
