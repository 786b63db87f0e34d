"""Indexing and the losses with labels, at sizes that reach their strips, pieces and threads."""

import pytest
import torch

import pydl
from tests.nn.parity import Draw
from tests.oracle import assert_close, to_pydl

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("threads")]


def test_the_first_bad_index_is_named_on_any_thread():
    x, index = pydl.zeros(300, 300), pydl.randint(300, (300, 300))
    index[170, 299], index[171, 0], index[299, 5] = 400, 500, 600
    for call in (x.gather, lambda *at: x.scatter(*at, 1), lambda *at: x.scatter_(*at, 1)):
        for dim in (0, 1):
            with pytest.raises(IndexError, match="index 400 "):
                call(dim, index)
    assert not x.any()


@pytest.mark.parametrize(
    ("shape", "dim"), [((1100, 201), 0), ((3, 1030, 130), 1), ((3001, 3, 2), 1), ((2, 3, 5, 7, 300), 3)]
)
def test_strips_and_outer_axes(shape, dim):
    x, values = torch.randint(99, shape).float(), torch.randint(99, shape).float()
    index = torch.randint(shape[dim], shape)
    a, i, v = map(to_pydl, (x, index, values))
    assert_close(a.gather(dim, i), x.gather(dim, index), rtol=0, atol=0)
    assert_close(a.scatter_add(dim, i, v), x.scatter_add(dim, index, values), rtol=0, atol=0)
    assert_close(a.scatter_reduce_(dim, i, v, "amin"), x.scatter_reduce(dim, index, values, "amin"), rtol=0, atol=0)


def test_rows_of_every_short_width():
    rows = torch.randint(-7, 7, (20,))
    for width in range(1, 270):
        x = torch.randint(256, (7, width), dtype=torch.uint8)
        assert_close(to_pydl(x)[to_pydl(rows)], x[rows])


@pytest.mark.parametrize("width", range(1, 10))
def test_short_rows_of_indices(width):
    x, index, values = torch.randn(50, 5), torch.randint(5, (50, width)), torch.randn(50, width)
    a, i = to_pydl(x), to_pydl(index)
    assert_close([a.gather(1, i), a.take_along_dim(i - 5, 1)], [x.gather(1, index)] * 2, rtol=0, atol=0)
    assert_close(a.scatter_add(1, i, to_pydl(values)), x.scatter_add(1, index, values))
    i[-1, -1] = 5
    with pytest.raises(IndexError, match="index 5 "):
        a.gather(1, i)


@pytest.mark.parametrize("rows", [3, 4, 7, 1001])
@pytest.mark.parametrize("count", [3, 4, 6, 41])
def test_columns(rows, count):
    x, index, values = torch.randn(rows, 9), torch.randint(9, (count,)), torch.randn(rows, count)
    a, i = to_pydl(x), to_pydl(index)
    assert_close([a.index_select(1, i), a[:, i - 9]], [x[:, index]] * 2, rtol=0, atol=0)
    assert_close(a.index_add(1, i, to_pydl(values)), x.index_add(1, index, values))
    i[-1] = 9
    with pytest.raises(IndexError, match="index 9 "):
        a.index_select(1, i)


@pytest.mark.parametrize("shape", [(7,), (1025,), (49, 49), (3, 1, 107, 7), (5000, 1)], ids=str)
def test_nonzero_unravels(shape):
    mask = torch.rand(shape) < 0.7
    assert_close(to_pydl(mask).argwhere(), mask.nonzero())


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_losses(reduction):
    draw = Draw(0, "cpu")
    draw.function("nll_loss", draw.normal(7, 3, 41, 39), draw.labels(3, 7, 41, 39), ignore_index=1, reduction=reduction)
    draw.function("multi_margin_loss", draw.normal(301, 70), draw.labels(70, 301), 2, reduction=reduction)
    draw.function("cross_entropy", draw.normal(301, 270), draw.between(0, 1, 301, 270), reduction=reduction)
    lengths = [draw.ints(9, low, high) for low, high in ((30, 50), (0, 12))]
    draw.check(
        lambda F, x, targets: F.ctc_loss(x.log_softmax(2), targets, *lengths, reduction=reduction),
        *(draw.normal(50, 9, 5), draw.labels(4, 9, 12) + 1),
    )
