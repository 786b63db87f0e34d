"""Rarely used functions that are a line or two of others."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl._tensor._common import Device, DType, Ints, Operand, ints, method, variadic, with_in_place
from pydl._tensor.creation import as_tensor

__all__ = [
    "arccosh", "arcsinh", "arctanh", "asarray", "block_diag", "combinations", "conj", "diagflat", "ger",
    "hamming_window", "hann_window", "is_complex", "ldexp", "msort", "positive", "real", "row_stack",
    "rsub", "trapezoid", "trapz", "typename", "unravel_index", "vdot",
]  # fmt: skip

arccosh, arcsinh, arctanh, row_stack = _C.acosh, _C.asinh, _C.atanh, _C.vstack
for _short in ("acosh", "asinh", "atanh", "acosh_", "asinh_", "atanh_"):
    setattr(Tensor, "arc" + _short[1:], vars(Tensor)[_short])


def asarray(obj: Any, *, dtype: DType = None, device: Device = None, copy: bool | None = None) -> Tensor:
    """`as_tensor`, or with `copy` always a new tensor."""
    result = as_tensor(obj, dtype, device)
    return result.clone() if copy else result


def typename(obj: object) -> str:
    """The name of a tensor's type, such as "pydl.FloatTensor", or of any other object's class."""
    return obj.type() if isinstance(obj, Tensor) else type(obj).__qualname__


def is_complex(input: Tensor) -> bool:
    return False


@method
def positive(input: Tensor) -> Tensor:
    return input


@method
def conj(input: Tensor) -> Tensor:
    return input


def real(input: Tensor) -> Tensor:
    return input


def rsub(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    """other - alpha * input."""
    return _C.sub(other, input, alpha=alpha)


@method
def ger(input: Tensor, vec2: Tensor) -> Tensor:
    return input.outer(vec2)


@method
def vdot(input: Tensor, other: Tensor) -> Tensor:
    return input.dot(other)


@with_in_place
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """input * 2 ** other."""
    return input * 2.0**other


@method
def msort(input: Tensor) -> Tensor:
    """The values sorted along the first axis."""
    return input.sort(0).values


@method
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A matrix with all the elements of `input` on one diagonal."""
    return input.flatten().diag(offset)


def block_diag(*tensors: Tensor) -> Tensor:
    """Matrices along the diagonal of one of zeros."""
    blocks: list[Any] = [_C.atleast_2d(tensor) for tensor in tensors] or [_C.empty(1, 0)]
    width, start, rows = sum(block.size(1) for block in blocks), 0, []
    for block in blocks:
        end = start + block.size(1)
        rows.append(_C.cat([block.new_zeros(len(block), start), block, block.new_zeros(len(block), width - end)], 1))
        start = end
    return _C.cat(rows)


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """The choices of `r` elements of a vector, one in each row."""
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return input[_C.tensor(list(choose(range(len(input)), r)), dtype=_C.int64, device=input.device).view(-1, r)]


def unravel_index(indices: Tensor, shape: Ints) -> tuple[Tensor, ...]:
    """The coordinates in `shape` of flat positions."""
    if indices.is_floating_point():
        raise InvalidTypeError(f"unravel_index: indices must be integers, got {indices.dtype}")
    sizes = ints(shape)
    return tuple(indices // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float = 1, dim: int = -1) -> Tensor:
    """The integral along `dim` by the trapezoid rule, over the points `x` or with the spacing `dx`."""
    y = y.movedim(dim, -1)
    widths = dx if x is None else (x if x.ndim == 1 else x.movedim(dim, -1)).diff()
    return ((y[..., 1:] + y[..., :-1]) * widths).sum(-1) / 2


trapz = trapezoid


def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Tensor:
    """alpha - beta * cos over one period. The options are those of `tensor`."""
    step = 2 * math.pi / max(window_length - (not periodic), 1)
    return _C.tensor(
        [1.0] if window_length == 1 else [alpha - beta * math.cos(step * n) for n in range(window_length)], **options
    )


def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A raised cosine. The options are those of `tensor`."""
    return hamming_window(window_length, periodic, 0.5, 0.5, **options)


@method
def split_with_sizes(self: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    return self.split(list(split_sizes), dim)


@method
def sum_to_size(self: Tensor, *sizes: Ints) -> Tensor:
    """Sums over the axes along which a tensor of these sizes would be broadcast."""
    shape = tuple(ints(variadic(sizes)))
    if _C.broadcast_shapes(shape, self.shape) != self.shape:
        raise InvalidValueError(f"sum_to_size: {shape} does not broadcast to {tuple(self.shape)}")
    dims = [dim for dim, size in enumerate((1,) * (self.ndim - len(shape)) + shape) if size == 1]
    return (self.sum(dims) if dims else self).reshape(shape)
