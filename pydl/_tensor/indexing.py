"""Reading and writing by mask and by index."""

from pydl import _C
from pydl._C import InvalidIndexError, InvalidTypeError, InvalidValueError, Tensor
from pydl._tensor._common import Operand, axis, check_ndim, method, with_in_place
from pydl._tensor.shapes import broadcast_tensors

__all__ = [
    "argwhere", "bucketize", "index_copy", "index_fill", "isin", "masked_scatter", "masked_select", "take",
    "take_along_dim",
]  # fmt: skip


def _check_mask(op: str, mask: Tensor) -> None:
    if mask.dtype is not _C.bool:
        raise InvalidTypeError(f"{op}: the mask must be bool, got {mask.dtype}")


def _check_index(op: str, index: Tensor) -> None:
    if index.dtype is not _C.int64 and index.dtype is not _C.int32:
        raise InvalidIndexError(f"{op}: index must be int32 or int64, got {index.dtype}")


def _slices(op: str, input: Tensor, dim: int, index: Tensor) -> tuple[slice | Tensor, ...]:
    """The subscript for the slices `index` of axis `dim`."""
    check_ndim(op, "index", index, 0, 1)
    _check_index(op, index)
    return (*[slice(None)] * axis(op, dim, input.ndim), index.flatten())


@method
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` is true; the two broadcast."""
    _check_mask("masked_select", mask)
    if input.shape != mask.shape:
        input, mask = broadcast_tensors(input, mask)
    return input[mask]


@with_in_place
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Replaces the elements where `mask` is true with the first elements of `source`, in order."""
    _check_mask("masked_scatter", mask)
    if input.shape != mask.shape:
        input, mask = broadcast_tensors(input, mask)
    places = mask.flatten().nonzero().view(-1)
    if source.numel() < len(places):
        raise InvalidValueError(
            f"masked_scatter: the mask selects {len(places)} elements, but source has {source.numel()}"
        )
    return input.flatten().index_put((places,), source.flatten()[: len(places)]).view(input.shape)


@method
def take(input: Tensor, index: Tensor) -> Tensor:
    """Elements of the flattened input, in the shape of `index`."""
    _check_index("take", index)
    return input.flatten()[index] if index.ndim else input.flatten()[index.view(1)].view(())


@method
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other axes broadcast; without `dim`, on the flattened input."""
    if dim is None:
        return take(input, indices.flatten())
    if input.ndim != indices.ndim:
        raise InvalidValueError(
            f"take_along_dim: input {tuple(input.shape)} and indices {tuple(indices.shape)} differ in rank"
        )
    dim = axis("take_along_dim", dim, input.ndim)
    ours, theirs = list(input.shape), list(indices.shape)
    indices = indices.add(indices < 0, alpha=ours[dim])
    ours[dim] = theirs[dim] = 1
    if ours != theirs:
        shape = list(_C.broadcast_shapes(ours, theirs))
        shape[dim] = -1
        input, indices = input.expand(shape), indices.expand(shape)
    return input.gather(dim, indices)


@method
def index_fill_(self: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """Fills the slices `index` of axis `dim`."""
    self[_slices("index_fill_", self, dim, index)] = value
    return self


@method
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    return index_fill_(input.clone(), dim, index, value)


@method
def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Copies the i-th slice of `source` to the slice `index[i]` of axis `dim`."""
    subscript = _slices("index_copy_", self, dim, index)
    expected = list(self.shape)
    expected[dim] = index.numel()
    if list(source.shape) != expected:
        raise InvalidValueError(f"index_copy_: source must have shape {tuple(expected)}, got {tuple(source.shape)}")
    self[subscript] = source
    return self


@method
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return index_copy_(input.clone(), dim, index, source)


@method
def argwhere(input: Tensor) -> Tensor:
    """The positions of the non-zero elements, (count, input.ndim)."""
    return input.nonzero()


def bucketize(input: Tensor, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """For each element, how many of the ascending `boundaries` are below it (with `right`, not above it)."""
    check_ndim("bucketize", "boundaries", boundaries, 1)
    result = _C.searchsorted(boundaries, input, right=right)
    return result.int() if out_int32 else result


def isin(elements: Tensor, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each element is among `test_elements`."""
    if not isinstance(test_elements, Tensor):
        found = elements == test_elements
    elif test_elements.numel() == 0:
        found = _C.zeros_like(elements, dtype=_C.bool)
    else:
        candidates = test_elements.detach().flatten().sort().values
        found = take(candidates, bucketize(elements, candidates).clamp_(max=len(candidates) - 1)) == elements
    return ~found if invert else found
