"""What the tests of matrix kernels expect of each precision."""

from contextlib import contextmanager

import pytest

import pydl

# Errors are relative to the sum of the terms' magnitudes. Rounding moves each factor by at most 0.72 of TF32's
# last place, or half of bf16's; the bound for float32 is 8 roundings.
each_precision = pytest.mark.parametrize(
    ("precision", "bound"),
    [("highest", 8 * 2.0**-24), ("high", 2 * 0.72 * 2.0**-10), ("medium", 2.0**-7)],
    ids=["highest", "high", "medium"],
)


@contextmanager
def matmul_precision(precision):
    before = pydl.get_float32_matmul_precision()
    pydl.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        pydl.set_float32_matmul_precision(before)


def has_tensor_cores():
    return pydl.cuda.get_device_capability() >= (8, 0)


def relative_error(ours, exact, scale):
    assert ours.shape == exact.shape
    return ((ours - exact).abs() / scale.clamp(min=1e-300)).max()
