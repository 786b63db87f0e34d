"""What is composed of the extension's norms."""

from pydl._C import Tensor, renorm
from pydl._tensor._common import in_place, method

__all__ = ["dist"]

method(in_place(renorm))


@method
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The p-norm of the difference."""
    return (input - other).norm(p)
