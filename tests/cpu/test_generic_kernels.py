"""Copies, indexing, sorting and integer kernels, at sizes that reach their blocked and threaded paths."""

import itertools
import math

import numpy as np
import pytest
import torch

import pydl
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.usefixtures("threads")

DTYPES = ["bool", "uint8", "int32", "int64", "float32", "float64"]


def check(function, *inputs):
    assert_close(function(pydl, *map(to_pydl, inputs)), function(torch, *inputs), rtol=0, atol=0)


def numbers(shape, dtype, high=200):
    return torch.randint(2 if dtype == "bool" else high, shape).to(getattr(torch, dtype))


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["uint8", "int32", "float64"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 6, 16, 67])
def test_layout_change(channels, dtype):
    check(lambda _, x: x.permute(0, 2, 3, 1).contiguous(), numbers((3, channels, 41, 39), dtype, 2**31))
    check(lambda _, x: x.permute(0, 3, 1, 2).contiguous(), numbers((3, 41, 39, channels), dtype, 2**31))


@pytest.mark.kernels
def test_transposition_larger_than_the_caches():
    check(lambda _, x: x.t().contiguous(), torch.arange(1201 * 1803.0).view(1201, 1803))


@pytest.mark.kernels
@pytest.mark.parametrize("order", list(itertools.permutations(range(4))), ids=str)
def test_copy_between_views_touches_nothing_else(order):
    def copy(_, target, source):
        target[1:, :, 2:-1, :-2] = source.permute(order)
        return target

    sizes = (4, 3, 37, 70)
    check(copy, torch.zeros(5, 3, 40, 72), torch.randn([sizes[order.index(axis)] for axis in range(4)]))


@pytest.mark.kernels
@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(DTYPES, 2)))
def test_cast(source, target):
    def casts(library, x):
        return [view.to(getattr(library, target)) for view in (x, x[:, :3], x[::2, ::2], x.t())]

    check(casts, numbers((31, 2101), source))


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("shape", [(5000, 3), (300, 70), (9, 2500)], ids=str)
def test_staged_operands(shape, dtype):
    def results(library, x, row, column):
        chosen = library.where(x <= row, column, x)
        return [x < 100, x != column, chosen, x * row + column, x.masked_fill(row > 50, 7), x % (column + 1)]

    check(results, numbers(shape, dtype), numbers(shape[1:], dtype), numbers((shape[0], 1), dtype))


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(7, 300), (131, 67), (900, 9)], ids=str)
def test_operands_in_opposite_layouts(shape, dtype):
    def results(library, x, y):
        return [x < y.t(), x * y.t(), library.where(x != 0, y.t(), x), x.tril(2), y.t().triu(-3), y.t().tril(-1)]

    check(results, numbers(shape, dtype), numbers(shape[::-1], dtype))


@pytest.mark.kernels
def test_every_op_on_bools():
    def results(library, a, b):
        return [a & b, a | b, a ^ b, ~a, a + b, a * b, library.maximum(a, b), library.minimum(a, b), a & True]

    check(results, numbers((5003,), "bool"), numbers((5003,), "bool"))


@pytest.mark.parametrize("count", [3, 64, 150])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_joins_of_many_parts(count, dim):
    def results(library, *parts):
        mixed = [part.t().contiguous().t().long() if i % 3 else part for i, part in enumerate(parts)]
        return [library.stack(parts, dim), library.stack(mixed, dim), library.cat(parts, dim % 2)]

    check(results, *(numbers((31, 47), "float32") for _ in range(count)))


def test_faults_are_raised_from_any_thread():
    divisors = pydl.ones(50_000, dtype=pydl.int64)
    divisors[-1] = 0
    with pytest.raises(ValueError, match="division by zero"):
        divisors // divisors
    divisors[20_000], divisors[30_000:] = 77, 88
    with pytest.raises(IndexError, match="index 77"):
        pydl.zeros(5)[divisors]
    target = pydl.zeros(5)
    with pytest.raises(IndexError, match="index 77"):
        target[divisors] = 1
    assert not target.any()


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
@pytest.mark.parametrize("width", [1, 5, 301, 1600])
def test_take_and_put(width, dtype):
    def results(_, table, rows, values, columns):
        taken = [table[rows], table.t()[:, rows], table.gather(1, columns)]
        return [*taken, table.index_add(0, rows, values), table.scatter_add(1, columns, table)]

    table, values = numbers((500, width), dtype), numbers((2001, width), dtype)
    check(results, table, torch.randint(500, (2001,)), values, torch.randint(width, (500, width)))


@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize("width", [3, 40, 1700])
def test_colliding_writes_apply_in_order(dim, width):
    values = torch.randn(12, 9000 // width + 4, width)
    slices, points = torch.randint(3, (values.size(dim),)), torch.randint(3, values.shape)
    last, sums, point_sums = (np.zeros(values.shape, np.float32) for _ in range(3))
    before = (slice(None),) * dim
    for i, place in enumerate(slices.tolist()):
        last[(*before, place)] = values.select(dim, i).numpy()
    np.add.at(sums, (*before, slices.numpy()), values.numpy())
    places = list(np.indices(values.shape))
    places[dim] = points.numpy()
    np.add.at(point_sums, tuple(places), values.numpy())
    zeros, source = pydl.zeros(values.shape), to_pydl(values)
    np.testing.assert_array_equal(zeros.index_copy(dim, to_pydl(slices), source).numpy(), last)
    np.testing.assert_array_equal(zeros.index_add(dim, to_pydl(slices), source).numpy(), sums)
    np.testing.assert_array_equal(zeros.scatter_add(dim, to_pydl(points), source).numpy(), point_sums)


@pytest.mark.parametrize("shape", [(20_003,), (3, 1, 701, 11)], ids=str)
@pytest.mark.parametrize("share", [0.001, 0.5, 1.0])
def test_nonzero(share, shape):
    check(lambda _, mask, x: [mask.nonzero(), x[mask]], torch.rand(shape) < share, torch.randn(shape))


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("shape", [(1, 30_011, 1), (3000, 10, 1), (2, 50, 601)], ids=str)
def test_reductions_and_scans(shape, dtype):
    check(
        lambda _, x: [x.sum(1), x.amin(1), *x.max(1), *x.min(1), x.cumsum(1), *x.cummax(1), *x.cummin(1)],
        numbers(shape, dtype),
    )


@pytest.mark.parametrize("dim", [0, 1])
def test_the_first_nan_is_the_largest_and_the_smallest(dim):
    x = torch.randn(300, 300)
    x[torch.rand(300, 300) < 0.004] = math.nan
    check(lambda _, x: [x.argmax(dim), x.argmin(dim)], x)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "float64"])
@pytest.mark.parametrize("shape", [(700, 10), (50, 49), (4, 5003)], ids=str)
@pytest.mark.parametrize("descending", [False, True])
def test_sort_and_topk_are_stable(shape, dtype, descending):
    x = (torch.randn(shape) * 3).round(decimals=1).mul(1e9 if dtype == "int64" else 1).to(getattr(torch, dtype))
    if x.is_floating_point():
        x[:, 3], x[:, 7] = math.nan, -math.inf
    x[0] = x[0].sort(descending=not descending).values  # the worst order for a selection
    values, indices = x.sort(dim=1, descending=descending, stable=True)
    assert_close(tuple(to_pydl(x).sort(dim=1, descending=descending)), (values, indices), rtol=0, atol=0)
    for k in (1, 2, shape[1] // 40 + 1, shape[1] // 2):
        first = to_pydl(x).topk(k, dim=1, largest=descending)
        assert_close(tuple(first), (values[:, :k], indices[:, :k]), rtol=0, atol=0)


@pytest.mark.kernels
@pytest.mark.parametrize("spread", [1, 2, 257, 2**32, 2**32 + 1, 2**62])
@pytest.mark.parametrize("length", [40, 3000])
def test_sort_of_integers_in_any_range(spread, length):
    x = torch.randint(spread, (2, length)) - spread // 3
    x[0, :2] = torch.tensor([spread - 1, 0]) - spread // 3
    check(lambda _, x: [*x.sort(stable=True), *x.sort(descending=True, stable=True)], x)


@pytest.mark.parametrize("right", [False, True])
def test_searchsorted(right):
    rows, values = numbers((3, 999), "float32").sort().values, numbers((3, 2000), "float32", 220) - 10
    check(lambda library, rows, values: library.searchsorted(rows, values, right=right), rows, values)
