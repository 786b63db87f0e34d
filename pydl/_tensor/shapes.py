"""Other spellings of flips and repeats."""

from pydl._C import Tensor
from pydl._tensor._common import Ints, ints, method, variadic

__all__ = ["fliplr", "flipud", "numel", "tile"]


def numel(input: Tensor) -> int:
    return input.numel()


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
