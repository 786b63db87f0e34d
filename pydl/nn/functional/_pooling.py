"""Pooling of sequences, and the inverse of max pooling."""

import math
from collections.abc import Sequence

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl._C.nn import adaptive_avg_pool1d, adaptive_max_pool1d, avg_pool1d, avg_pool2d, max_pool1d
from pydl.nn import _checks
from pydl.nn._checks import Ints

__all__ = [
    "adaptive_avg_pool1d", "adaptive_max_pool1d", "avg_pool1d", "lp_pool1d", "lp_pool2d", "max_pool1d", "max_unpool1d",
    "max_unpool2d",
]  # fmt: skip


def _window(op: str, axes: int, kernel_size: Ints, stride: Ints | None, padding: Ints) -> list[tuple[int, ...]]:
    """Kernel size, stride and padding for the two axes of an image, of which `axes` are given."""
    stride = kernel_size if stride is None else stride
    return [
        (least,) * (2 - axes) + _checks.per_axis(op, name, value, axes, least)
        for name, value, least in (("kernel_size", kernel_size, 1), ("stride", stride, 1), ("padding", padding, 0))
    ]


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Puts the results of `max_pool1d` back where they were, among zeros."""
    return _unpool(1, input, indices, _window("max_unpool1d", 1, kernel_size, stride, padding), output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Puts the results of `max_pool2d` back where they were, among zeros.

    Pass the pooled image's shape as `output_size` if the windows did not cover it exactly.
    """
    return _unpool(2, input, indices, _window("max_unpool2d", 2, kernel_size, stride, padding), output_size)


def _unpool(
    axes: int, input: Tensor, indices: Tensor, window: list[tuple[int, ...]], output_size: Sequence[int] | None
) -> Tensor:
    op = f"max_unpool{axes}d"
    _checks.axis_count(op, input, axes + 1, axes + 2)
    if indices.shape != input.shape:
        raise InvalidValueError(f"{op}: input is {tuple(input.shape)}, but indices are {tuple(indices.shape)}")
    kernel, stride, padding = window
    sizes = [(input.shape[axis] - 1) * stride[axis] + kernel[axis] - 2 * padding[axis] for axis in range(-axes, 0)]
    if output_size is not None:
        _checks.one_of(op, "the length of output_size", len(output_size), (axes, input.ndim))
        if any(abs(output_size[axis] - sizes[axis]) >= stride[axis] for axis in range(-axes, 0)):
            raise InvalidValueError(f"{op}: output_size {tuple(output_size)} is a stride or more from {tuple(sizes)}")
        sizes = list(output_size[-axes:])
    leading = input.shape[:-axes]
    output = _C.zeros((*leading, math.prod(sizes)), dtype=input.dtype, device=input.device)
    return output.scatter_(-1, indices.flatten(-axes), input.flatten(-axes)).reshape(*leading, *sizes)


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
