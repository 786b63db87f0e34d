"""Changing which memory a tensor stands for, and the kinds of tensor that PyTorch has and pydl lacks."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl._tensor._common import Ints, ints, method, variadic

__all__ = ["bfloat16", "float16", "half", "int8", "int16", "layout", "short", "strided"]


class layout:
    """How a tensor's elements are stored. There is only `strided`."""

    def __repr__(self) -> str:
        return "pydl.strided"

    def __reduce__(self) -> str:
        return "strided"


strided = layout()


class UnsupportedDType:
    """A dtype that programs may name, as in `autocast(dtype=...)`, and that no tensor can have."""

    def __init__(self, name: str) -> None:
        self.name = name

    def refuse(self) -> NoReturn:
        raise InvalidTypeError(
            f"pydl has no {self.name} tensors; its dtypes are bool, uint8, int32, int64, float32 and float64"
        )

    def __repr__(self) -> str:
        return f"pydl.{self.name} (unsupported; use {'float32' if 'float' in self.name else 'int32'})"

    def __reduce__(self) -> str:
        return self.name


bfloat16 = UnsupportedDType("bfloat16")
float16 = half = UnsupportedDType("float16")
int8 = UnsupportedDType("int8")
int16 = short = UnsupportedDType("int16")


def _add_refusal(name: str, dtype: UnsupportedDType) -> None:
    def convert(self: Tensor) -> Tensor:
        dtype.refuse()

    convert.__name__ = convert.__qualname__ = name
    convert.__doc__ = f"Raises: there are no {dtype.name} tensors."
    method(convert)


for _name, _dtype in (("half", half), ("bfloat16", bfloat16), ("char", int8), ("short", short)):
    _add_refusal(_name, _dtype)


@method
def resize_(self: Tensor, *sizes: Ints) -> Tensor:
    """Takes a new shape, keeping the first elements. Any further ones are uninitialised."""
    shape = tuple(ints(variadic(sizes)))
    if shape == self.shape:
        return self
    if self.requires_grad:
        raise InvalidValueError("resize_: a tensor that requires a gradient cannot change its size; use reshape")
    kept = self.reshape(-1)[: math.prod(shape)]
    if len(kept) == math.prod(shape):
        self.data = kept.view(shape)
    else:
        self.data = _C.empty(shape, dtype=self.dtype, device=self.device)
        self.view(-1)[: len(kept)] = kept
    return self


@method
def resize_as_(self: Tensor, the_template: Tensor) -> Tensor:
    return resize_(self, the_template.shape)


@method
def resize(self: Tensor, *sizes: Ints) -> Tensor:
    """The old name of `reshape`."""
    return self.reshape(variadic(sizes))


@method
def set_(self: Tensor, source: Tensor) -> Tensor:
    """Makes this tensor share the memory and shape of `source`."""
    if self.requires_grad and _C.is_grad_enabled():
        raise InvalidValueError("set_: the tensor requires a gradient; use no_grad()")
    self.data = source
    return self


@method
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replaces each element by a Python function of it, which is slow."""
    values = [callable(value) for value in self.reshape(-1).tolist()]
    return self.copy_(_C.tensor(values, dtype=self.dtype).view(self.shape))


@method
def share_memory_(self: Tensor) -> Tensor:
    """Raises: other processes would train on copies. `pydl.distributed` trains on several."""
    raise NotImplementedError("tensors cannot be shared between processes; train on several with pydl.distributed")


for _attribute, _value in (("layout", strided), ("is_meta", False), ("is_mps", False), ("is_nested", False)):
    setattr(Tensor, _attribute, _value)
