"""Reshaping, repeating, joining and splitting."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl._tensor._common import (
    Device,
    DType,
    Ints,
    axes,
    axis,
    check_ndim,
    ints,
    method,
    variadic,
)

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "broadcast_to", "cartesian_prod", "column_stack",
    "diag", "diag_embed", "dstack", "fliplr", "flipud", "hsplit", "hstack", "meshgrid", "numel", "ravel",
    "repeat_interleave", "rot90", "tensor_split", "tile", "tril_indices", "triu_indices", "vsplit", "vstack",
]  # fmt: skip


def numel(input: Tensor) -> int:
    return input.numel()


@method
def ravel(input: Tensor) -> Tensor:
    """All elements as a contiguous vector."""
    return input.contiguous().view(-1)


@method
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    return input.expand(size)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in their common shape."""
    shape = _C.broadcast_shapes(*[tensor.shape for tensor in tensors])
    return tuple([tensor.expand(shape) for tensor in tensors])


def _with_axes(tensor: Tensor, count: int) -> Tensor:
    while tensor.ndim < count:
        tensor = tensor.unsqueeze(-1 if tensor.ndim == 2 else 0)
    return tensor


def _at_least(count: int, args: tuple[Any, ...]) -> Any:
    if len(args) == 1 and isinstance(args[0], Tensor):
        return _with_axes(args[0], count)
    return tuple(_with_axes(tensor, count) for tensor in variadic(args))


def atleast_1d(*tensors: Any) -> Any:
    return _at_least(1, tensors)


def atleast_2d(*tensors: Any) -> Any:
    return _at_least(2, tensors)


def atleast_3d(*tensors: Any) -> Any:
    return _at_least(3, tensors)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins vectors end to end, and anything larger along axis 1."""
    parts = atleast_1d(tensors)
    return _C.cat(parts, 1 if parts and parts[0].ndim > 1 else 0)


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along axis 0, with vectors as rows."""
    return _C.cat(atleast_2d(tensors), 0)


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along axis 2."""
    return _C.cat(atleast_3d(tensors), 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along axis 1, with vectors as columns."""
    return _C.cat([tensor.reshape(tensor.numel(), 1) if tensor.ndim < 2 else tensor for tensor in tensors], 1)


@method
def tensor_split(input: Tensor, indices_or_sections: Ints | Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Views that are a number of nearly equal parts, or that end at the given positions."""
    dim = axis("tensor_split", dim, input.ndim)
    cuts = indices_or_sections.tolist() if isinstance(indices_or_sections, Tensor) else indices_or_sections
    if not isinstance(cuts, Sequence):
        if cuts < 1:
            raise InvalidValueError(f"tensor_split: the number of sections must be positive, got {cuts}")
        length, longer = divmod(input.size(dim), cuts)
        return input.split([length + 1] * longer + [length] * (cuts - longer), dim)
    return tuple([input[(slice(None),) * dim + (slice(start, end),)] for start, end in pairwise([None, *cuts, None])])


def _split_evenly(op: str, input: Tensor, cuts: Ints, dim: int) -> tuple[Tensor, ...]:
    if isinstance(cuts, int) and cuts > 0 and input.size(dim) % cuts:
        raise InvalidValueError(f"{op}: axis {dim} of {tuple(input.shape)} does not divide into {cuts} equal parts")
    return tensor_split(input, cuts, dim)


@method
def hsplit(input: Tensor, indices_or_sections: Ints) -> tuple[Tensor, ...]:
    """Undoes `hstack`, into equal parts or at the given positions."""
    return _split_evenly("hsplit", input, indices_or_sections, 1 if input.ndim > 1 else 0)


@method
def vsplit(input: Tensor, indices_or_sections: Ints) -> tuple[Tensor, ...]:
    """Undoes `vstack`, into equal parts or at the given positions."""
    return _split_evenly("vsplit", input, indices_or_sections, 0)


@method
def tile(input: Tensor, *dims: Ints) -> Tensor:
    """`repeat`, with counts of 1 for the leading axes that `dims` leaves out."""
    counts = ints(variadic(dims))
    return input.repeat([1] * (input.ndim - len(counts)) + counts)


@method
def repeat_interleave(
    input: Tensor, repeats: int | Tensor | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Repeats each slice along `dim`, or each element of the flattened input, `repeats` times in a row."""
    if repeats is None:
        input, repeats = _C.arange(input.numel(), dtype=input.dtype, device=input.device), input
    if dim is None:
        input, dim = input.flatten(), 0
    dim = axis("repeat_interleave", dim, input.ndim)
    if isinstance(repeats, Tensor) and repeats.dtype not in (_C.int32, _C.int64):
        raise InvalidTypeError(f"repeat_interleave: repeats must be int32 or int64, got {repeats.dtype}")
    smallest = repeats.clamp(max=0).sum() if isinstance(repeats, Tensor) else repeats
    if smallest < 0:
        raise InvalidValueError(f"repeat_interleave: repeats must not be negative, got {repeats}")
    if isinstance(repeats, Tensor) and repeats.numel() != 1:
        if repeats.shape != (input.size(dim),):
            raise InvalidValueError(
                f"repeat_interleave: {input.size(dim)} slices need as many repeats, got shape {tuple(repeats.shape)}"
            )
        positions = _C.arange(int(repeats.sum()), device=input.device)
        result = input.index_select(dim, _C.searchsorted(repeats.cumsum(0), positions, right=True))
    else:
        wide = (*input.shape[: dim + 1], int(repeats), *input.shape[dim + 1 :])
        result = input.unsqueeze(dim + 1).expand(wide).clone(memory_format=_C.contiguous_format).flatten(dim, dim + 1)
    if output_size not in (None, result.size(dim)):
        raise InvalidValueError(f"repeat_interleave: output_size is {output_size}, but there are {result.size(dim)}")
    return result


@method
def fliplr(input: Tensor) -> Tensor:
    return input.flip([1])


@method
def flipud(input: Tensor) -> Tensor:
    return input.flip([0])


@method
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Turns the plane of two axes `k` quarter turns, from the first towards the second."""
    first, second = axes("rot90", dims, input.ndim)
    if k % 2:
        return input.flip([second if k % 4 == 1 else first]).transpose(first, second)
    return input.flip([first, second]) if k % 4 else input.clone()


def meshgrid(*tensors: Any, indexing: str | None = "ij") -> tuple[Tensor, ...]:
    """The coordinates of the grid that the vectors span. With "xy", the first two axes change places."""
    if indexing not in (None, "ij", "xy"):
        raise InvalidValueError(f'meshgrid: indexing must be "ij" or "xy", got {indexing!r}')
    vectors = variadic(tensors)
    for vector in vectors:
        check_ndim("meshgrid", "each tensor", vector, 0, 1)
    shape = [vector.numel() for vector in vectors]
    columns = [vector.view(shape[i], *[1] * (len(shape) - 1 - i)) for i, vector in enumerate(vectors)]
    grids = tuple([column.expand(shape) for column in columns])
    return tuple(grid.transpose(0, 1) for grid in grids) if indexing == "xy" and len(grids) > 1 else grids


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Every combination of one element of each vector, as rows."""
    return tensors[0] if len(tensors) == 1 else _C.stack([grid.flatten() for grid in meshgrid(*tensors)], 1)


def _placed(indices: Tensor, dtype: DType, device: Device) -> Tensor:
    return indices if dtype is None and device is None else indices.to(device=device, dtype=dtype)


def tril_indices(row: int, col: int, offset: int = 0, *, dtype: DType = None, device: Device = None) -> Tensor:
    """The positions that `tril` keeps in a (row, col) matrix, as (2, count)."""
    return _placed(_C._triangle_indices(True, row, col, offset), dtype, device)


def triu_indices(row: int, col: int, offset: int = 0, *, dtype: DType = None, device: Device = None) -> Tensor:
    """The positions that `triu` keeps in a (row, col) matrix, as (2, count)."""
    return _placed(_C._triangle_indices(False, row, col, offset), dtype, device)


@method
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices on the axes `dim1` and `dim2`, whose diagonals are the last axis of `input`."""
    side = input.size(-1) + abs(offset)
    result = _C.zeros((*input.shape[:-1], side, side), dtype=input.dtype, device=input.device)
    result.diagonal(offset, -2, -1).copy_(input)
    return result.movedim((-2, -1), (dim1, dim2))


@method
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix with a vector on its diagonal, or a copy of a matrix's diagonal."""
    check_ndim("diag", "input", input, 1, 2)
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@method
def fill_diagonal_(self: Tensor, fill_value: float) -> Tensor:
    check_ndim("fill_diagonal_", "the tensor", self, 2)
    self.diagonal().fill_(fill_value)
    return self
