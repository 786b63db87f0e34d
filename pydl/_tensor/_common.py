"""Argument types, argument checks, and the decorators that turn functions into Tensor methods."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydl import _C
from pydl._C import InvalidIndexError, InvalidTypeError, InvalidValueError, Tensor

Ints = int | Sequence[int]
Operand = Tensor | float
Device = _C.device | str | int | None
DType = _C.dtype | None
Generator = _C.Generator | None

Function = TypeVar("Function", bound=Callable[..., Any])


def method(function: Function) -> Function:
    """Makes `function` a method of Tensor too."""
    setattr(Tensor, function.__name__, function)
    return function


def in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The method `name_`, which stores the result of `function` in its first argument."""
    name = function.__name__ + "_"

    def write(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        # The graph may save the old values, which the write would spoil.
        result = function(self.clone() if _C.is_grad_enabled() else self, *args, **kwargs)
        if result.shape != self.shape:
            raise InvalidValueError(f"{name}: a result of shape {tuple(result.shape)} does not fit {tuple(self.shape)}")
        if result.is_floating_point() and not self.is_floating_point():
            raise InvalidTypeError(f"{name}: a result of {result.dtype} cannot be stored in {self.dtype}")
        return self.copy_(result)

    write.__name__ = write.__qualname__ = name
    write.__doc__ = f"`{function.__name__}`, in place."
    return write


def with_in_place(function: Function) -> Function:
    """Makes `function` the methods `name` and `name_` of Tensor."""
    method(in_place(function))
    return method(function)


def ints(values: Any) -> list[int]:
    """One integer, or a sequence of them, as a list."""
    return [operator.index(value) for value in (values if isinstance(values, Sequence) else [values])]


def variadic(args: tuple[Any, ...]) -> Any:
    """The items of `f(a, b)` or of `f((a, b))`."""
    return args[0] if len(args) == 1 and isinstance(args[0], Sequence) else args


def axis(op: str, dim: int, ndim: int) -> int:
    """`dim` counted from the front. A tensor without axes counts as having one."""
    count = max(ndim, 1)
    if not -count <= dim < count:
        raise InvalidIndexError(f"{op}: dim {dim} is out of range for {ndim} axes; expected {-count} to {count - 1}")
    return operator.index(dim) % count


def axes(op: str, dims: Ints, ndim: int) -> list[int]:
    """Distinct axes, counted from the front."""
    result = [axis(op, dim, ndim) for dim in ints(dims)]
    if len(set(result)) < len(result):
        raise InvalidValueError(f"{op}: {dims} names an axis twice")
    return result


def floating(tensor: Tensor) -> Tensor:
    """Integers and bools in the default floating-point type."""
    return tensor if tensor.is_floating_point() else tensor.to(_C.get_default_dtype())
