"""The sizes at which the memory-bound kernels change their plan. The ordinary op tests cover what they compute."""

import pytest
import torch

import pydl
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.gpu


def agree(function, *inputs, rtol=1e-5, atol=1e-5):
    """Compares `function(library, *inputs)` and its gradients with PyTorch's in float64."""
    ours = [to_pydl(x, "cuda") for x in inputs]
    theirs = [x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x for x in inputs]
    results, expected = function(pydl, *ours), function(torch, *theirs)
    results, expected = (list(r) if isinstance(r, tuple) else [r] for r in (results, expected))
    if expected[0].requires_grad:
        seed = torch.randn(expected[0].shape)
        results[0].backward(to_pydl(seed, "cuda"))
        expected[0].backward(seed.double())
        results += [x.grad for x in ours if x.requires_grad]
        expected += [x.grad for x in theirs if x.requires_grad]
    assert_close(results, [x.float() if x.is_floating_point() else x for x in expected], rtol=rtol, atol=atol)


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.int64])
def test_copies_of_every_alignment_and_order(dtype):
    x = torch.randint(200, (3, 37, 48)).to(dtype)
    for view in (
        lambda a: a,
        lambda a: a[..., 16:],
        lambda a: a[..., 1:33],
        lambda a: a.mT,
        lambda a: a.permute(2, 0, 1),
    ):
        agree(lambda m, a, view=view: view(a).clone(memory_format=m.contiguous_format), x)
        agree(lambda m, a, view=view: (view(a).fill_(7), a), x.clone())


def test_maps_with_wide_and_narrow_operands():
    for columns in (slice(0, 64), slice(4, 36), slice(1, 33), slice(0, 31), slice(0, 64, 2)):
        agree(lambda m, a, b, c, at=columns: (a[:, at] + b[at]).tanh() * c, leaf(41, 64), leaf(64), leaf(41, 1))


# Lanes that share a warp, fill several, and are cut into parts; with few, ragged and many neighbours.
LANES = [(300, 3, 1), (5, 100, 1), (3, 2000, 1), (1, 70_001, 1), (2, 5000, 3), (1, 900, 45), (7, 2, 70)]


@pytest.mark.parametrize("shape", LANES, ids=str)
def test_reductions_and_scans(shape):
    x = torch.randn(shape)
    agree(lambda m, a: (a.sum(1), a.amin(1), a.norm(dim=1), a.cumsum(1)), x)
    agree(lambda m, a: (a.sum(1), *a.max(1), a.argmin(1), a.cumsum(1)), (x * 2).long())
    agree(lambda m, a: (a.prod(1), a.cumprod(1)), 1 + x / 1000)


def test_nonzero_of_a_long_mask():
    agree(lambda m, a: a.nonzero(), torch.rand(30_011) < 0.3)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.int64, torch.float32])
def test_many_additions_to_few_elements(dtype):
    index, values = torch.randint(7, (3000,)), torch.randint(3, (3000,)).to(dtype)
    agree(lambda m, a, i, v: a.index_put_((i,), v, accumulate=True), torch.zeros(9, dtype=dtype), index, values)


@pytest.mark.parametrize(("rows", "length"), [(70, 5), (3, 700), (2, 2048), (2, 2049), (1, 11_000)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_sorting_is_stable_across_tiles(rows, length, dtype):
    x = torch.randint(-40, 40, (rows, length)).to(dtype)
    agree(lambda m, a: tuple(a.sort(dim=1, descending=rows == 2, stable=True)), x)
    for k in (3, length // 4 + 1):
        values, indices = x.sort(dim=1, descending=True, stable=True)
        assert_close(tuple(to_pydl(x, "cuda").topk(k)), (values[:, :k], indices[:, :k]))


# A row in one thread, part of a warp, a warp, several warps, and past the registers; in wide and narrow packs.
@pytest.mark.parametrize(("rows", "columns"), [(130, 3), (37, 12), (5, 501), (3, 1000), (2, 8200), (2, 9001)])
def test_rows_of_every_length(rows, columns):
    x, target, weight = leaf(rows, columns), torch.randint(columns, (rows,)), torch.rand(columns)
    target[1] = -100
    agree(lambda m, a: a.softmax(1), x, atol=1e-7)
    agree(lambda m, a: a.log_softmax(1), x, atol=1e-4)
    agree(lambda m, a, t: m.nn.functional.cross_entropy(a, t), x, target, atol=1e-8)
    agree(lambda m, a, t, w: m.nn.functional.cross_entropy(a, t, w, label_smoothing=0.2), x, target, weight, atol=1e-8)
    agree(
        lambda m, a, w, b: m.nn.functional.layer_norm(a, (columns,), w, b), x, leaf(columns), leaf(columns), atol=1e-4
    )


@pytest.mark.parametrize("channels", [3, 8, 36])
def test_batch_norm_of_a_large_mean_over_many_rows(channels):
    def normalise(m, x, weight, bias, mean, variance):
        return m.nn.functional.batch_norm(x, mean, variance, weight, bias, training=True), mean, variance

    x = (torch.randn(6, channels, 17, 17) + 100).requires_grad_()
    # The mean is kept in float32, which is 4e-6 off at 100, and the weight's gradient sums that over the rows.
    agree(
        normalise, x, leaf(channels), leaf(channels), torch.zeros(channels), torch.ones(channels), rtol=1e-4, atol=1e-3
    )


def test_an_optimiser_step_over_more_parameters_than_one_launch_takes():
    def train(m, flat, gradient):
        sizes = [1, 2048, 3, 1025, 4000, *[5] * 100]
        parameters = [part.requires_grad_() for part in flat.split(sizes)]
        optimizer = m.optim.Adam(parameters, lr=0.1, amsgrad=True, weight_decay=0.1)
        for scale in (1, -0.3):
            for parameter, part in zip(parameters, (gradient * scale).split(sizes), strict=True):
                parameter.grad = part
            optimizer.step()
        return flat.detach()

    agree(train, torch.randn(7577), torch.randn(7577))
