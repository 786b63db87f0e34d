"""Making tensors from data, from ranges, and in the image of another."""

import contextlib
from typing import Any

import numpy as np

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl._tensor._common import Device, DType, Ints, method, variadic

__all__ = ["as_tensor", "frombuffer", "linspace", "logspace", "scalar_tensor"]


def as_tensor(data: Any, dtype: DType = None, device: Device = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history unless a conversion needs a copy."""
    if isinstance(data, np.ndarray) and data.flags.writeable:
        with contextlib.suppress(InvalidTypeError, InvalidValueError):  # what cannot be shared is copied below
            data = _C.from_numpy(data)
    if isinstance(data, Tensor):
        return data.to(device=device, dtype=dtype)
    return _C.tensor(data, dtype=dtype, device=device)


def frombuffer(buffer: Any, *, dtype: _C.dtype, count: int = -1, offset: int = 0) -> Tensor:
    """A vector over the bytes of `buffer`. It is a copy if they are read-only or not aligned."""
    return as_tensor(np.frombuffer(buffer, dtype.name, count, offset))


def scalar_tensor(s: float, *, dtype: DType = None, device: Device = None, requires_grad: bool = False) -> Tensor:
    """A number as a tensor without axes, by default of the default floating-point type."""
    return _C.full((), s, dtype=dtype or _C.get_default_dtype(), device=device, requires_grad=requires_grad)


def linspace(
    start: float, end: float, steps: int, *, dtype: DType = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    return _C._spaced(start, end, steps, None, dtype, device, requires_grad)


def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the power of `linspace(start, end, steps)`."""
    return _C._spaced(start, end, steps, base, dtype, device, requires_grad)


def _like(self: Tensor, dtype: DType, device: Device, requires_grad: bool) -> dict[str, Any]:
    return {
        "dtype": dtype or self.dtype,
        "device": self.device if device is None else device,
        "requires_grad": requires_grad,
    }


@method
def new_tensor(
    self: Tensor,
    data: Any,
    *,
    dtype: DType = None,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """`tensor(data)` with this tensor's dtype and device."""
    return _C.tensor(data, **_like(self, dtype, device, requires_grad))


@method
def new_full(
    self: Tensor,
    size: Ints,
    fill_value: float,
    *,
    dtype: DType = None,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """`full` with this tensor's dtype and device."""
    return _C.full(size, fill_value, **_like(self, dtype, device, requires_grad))


def _add_sized_method(factory: Any) -> None:
    def new(
        self: Tensor,
        *sizes: Ints,
        size: Ints | None = None,
        dtype: DType = None,
        device: Device = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        return factory(variadic(sizes) if size is None else size, **_like(self, dtype, device, requires_grad))

    new.__name__ = new.__qualname__ = f"new_{factory.__name__}"
    new.__doc__ = f"`{factory.__name__}` with this tensor's dtype and device."
    method(new)


for _factory in (_C.empty, _C.zeros, _C.ones):
    _add_sized_method(_factory)
