"""Vector and matrix products."""

import math
from collections.abc import Sequence
from typing import Any

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl._tensor._common import axes, axis, check_ndim, method, with_in_place

__all__ = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "cross", "dot", "inner", "kron", "mv", "outer", "tensordot", "trace",
]  # fmt: skip


@method
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """(n) by (n) to a number."""
    check_ndim("dot", "input", input, 1)
    check_ndim("dot", "tensor", tensor, 1)
    return input @ tensor


@method
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """(m, n) by (n) to (m)."""
    check_ndim("mv", "input", input, 2)
    check_ndim("mv", "vec", vec, 1)
    return input @ vec


@method
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """(m) by (n) to (m, n)."""
    check_ndim("outer", "input", input, 1)
    check_ndim("outer", "vec2", vec2, 1)
    return input.unsqueeze(1) * vec2


@method
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sums products over the last axis of each."""
    if 0 in (input.ndim, other.ndim):
        return input * other
    return input @ other.t() if other.ndim <= 2 else tensordot(input, other, ([-1], [-1]))


def _scaled(input: Tensor, shape: Sequence[int], beta: float) -> Tensor:
    if beta == 0:  # as in BLAS, not even a NaN in the input counts
        input = input.masked_fill(_C.ones((), dtype=_C.bool, device=input.device), 0)
    return (input if beta in (0, 1) else input * beta).expand(shape)


def _add_product(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    return _scaled(input, product.shape, beta).add(product, alpha=alpha)


@with_in_place
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta * input + alpha * mm(mat1, mat2)."""
    return _add_product(input, mat1.mm(mat2), beta, alpha)


@with_in_place
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta * input + alpha * mv(mat, vec)."""
    return _add_product(input, mv(mat, vec), beta, alpha)


@with_in_place
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta * input + alpha * outer(vec1, vec2)."""
    check_ndim("addr", "vec1", vec1, 1)
    check_ndim("addr", "vec2", vec2, 1)
    return _scaled(input, (len(vec1), len(vec2)), beta).addcmul(vec1.unsqueeze(1), vec2, value=alpha)


@with_in_place
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta * input + alpha * bmm(batch1, batch2)."""
    return _add_product(input, batch1.bmm(batch2), beta, alpha)


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Any] = 2) -> Tensor:
    """Sums products over the last `dims` axes of a and the first of b, or over two lists of axes."""
    if isinstance(dims, int):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise InvalidValueError(f"tensordot: cannot sum over {dims} axes of {tuple(a.shape)} and {tuple(b.shape)}")
        summed_a, summed_b = list(range(a.ndim - dims, a.ndim)), list(range(dims))
        left, right = a, b
    else:
        summed_a, summed_b = axes("tensordot", dims[0], a.ndim), axes("tensordot", dims[1], b.ndim)
        left, right = a.movedim(summed_a, range(-len(summed_a), 0)), b.movedim(summed_b, range(len(summed_b)))
    ours, theirs, count = tuple(left.shape), tuple(right.shape), len(summed_a)
    rows, summed, columns = ours[: len(ours) - count], ours[len(ours) - count :], theirs[count:]
    if len(summed_b) != count or summed != theirs[:count]:
        raise InvalidValueError(
            f"tensordot: axes {summed_a} of {tuple(a.shape)} do not match axes {summed_b} of {tuple(b.shape)}"
        )
    depth = math.prod(summed)
    return (left.reshape(math.prod(rows), depth) @ right.reshape(depth, math.prod(columns))).view(rows + columns)


@method
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    check_ndim("trace", "input", input, 2)
    return input.diagonal().sum()


@method
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block `other * x` for each element x of `input`."""
    ndim = max(input.ndim, other.ndim)
    left, right = ((1,) * (ndim - t.ndim) + tuple(t.shape) for t in (input, other))
    blocks = input.reshape([n for size in left for n in (size, 1)]) * other.reshape(
        [n for size in right for n in (1, size)]
    )
    return blocks.reshape([a * b for a, b in zip(left, right, strict=True)])


@method
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product along `dim`, by default the first axis of size 3."""
    if dim is None:
        dim = input.shape.index(3) if 3 in input.shape else -1
    dim = axis("cross", dim, input.ndim)
    if input.ndim != other.ndim or input.size(dim) != 3 or other.size(dim) != 3:
        raise InvalidValueError(
            f"cross: axis {dim} must have size 3, got {tuple(input.shape)} and {tuple(other.shape)}"
        )
    a, b = input.unbind(dim), other.unbind(dim)
    return _C.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], dim)


@with_in_place
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta * input + alpha * the sum of a batch of matrix products."""
    return input.addmm(batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), beta=beta, alpha=alpha)
