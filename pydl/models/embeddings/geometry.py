"""Vectors as directions."""

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    """(..., D) scaled to length 1, in the same type. Zero stays zero, which makes its cosines 0."""
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors, dtype=np.float64))[..., None]
    if not np.isfinite(lengths).all():
        raise ValueError("a vector has a NaN or an infinity")
    return np.divide(vectors, np.where(lengths > 0, lengths, 1), out=np.empty(vectors.shape, vectors.dtype))
