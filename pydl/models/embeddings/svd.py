"""The leading singular vectors of a large sparse matrix, by subspace iteration."""

from typing import NamedTuple

import numpy as np

import pydl
from pydl._C import Tensor
from pydl.nn import functional as F

_TOLERANCE = 1e-3  # how much a singular value may still change in the last round
_MOST_ROUNDS = 30
_NOISE = 1e-6  # float32 products cannot tell a smaller share of the largest length from zero


class Sparse(NamedTuple):
    """A square matrix. Row i has the entries from `offsets[i]` up to `offsets[i + 1]`."""

    offsets: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def times(self, dense: Tensor) -> Tensor:
        """The product with `dense` (N, K), each row of which is a weighted bag of rows."""
        offsets, columns, values = map(pydl.from_numpy, self)
        return F.embedding_bag(columns, dense, offsets, mode="sum", per_sample_weights=values, include_last_offset=True)


def _orthonormal(tall: Tensor) -> tuple[Tensor, np.ndarray]:
    """The left singular vectors (N, R) and the singular values (R,) of `tall` (N, K), without those that are zero."""
    precise = tall.double()  # the Gram matrix squares the range of the values
    squares, turn = np.linalg.eigh((precise.T @ precise).numpy())
    kept = np.flatnonzero(squares > _NOISE**2 * squares[-1])[::-1]
    lengths = np.sqrt(squares[kept])
    return (precise @ pydl.tensor(turn[:, kept] / lengths)).float(), lengths


def scaled_left_vectors(
    matrix: Sparse, transpose: Sparse, count: int, power: float, rng: np.random.Generator
) -> np.ndarray:
    """U S^power (N, count) for the largest singular values S of `matrix`. Columns beyond its rank are zero."""
    size = len(matrix.offsets) - 1
    width = min(size, count + max(count // 4, 28))  # the spare columns speed up the last wanted ones
    basis, _ = _orthonormal(matrix.times(pydl.from_numpy(rng.standard_normal((size, width), np.float32))))
    shift, previous = 0.0, np.zeros(0)
    # With fewer columns than were drawn, or with all, the basis already spans the matrix's range.
    for _ in range(_MOST_ROUNDS if basis.shape[1] == width < size else 0):
        basis, lengths = _orthonormal(matrix.times(transpose.times(basis)) - shift * basis)
        values = np.sqrt(lengths + shift)
        if len(values) == len(previous) and (np.abs(values - previous) <= _TOLERANCE * values)[:count].all():
            break
        # Centring the unwanted eigenvalues on zero makes them fade faster.
        shift, previous = float(values[-1]) ** 2 / 2, values
    right, values = _orthonormal(transpose.times(basis))
    # As a product with the matrix, so that its empty rows come out exactly zero.
    scales = pydl.tensor(values[:count] ** (power - 1), dtype=pydl.float32)
    left = matrix.times(right[:, :count] * scales).numpy()
    return np.pad(left, [(0, 0), (0, count - left.shape[1])])
