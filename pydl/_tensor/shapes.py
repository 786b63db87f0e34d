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
    along,
    axes,
    axis,
    check_ndim,
    ints,
    method,
    variadic,
    with_in_place,
)

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "broadcast_to", "cartesian_prod", "column_stack",
    "diag", "diag_embed", "dstack", "fliplr", "flipud", "hsplit", "hstack", "meshgrid", "moveaxis", "movedim", "numel",
    "ravel", "repeat_interleave", "roll", "rot90", "tensor_split", "tile", "tril", "tril_indices", "triu",
    "triu_indices", "unflatten", "vsplit", "vstack",
]  # fmt: skip


def numel(input: Tensor) -> int:
    return input.numel()


@method
def ravel(input: Tensor) -> Tensor:
    """All elements as a contiguous vector."""
    return input.contiguous().view(-1)


@method
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Splits axis `dim` into axes of `sizes`, of which one may be -1."""
    dim = axis("unflatten", dim, input.ndim)
    # Resolving -1 against this axis alone keeps it unambiguous when another axis is empty.
    parts = _C.empty(()).expand(input.shape[dim]).view(sizes).shape
    return input.view((*input.shape[:dim], *parts, *input.shape[dim + 1 :]))


@method
def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Moves the axes `source` to the positions `destination`; the others keep their order."""
    sources, destinations = axes("movedim", source, input.ndim), axes("movedim", destination, input.ndim)
    if len(sources) != len(destinations):
        raise InvalidValueError(f"movedim: source {source} and destination {destination} differ in length")
    order = [dim for dim in range(input.ndim) if dim not in sources]
    for position, dim in sorted(zip(destinations, sources, strict=True)):
        order.insert(position, dim)
    return input.permute(order[: input.ndim])


@method
def moveaxis(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Another name for `movedim`."""
    return movedim(input, source, destination)


@method
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    return input.expand(size)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in their common shape."""
    shape = _C.broadcast_shapes(*(tensor.shape for tensor in tensors))
    return tuple(tensor.expand(shape) for tensor in tensors)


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
        cuts = [i * length + min(i, longer) for i in range(1, cuts)]
    return tuple(input[(slice(None),) * dim + (slice(start, end),)] for start, end in pairwise([None, *cuts, None]))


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
def repeat(self: Tensor, *repeats: Ints) -> Tensor:
    """A copy with `repeats[i]` whole repetitions along axis i."""
    counts = ints(variadic(repeats))
    if len(counts) < self.ndim or min(counts, default=0) < 0:
        raise InvalidValueError(f"repeat: shape {tuple(self.shape)} needs a count >= 0 for each axis, got {counts}")
    shape = [1] * (len(counts) - self.ndim) + list(self.shape)
    # Each repeated axis gains a broadcast one in front; the others need none, which saves axes.
    narrow, wide = [], []
    for count, size in zip(counts, shape, strict=True):
        if count != 1:
            narrow.append(1)
            wide.append(count)
        if size != 1:
            narrow.append(size)
            wide.append(size)
    copies = self.reshape(narrow).expand(wide).clone(memory_format=_C.contiguous_format)
    return copies.view([count * size for count, size in zip(counts, shape, strict=True)])


@method
def tile(input: Tensor, *dims: Ints) -> Tensor:
    """`repeat`, with counts of 1 for the leading axes that `dims` leaves out."""
    counts = ints(variadic(dims))
    return repeat(input, [1] * (input.ndim - len(counts)) + counts)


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
def roll(input: Tensor, shifts: Ints, dims: Ints | None = None) -> Tensor:
    """Shifts elements along `dims`, or along the flattened input; those that fall off the end come back in front."""
    if dims is None or dims == ():
        return roll(input.flatten(), shifts, 0).view(input.shape)
    if len(ints(shifts)) != len(ints(dims)):
        raise InvalidValueError(f"roll: shifts {shifts} and dims {dims} differ in length")
    for shift, dim in zip(ints(shifts), ints(dims), strict=True):
        size = input.size(dim)
        tail = shift % max(size, 1)
        input = _C.cat([input.narrow(dim, size - tail, tail), input.narrow(dim, 0, size - tail)], dim)
    return input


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
    grids = broadcast_tensors(*(along(vector, i, len(vectors)) for i, vector in enumerate(vectors)))
    return tuple(grid.transpose(0, 1) for grid in grids) if indexing == "xy" and len(grids) > 1 else grids


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Every combination of one element of each vector, as rows."""
    return tensors[0] if len(tensors) == 1 else _C.stack([grid.flatten() for grid in meshgrid(*tensors)], 1)


def _at_or_below(op: str, matrices: Tensor, diagonal: int) -> Tensor:
    if matrices.ndim < 2:
        raise InvalidValueError(f"{op}: input needs at least 2 axes, got shape {tuple(matrices.shape)}")
    rows, columns = (_C.arange(size, device=matrices.device) for size in matrices.shape[-2:])
    return columns <= rows.unsqueeze(1) + diagonal


@with_in_place
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeroes each matrix above its `diagonal`-th diagonal."""
    return input.masked_fill(~_at_or_below("tril", input, diagonal), 0)


@with_in_place
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeroes each matrix below its `diagonal`-th diagonal."""
    return input.masked_fill(_at_or_below("triu", input, diagonal - 1), 0)


def tril_indices(row: int, col: int, offset: int = 0, *, dtype: DType = None, device: Device = None) -> Tensor:
    """The positions that `tril` keeps in a (row, col) matrix, as (2, count)."""
    return tril(_C.ones((row, col), dtype=_C.bool, device=device), offset).nonzero().t().to(dtype or _C.int64)


def triu_indices(row: int, col: int, offset: int = 0, *, dtype: DType = None, device: Device = None) -> Tensor:
    """The positions that `triu` keeps in a (row, col) matrix, as (2, count)."""
    return triu(_C.ones((row, col), dtype=_C.bool, device=device), offset).nonzero().t().to(dtype or _C.int64)


@method
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices on the axes `dim1` and `dim2`, whose diagonals are the last axis of `input`."""
    side = input.size(-1) + abs(offset)
    result = _C.zeros((*input.shape[:-1], side, side), dtype=input.dtype, device=input.device)
    result.diagonal(offset, -2, -1).copy_(input)
    return movedim(result, (-2, -1), (dim1, dim2))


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
