"""Norms and products under PyTorch's `linalg` names. There are no factorisations or solvers."""

from pydl._C import InvalidValueError, Tensor, matmul
from pydl._tensor._common import DType, Ints, axes, ints

__all__ = ["cross", "matmul", "matrix_norm", "norm", "vecdot", "vector_norm"]


def vector_norm(
    x: Tensor, ord: float = 2, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType = None
) -> Tensor:
    """The `ord`-norm of the elements on the axes `dim`, by default all."""
    return Tensor.norm(x, ord, dim, keepdim, dtype=dtype)


def matrix_norm(
    A: Tensor, ord: float | str = "fro", dim: Ints = (-2, -1), keepdim: bool = False, *, dtype: DType = None
) -> Tensor:
    """The Frobenius norm, or the extreme absolute sum of a column (±1) or a row (±inf)."""
    dims = axes("matrix_norm", dim, A.ndim)
    if len(dims) != 2:
        raise InvalidValueError(f"matrix_norm: dim must name two axes, got {dim}")
    if ord == "fro":
        return Tensor.norm(A, 2, dims, keepdim, dtype=dtype)
    if isinstance(ord, str) or abs(ord) not in (1, float("inf")):
        raise InvalidValueError(f'matrix_norm: ord must be "fro", ±1 or ±inf, got {ord!r}, which needs an SVD')
    sums = Tensor.norm(A, 1, dims[0] if abs(ord) == 1 else dims[1], True, dtype=dtype)
    return sums.amax(dims, keepdim) if ord > 0 else sums.amin(dims, keepdim)


def norm(
    A: Tensor, ord: float | str | None = None, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType = None
) -> Tensor:
    """`vector_norm` over one axis and `matrix_norm` over two; without `ord`, the 2-norm of the elements."""
    dims = list(range(A.ndim)) if dim is None else ints(dim)
    if ord is None or (len(dims) == 1 and not isinstance(ord, str)):
        return Tensor.norm(A, ord, dims, keepdim, dtype=dtype)
    return matrix_norm(A, ord, dims, keepdim, dtype=dtype)


def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """Dot products along one axis; the others broadcast."""
    return (x * y).sum(dim)


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """Cross products along an axis of size 3."""
    return input.cross(other, dim)
