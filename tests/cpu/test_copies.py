"""The copy kernel against NumPy, on random views that reach each of its loops."""

import math
import random

import numpy as np
import pytest

import pydl

pytestmark = [pytest.mark.usefixtures("threads"), pytest.mark.kernels]

DTYPES = ["uint8", "float32", "int64"]


def random_shape(chance, rank):
    while True:
        shape = [chance.randint(1, chance.choice([3, 3, 5, 9, 20, 70, 1500, 9000])) for _ in range(rank)]
        if math.prod(shape) < 50_000:
            return shape


def random_view(chance, shape, dtype):
    """An array, and a function that takes a view of `shape` from it or from its tensor."""
    order = chance.sample(range(len(shape)), len(shape)) if chance.random() < 0.4 else list(range(len(shape)))
    cuts = [chance.choice([(0, 1)] * 6 + [(1, 1), (2, 1), (0, 2), (1, 3)]) for _ in shape]
    sizes = [start + (size - 1) * step + 1 for size, (start, step) in zip(shape, cuts, strict=True)]
    array = np.random.default_rng(chance.getrandbits(32)).integers(0, 256, [sizes[d] for d in order]).astype(dtype)
    back, slices = np.argsort(order).tolist(), tuple(slice(start, None, step) for start, step in cuts)
    return array, lambda x: (x.transpose(back) if isinstance(x, np.ndarray) else x.permute(back))[slices]


@pytest.mark.parametrize("dtype", DTYPES)
def test_copies_fills_and_flips(dtype):
    chance = random.Random(dtype)
    for _ in range(300):
        shape = random_shape(chance, chance.randint(1, 5))
        target, place = random_view(chance, shape, dtype)
        source, pick = random_view(chance, [1 if chance.random() < 0.15 else size for size in shape], dtype)
        ours = pydl.tensor(target)
        if chance.random() < 0.15:
            place(target)[...] = value = chance.choice([0, 7])
            place(ours).fill_(value)
        else:
            place(target)[...] = pick(source)
            place(ours).copy_(pick(pydl.tensor(source)))
        assert np.array_equal(ours.numpy(), target)
        axes = [d for d in range(len(shape)) if chance.random() < 0.5]
        assert np.array_equal(place(ours).flip(axes).numpy(), np.flip(place(target), axes))


@pytest.mark.parametrize("dtype", DTYPES)
def test_joins(dtype):
    chance = random.Random(dtype)
    for _ in range(60):
        shape = random_shape(chance, chance.randint(1, 4))
        parts = [random_view(chance, shape, dtype) for _ in range(chance.randint(1, 7))]
        ours, theirs = [pick(pydl.tensor(part)) for part, pick in parts], [pick(part) for part, pick in parts]
        axis = chance.randint(0, len(shape))
        assert np.array_equal(pydl.stack(ours, axis).numpy(), np.stack(theirs, axis))
        assert np.array_equal(pydl.cat(ours, axis - 1).numpy(), np.concatenate(theirs, axis - 1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_triangles_and_borders(dtype):
    chance = random.Random(dtype)
    for _ in range(60):
        shape = random_shape(chance, chance.randint(2, 4))
        array, pick = random_view(chance, shape, dtype)
        ours, theirs, diagonal = pick(pydl.tensor(array)), pick(array), chance.randint(-shape[-2], shape[-1])
        assert np.array_equal(ours.tril(diagonal).numpy(), np.tril(theirs, diagonal))
        assert np.array_equal(ours.triu(diagonal).numpy(), np.triu(theirs, diagonal))
        widths = [[chance.randint(0, min(size - 1, 3)) for _ in range(2)] for size in shape]
        amounts = [amount for pair in reversed(widths) for amount in pair]
        for mode, name in {
            "constant": "constant",
            "reflect": "reflect",
            "replicate": "edge",
            "circular": "wrap",
        }.items():
            assert np.array_equal(pydl.nn.functional.pad(ours, amounts, mode).numpy(), np.pad(theirs, widths, name))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("side", ["left", "right"])
def test_long_sequences_are_padded(batch_first, side):
    parts = [np.random.default_rng(n).random((n * 7 % 31, 70), np.float32) for n in range(40)]
    gaps = [(30 - len(part), 0)[:: 1 if side == "left" else -1] for part in parts]
    padded = [np.pad(part, (gap, (0, 0)), constant_values=-1) for part, gap in zip(parts, gaps, strict=True)]
    ours = pydl.nn.utils.rnn.pad_sequence(map(pydl.tensor, parts), batch_first, -1, side)
    assert np.array_equal(ours.numpy(), np.stack(padded, 0 if batch_first else 1))


@pytest.mark.parametrize(("width", "stride"), [(5, 1), (12, 1), (40, 1), (40, 2)])
def test_folded_windows_add_up(width, stride):
    rows, columns = (21 - 3) // stride + 1, (width - 3) // stride + 1
    windows = np.random.default_rng(0).integers(9, size=(7, 11, 3, 3, rows, columns)).astype(np.float32)
    image = np.zeros((7, 11, 21, width), np.float32)
    for i, j in np.ndindex(3, 3):
        image[..., i : i + stride * rows : stride, j : j + stride * columns : stride] += windows[:, :, i, j]
    ours = pydl.nn.functional.fold(pydl.tensor(windows).view(7, 99, -1), (21, width), 3, stride=stride)
    assert np.array_equal(ours.numpy(), image)


@pytest.mark.parametrize("wide", [0, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**32, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_numbers_of_any_size_become_floats(wide, dtype):
    values = np.arange(-50, 53)
    values[77] = wide
    np.testing.assert_array_equal(pydl.tensor(values).to(getattr(pydl, dtype)).numpy(), values.astype(dtype))
