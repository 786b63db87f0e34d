"""Other spellings of views, flips and repeats."""

from collections.abc import Sequence

from pydl._C import Tensor
from pydl._C import atleast_2d as atleast_2d
from pydl._C import broadcast_tensors as broadcast_tensors
from pydl._C import vstack as vstack
from pydl._tensor._common import Ints, check_ndim, ints, method, variadic

__all__ = ["broadcast_to", "fliplr", "flipud", "numel", "tile"]


def numel(input: Tensor) -> int:
    return input.numel()


@method
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    return input.expand(size)


@method
def tile(input: Tensor, *dims: Ints) -> Tensor:
    """`repeat`, with counts of 1 for the leading axes that `dims` leaves out."""
    counts = ints(variadic(dims))
    return input.repeat([1] * (input.ndim - len(counts)) + counts)


@method
def fliplr(input: Tensor) -> Tensor:
    return input.flip(1)


@method
def flipud(input: Tensor) -> Tensor:
    return input.flip(0)


@method
def fill_diagonal_(self: Tensor, fill_value: float) -> Tensor:
    check_ndim("fill_diagonal_", "the tensor", self, 2)
    self.diagonal().fill_(fill_value)
    return self
