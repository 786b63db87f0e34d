"""Elementwise kernels on operands that lie in every way, against NumPy."""

import math

import numpy as np
import pytest

import pydl
from pydl.nn import functional as F

pytestmark = pytest.mark.kernels

SIDES = [1, 2, 3, 5, 7, 16, 17, 40, 127, 128, 300, 1100, 5000]


def shape_of(rng):
    while not 4 <= math.prod(shape := rng.choice(SIDES, rng.integers(1, 6)).tolist()) <= 150_000:
        pass
    return shape


def operand(rng, shape, dtype, broadcast=True):
    """An array of small whole numbers, and a tensor over a copy of it with the same strides."""
    if broadcast and rng.random() < 0.5:
        shape = [size if rng.random() < 0.5 else 1 for size in shape]
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    cuts = [(int(rng.integers(3)), int(rng.integers(1, 4))) if rng.random() < 0.15 else (0, 1) for _ in shape]
    stored = [start + shape[axis] * step for axis, (start, step) in zip(order, cuts, strict=True)]
    base = rng.integers(0, 2 if dtype == "bool" else 9, stored, np.uint8).astype(dtype)
    index, back = tuple(slice(start, None, step) for start, step in cuts), np.argsort(order).tolist()
    return base[index].transpose(back), pydl.tensor(base)[index].permute(back)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint8"])
@pytest.mark.parametrize("seed", range(3))
def test_any_layouts(seed, dtype, threads):
    rng = np.random.default_rng(seed)
    for _ in range(12):
        shape = shape_of(rng)
        (a, x), (b, y), (c, z) = (operand(rng, shape, dtype, broadcast=n > 0) for n in range(3))
        chosen, mask = operand(rng, shape, "bool")
        results = [(y * x, b * a), (x.addcmul(y, z), a + b * c), (x < y, a < b), (y == 3, b == 3)]
        results += [(pydl.where(mask, y, z), np.where(chosen, b, c)), (y.int(), b.astype(np.int32))]
        results += [(x.add_(y), a + b)]
        for number, (actual, expected) in enumerate(results):
            assert np.array_equal(actual.numpy(), expected), (number, shape, x.stride(), y.stride(), z.stride())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_totals_in_any_layouts(dtype, threads):
    rng = np.random.default_rng(5)
    for _ in range(30):
        shape = shape_of(rng)
        (a, x), (b, y) = operand(rng, shape, dtype, broadcast=False), operand(rng, shape, dtype)
        assert F.l1_loss(x, y.expand(shape), reduction="sum").item() == np.abs(a - b).sum(dtype=np.float64)


def test_a_long_total_is_accurate_and_repeats(threads):
    x, zero = pydl.rand(3_000_000), pydl.tensor(0.0)
    means = {F.l1_loss(x, zero).item() for _ in range(3)}
    assert list(means) == pytest.approx([x.numpy().mean(dtype=np.float64)], rel=1e-7)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("bits", [4, 30, 31, 32, 62])
def test_integer_division_is_exact_at_any_size(bits, dtype):
    rng, limits = np.random.default_rng(bits), np.iinfo(dtype)
    b = rng.integers(1, 2 ** rng.integers(1, bits + 1, 3000)) * rng.choice([-1, 1], 3000)
    # Beside a multiple, a rounded quotient would be the first to go wrong.
    a = rng.integers(-(2**bits), 2**bits, 3000) // b * b + rng.integers(-1, 2, 3000)
    a, b = (values.clip(max(limits.min, -(2**bits)), min(limits.max, 2**bits - 1)).astype(dtype) for values in (a, b))
    x, y = pydl.tensor(a), pydl.tensor(b)
    with np.errstate(over="ignore"):
        for actual, expected in ((x // y, a // b), (x % y, a % b), (x.fmod(y), np.fmod(a, b))):
            np.testing.assert_array_equal(actual.numpy(), expected)
