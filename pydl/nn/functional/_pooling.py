"""Pooling of sequences, and the inverse of max pooling."""

import math

from pydl._C import Tensor
from pydl._C.nn import (
    adaptive_avg_pool1d,
    adaptive_max_pool1d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_unpool1d,
    max_unpool2d,
)
from pydl.nn import _checks
from pydl.nn._checks import Ints

__all__ = [
    "adaptive_avg_pool1d", "adaptive_max_pool1d", "avg_pool1d", "lp_pool1d", "lp_pool2d", "max_pool1d", "max_unpool1d",
    "max_unpool2d",
]  # fmt: skip


def _root(means: Tensor, count: int, norm_type: float) -> Tensor:
    # Masking keeps the root's infinite slope at 0 out of the gradient.
    return (means * count).masked_fill(means == 0, 0).pow(1 / norm_type)


def lp_pool1d(
    input: Tensor, norm_type: float, kernel_size: int, stride: Ints | None = None, ceil_mode: bool = False
) -> Tensor:
    """The `norm_type`-th root of the sum of powers in each window of (N, C, L)."""
    return _root(avg_pool1d(input.pow(norm_type), kernel_size, stride, 0, ceil_mode), kernel_size, norm_type)


def lp_pool2d(
    input: Tensor, norm_type: float, kernel_size: Ints, stride: Ints | None = None, ceil_mode: bool = False
) -> Tensor:
    """The `norm_type`-th root of the sum of powers in each window of (N, C, H, W)."""
    count = math.prod(_checks.per_axis("lp_pool2d", "kernel_size", kernel_size, 2, 1))
    return _root(avg_pool2d(input.pow(norm_type), kernel_size, stride, 0, ceil_mode), count, norm_type)
