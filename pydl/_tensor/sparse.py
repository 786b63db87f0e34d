"""The methods of a sparse gradient: a matrix that is kept as a list of ids and their rows.

Any op but these turns it into an ordinary tensor, in place.
"""

from pydl import _C
from pydl._C import Tensor
from pydl._tensor._common import method


def _used(self: Tensor) -> tuple[Tensor, Tensor]:
    """The ids and their rows, without the slots that only keep the size known on the host."""
    values, ids = _C._sparse_rows(self)
    used = ((ids >= 0) & (ids < len(self))).nonzero().squeeze(1)
    return ids[used], values[used]


@method
def to_dense(self: Tensor) -> Tensor:
    """A dense copy of a sparse gradient, or the tensor itself if it is dense."""
    return _C._sparse_to_dense(self) if self.is_sparse else self


@method
def coalesce(self: Tensor) -> Tensor:
    """A copy of a sparse gradient with each id once, in rising order."""
    return _C._sparse_merge_(_C._sparse_clone(self))


@method
def is_coalesced(self: Tensor) -> bool:
    """Whether the ids of a sparse gradient rise."""
    ids, _ = _used(self)
    return bool((ids[1:] > ids[:-1]).all())


@method
def _indices(self: Tensor) -> Tensor:
    return _used(self)[0].unsqueeze(0)


@method
def _values(self: Tensor) -> Tensor:
    return _used(self)[1]


@method
def _nnz(self: Tensor) -> int:
    return len(_used(self)[0])


@method
def indices(self: Tensor) -> Tensor:
    """The distinct ids (1, n) of a sparse gradient, in rising order."""
    return _indices(coalesce(self))


@method
def values(self: Tensor) -> Tensor:
    """A copy of the rows (n, dim) that go with `indices()`."""
    return _values(coalesce(self))


def sparse_repr(self: Tensor) -> str:
    ids, rows = _used(self)
    return (
        f"tensor(indices={ids.unsqueeze(0)},\n       values={rows},\n       size={tuple(self.shape)}, nnz={len(ids)})"
    )


def zeroed(gradient: Tensor) -> Tensor:
    """`gradient` set to zero in place, without history. A sparse one stays so."""
    if gradient.is_sparse:
        return _C._sparse_clear_(gradient)
    return (gradient.detach() if gradient.requires_grad else gradient).zero_()


def stored_elements(gradient: Tensor) -> Tensor:
    """A tensor that shares memory with `gradient`, and has each of its non-zero elements once."""
    return _C._sparse_rows(_C._sparse_merge_(gradient)).values if gradient.is_sparse else gradient.detach()
