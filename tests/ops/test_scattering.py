"""Scattering with reductions, writes by slice and by mask, lookups, and what a bad index leaves behind."""

import math

import pytest
import torch

import pydl
from tests.nn.parity import Draw, seeds
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce")

REDUCTIONS = ["sum", "prod", "mean", "amax", "amin"]


def write(x, name, in_place, *arguments, **options):
    return getattr(x * 1, name + "_")(*arguments, **options) if in_place else getattr(x, name)(*arguments, **options)


@pytest.mark.kernels
@seeds(8)
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_scatter_reduce(reduce, seed, device):
    draw = Draw(seed, device)
    shape = draw.ints(draw.randint(1, 3), 1, 12)
    dim = draw.randrange(len(shape))
    used = [draw.randint(1, 9) if d == dim else draw.choice([n, draw.randint(1, n)]) for d, n in enumerate(shape)]
    # An expanded index, as graph networks use, moves whole rows.
    index = draw.labels(shape[dim], *(n if d == dim or seed % 2 else 1 for d, n in enumerate(used)))
    in_place, own = draw.flip(), seed % 4 < 2

    def call(_, x, index, src):
        return write(x, "scatter_reduce", in_place, dim, index.expand(used), src, reduce, include_self=own)

    draw.check(call, draw.normal(*shape), index, draw.normal(*used))


@pytest.mark.kernels
@seeds(4)
@pytest.mark.parametrize("reduce", REDUCTIONS[1:])
def test_index_reduce(reduce, seed, device):
    draw = Draw(seed, device)
    shape, dim, in_place = [5, 3, 37], seed % 3, draw.flip()
    x, index = draw.normal(*shape), draw.labels(shape[dim], 7)
    shape[dim] = 7

    def call(_, x, index, source):
        return write(x, "index_reduce", in_place, dim, index, source, reduce, include_self=seed % 2 == 0)

    draw.check(call, x, index, draw.normal(*shape))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64])
@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("own", [False, True])
def test_reductions_of_integers(reduce, own, dtype, device):
    low = 0 if dtype == torch.uint8 else -4
    x, src, index = torch.randint(low, 5, (6, 9)), torch.randint(low, 5, (5, 9)), torch.randint(5, (5, 9))
    x, src = x.to(dtype), src.to(dtype)
    ours = to_pydl(x, device)
    arguments = 0, to_pydl(index, device), to_pydl(src, device), reduce
    expected = x.scatter_reduce(0, index, src, reduce, include_self=own)
    assert_close(ours.scatter_reduce(*arguments, include_self=own), expected)
    assert ours.scatter_reduce_(*arguments, include_self=own) is ours
    assert_close(ours, expected)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("own", [False, True])
def test_reductions_of_nan_and_infinities(reduce, own, device):
    nan, inf = math.nan, math.inf
    x, src = torch.tensor([nan, 1, -inf, 2, nan, 0]), torch.tensor([3, nan, 5, -inf, -inf, inf, 4, inf])
    index = torch.tensor([0, 1, 1, 2, 2, 3, 3, 5])
    result = to_pydl(x, device).scatter_reduce(0, *(to_pydl(t, device) for t in (index, src)), reduce, include_self=own)
    assert_close(result, x.scatter_reduce(0, index, src, reduce, include_self=own))


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_reductions_of_nothing_and_of_a_scalar(reduce, device):
    draw = Draw(0, device)
    for shape, used in (((3, 2), (0, 2)), ((3, 0), (2, 0)), ((), ())):
        draw.check(
            lambda _, x, index, src: x.scatter_reduce(0, index, src, reduce),
            *(draw.normal(*shape), draw.labels(1, *used), draw.normal(*used)),
        )


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("own", [False, True])
def test_second_derivatives_of_reductions(reduce, own):
    index = pydl.tensor([0, 0, 1, 1, 1, 2, 2, 2, 2, 3])
    x, src = pydl.randn(5, dtype=pydl.float64), pydl.randn(10, dtype=pydl.float64)
    if reduce == "prod":  # places with one, two and three zeros
        src[[0, 2, 3, 5, 6, 7]], x[3] = 0, 0

    def call(x, src):
        return tuple(write(x, "scatter_reduce", way, 0, index, src, reduce, include_self=own) for way in (False, True))

    inputs = [x.requires_grad_(), src.requires_grad_()]
    assert pydl.autograd.gradcheck(call, inputs)
    assert pydl.autograd.gradgradcheck(call, inputs)


def test_a_value_that_is_left_out_does_not_tie(device):
    x, src = (pydl.ones(2, device=device, requires_grad=True) for _ in range(2))
    x.scatter_reduce(0, pydl.tensor([0, 0], device=device), src, "amax", include_self=False).sum().backward()
    assert (x.grad.tolist(), src.grad.tolist()) == ([0, 1], [0.5, 0.5])


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("x.scatter_(0, x, x * 10)", [0, 10, 20]),
        ("x[x] = x", [0, 1, 2]),
        ("x.scatter_reduce_(0, x, x, 'amax', include_self=False)", [0, 1, 2]),
        ("x.index_reduce_(0, x, x, 'mean')", [0, 1, 1]),
    ],
)
def test_a_tensor_indexes_itself(statement, expected, device):
    x = pydl.tensor([1, 2, 0], device=device)
    exec(statement, {"x": x})
    assert x.tolist() == expected


@pytest.mark.parametrize("bad", [9, -6])
@pytest.mark.parametrize(
    "statement",
    [
        "x[i] = 0",
        "x[i, i * 0] = 0",
        "x[i * 0, :, i] = 0",
        "x.index_put_((i,), rows, accumulate=True)",
        "x.index_add_(0, i, rows)",
        "x.index_copy_(0, i, rows)",
        "x.index_fill_(2, i, 0)",
        "x.scatter_(0, points, rows)",
        "x.scatter_add_(0, points.contiguous(), rows)",
        "x.index_reduce_(0, i, rows, 'mean', include_self=False)",
        "x.scatter_reduce_(0, points, rows, 'amax', include_self=False)",
        "x.scatter(0, points, rows)",
        "x.index_reduce(0, i, rows, 'prod')",
        "x.take_along_dim(points, 0)",
    ],
)
def test_a_bad_index_changes_nothing(statement, bad, device):
    x, i = pydl.ones(5, 4, 5, device=device), pydl.tensor([1, 0, bad, 3], device=device)
    names = {
        "x": x,
        "i": i,
        "rows": pydl.full((4, 4, 5), 7.0, device=device),
        "points": i.view(4, 1, 1).expand(4, 4, 5),
    }
    with pytest.raises(IndexError, match=f"index {bad} is out of range for size 5"):
        exec(statement, names)
        x.tolist()
    assert (x == 1).all()


def test_a_refused_write_spoils_no_saved_value():
    weight, x = pydl.ones(2, requires_grad=True), pydl.tensor([3.0, 4.0])
    loss = (weight * x).sum()
    with pytest.raises(IndexError):
        x[[0, 2]] = 0
    loss.backward()
    assert weight.grad.tolist() == [3, 4]


@seeds(12)
def test_select_and_slice_scatter(seed, device):
    draw = Draw(seed, device)
    shape = draw.ints(draw.choice([1, 2, 4, 4]), 1, 9)
    x, dim = draw.normal(*shape), draw.randrange(-len(shape), len(shape))
    at = draw.randrange(-shape[dim], shape[dim])
    draw.check(lambda _, x, src: x.select_scatter(src, dim, at), x, draw.normal(*x.select(dim, at).shape))
    bounds = draw.maybe(draw.randint(-9, 3)), draw.maybe(draw.randint(-2, 12)), draw.choice([1, 1, 2, 3])
    part = x.movedim(dim, 0)[slice(*bounds)].movedim(0, dim)
    draw.check(lambda _, x, src: x.slice_scatter(src, dim, *bounds), x, draw.normal(*part.shape))


@seeds(8)
def test_masks_that_broadcast(seed, device):
    draw = Draw(seed, device)
    x, source, in_place = draw.normal(3, 4, 2, 5), draw.normal(11, 13), draw.flip()
    mask = draw.labels(2, *(draw.choice([n, 1]) for n in x.shape[seed % 4 :])) > 0
    draw.check(lambda _, x, mask, source: write(x, "masked_scatter", in_place, mask, source), x, mask, source)
    draw.check(lambda _, x, mask: x[:, :1].masked_select(mask), x, mask)


def test_taking_a_few_from_a_large_strided_tensor(device):
    draw, count = Draw(0, device), 21 * 19 * 17
    index = torch.tensor([[0, -1, count - 1], [-count, 4000, -777]])
    draw.check(lambda _, x, index: x.permute(2, 0, 1).take(index), draw.normal(21, 19, 17), index)
    with pytest.raises(IndexError, match=f"index 9999 is out of range for size {count}"):
        pydl.zeros(21, 19, 17, device=device).permute(2, 0, 1).take(pydl.tensor([9999], device=device)).tolist()


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    ("shape", "count"), [((), 3), ((0, 2), 9), ((4,), 0), ((2, 3), 90), ((50, 40), 2), ((9, 50), 70)]
)
@pytest.mark.parametrize("floating", [False, True])
def test_isin(shape, count, floating, invert, device):
    x, candidates = torch.randint(-40, 40, shape), torch.randint(-30, 30, (count, 1))
    if floating:
        x, candidates = (t.float().masked_fill(t == 1, math.nan).masked_fill(t == 2, math.inf) for t in (x, candidates))
    a, b = to_pydl(x, device), to_pydl(candidates, device)
    assert_close(pydl.isin(a, b, invert=invert), torch.isin(x, candidates, invert=invert))
    assert_close(pydl.isin(3, b, invert=invert), torch.isin(3, candidates, invert=invert))


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("x.scatter_reduce(0, i[None], x, 'median')", ValueError, "amin, got 'median'"),
        ("x.scatter_reduce(0, i[None], x.long(), 'amax')", TypeError, "int64"),
        ("x.index_reduce(0, i[None], x, 'amax')", ValueError, "1-D"),
        ("x.index_reduce(1, i, x, 'amax')", ValueError, r"\(2, 2\)"),
        ("x.select_scatter(i, 0, 0)", ValueError, r"\(2,\).*\(3,\)"),
        ("x.select_scatter(x[0], 0, 2)", IndexError, "2"),
        ("x.slice_scatter(x, 0, 1)", ValueError, r"\(2, 3\).*\(1, 3\)"),
        ("x.slice_scatter(x, step=0)", ValueError, "step"),
        ("x.masked_scatter(x > 0, x[0])", ValueError, "6 elements.* 3"),
        ("x[0].masked_scatter_(x > 0, x)", ValueError, r"\(2, 3\) does not fit"),
        ("x.masked_select(x)", TypeError, "bool"),
        ("x.take(x)", IndexError, "float32"),
        ("x.take_along_dim(i, 0)", ValueError, "rank"),
        ("x[:0].take(i)", IndexError, "no index fits"),
        ("pydl.bucketize(x, x)", ValueError, "1-D"),
    ],
)
def test_errors(expression, error, message):
    with pytest.raises(error, match=message):
        eval(expression, {"pydl": pydl, "x": pydl.ones(2, 3), "i": pydl.tensor([0, 1])})


@pytest.mark.parametrize("reduce", ["amax", "amin"])
def test_extremes_may_be_gathered_in_several_steps(reduce, device):
    def call(m, x, index, first, second):
        x = x * 1
        for src in (first, second):
            x = (x.clone() if m is torch else x).scatter_reduce_(0, index, src, reduce)
        return x

    inputs = [torch.randn(5).requires_grad_() for _ in range(3)]
    ours = [to_pydl(x, device) for x in inputs]
    index = torch.tensor([0, 3, 0, 1, 3])
    call(torch, inputs[0], index, *inputs[1:]).sum().backward()
    call(pydl, ours[0], to_pydl(index, device), *ours[1:]).sum().backward()
    assert_close([x.grad for x in ours], [x.grad for x in inputs])


def test_numbers_in_the_place_of_tensors(device):
    x = pydl.tensor([[1.0, 2], [3, 4]], device=device)
    assert pydl.bucketize(1.5, x[0]).item() == 1
    assert x.select_scatter(9, 1, 0).tolist() == [[9, 2], [9, 4]]
