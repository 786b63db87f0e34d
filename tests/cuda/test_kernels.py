"""The sizes at which the memory-bound kernels change their plan. The ordinary op tests cover what they compute."""

from functools import partial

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


# Square tiles, flat and tall ones, and a loop that the emulator cuts into pieces.
@pytest.mark.parametrize("shape", [(2, 70, 131), (2, 3, 1500), (2, 1500, 2), (1, 20, 300), (2, 300, 301)], ids=str)
def test_transpositions(shape):
    agree(lambda m, a: (a.mT.contiguous(), a.mT + 1, a.flip(1)), torch.randn(shape))


def test_joining_more_tensors_than_one_launch_takes():
    parts = [torch.randn(3, width) for width in [4, 8, 1, 0, 1500, 5] * 25]
    agree(lambda m, *a: (m.cat(a, 1), m.cat([a[1].T, a[0].T, a[1].long().T]), m.stack(a[::6], 2)), *parts)
    agree(lambda m, *a: m.cat(a, 1), *[(10 * part).long() for part in parts[:6]])


@pytest.mark.parametrize("width", [8, 6])
def test_rows_taken_at_aligned_and_other_offsets(width):
    ids = torch.randint(9, (40,))
    agree(lambda m, a, i: a[:, :4][i], leaf(9, width), ids)
    agree(lambda m, a, i, v: a[:, :4].index_add_(0, i, v), torch.randn(9, width), ids, torch.randn(40, 4))


def test_maps_with_wide_and_narrow_operands():
    for columns in (slice(0, 64), slice(4, 36), slice(1, 33), slice(0, 31), slice(0, 64, 2)):
        agree(lambda m, a, b, c, at=columns: (a[:, at] + b[at]).tanh() * c, leaf(41, 64), leaf(64), leaf(41, 1))


def test_a_long_map_of_odd_length():
    count = 8192 * pydl.cuda.get_device_properties(0).multi_processor_count + 3
    agree(lambda m, a, b, c: (a + b, a.exp() * c, 2 - a), torch.randn(count), torch.randn(count), torch.randn(1))


# Lanes that share a warp, fill several, and are cut into parts; with few, ragged and many neighbours.
LANES = [(300, 3, 1), (5, 100, 1), (3, 2000, 1), (1, 70_001, 1), (2, 5000, 3), (1, 900, 45), (7, 2, 70)]
# The same in packs of four.
LANES += [(300, 4, 1), (1, 100_000, 1), (1, 9000, 8), (2, 300, 44), (9, 3, 72)]


@pytest.mark.parametrize("shape", LANES, ids=str)
def test_reductions_and_scans(shape):
    x = torch.randn(shape)
    agree(lambda m, a: (a.sum(1), a.amin(1), a.norm(dim=1), a.cumsum(1)), x)
    agree(lambda m, a: (a.sum(1), *a.max(1), a.argmin(1), a.cumsum(1)), (x * 2).long())
    agree(lambda m, a: (*a.min(1), (a > 0).sum(1)), x.round())
    agree(lambda m, a: (a.prod(1), a.cumprod(1)), 1 + x / 1000)


def test_nonzero_of_a_long_mask():
    agree(lambda m, a: a.nonzero(), torch.rand(30_011) < 0.3)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.int64, torch.float32])
def test_many_additions_to_few_elements(dtype):
    index, values = torch.randint(7, (3000,)), torch.randint(3, (3000,)).to(dtype)
    agree(lambda m, a, i, v: a.index_put_((i,), v, accumulate=True), torch.zeros(9, dtype=dtype), index, values)


@pytest.mark.parametrize(("rows", "length"), [(70, 5), (3, 700), (2, 2048), (2, 2049), (1, 11_000), (1, 8194)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_sorting_is_stable_across_tiles(rows, length, dtype):
    x = torch.randint(-40, 40, (rows, length)).to(dtype)
    agree(lambda m, a: tuple(a.sort(dim=1, descending=rows == 2, stable=True)), x)
    for k in (3, min(length, 64), length // 4 + 1):
        values, indices = x.sort(dim=1, descending=True, stable=True)
        assert_close(tuple(to_pydl(x, "cuda").topk(k)), (values[:, :k], indices[:, :k]))


def test_top_k_where_few_threads_hold_all_the_best():
    x = torch.randn(2, 8192)
    x.view(2, 32, 256)[..., :64] += 100
    for k in (8, 64):
        agree(lambda m, a, k=k: (*a.topk(k), *(-a).topk(k, largest=False)), x)


# A row in one thread, part of a warp, a warp, several warps, and past the registers; in wide and narrow packs.
@pytest.mark.parametrize(
    ("rows", "columns"), [(130, 3), (37, 12), (5, 501), (3, 1000), (2, 8200), (2, 9001), (2, 25_000), (2, 25_001)]
)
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


@pytest.mark.parametrize("columns", [20, 256, 700, 2052])
def test_layer_norm_gradients_summed_over_many_rows(columns):
    rows = 20_000 * pydl.cuda.get_device_properties(0).multi_processor_count // columns
    x = leaf(rows, columns)
    agree(
        lambda m, a, w, b: m.nn.functional.layer_norm(a, (columns,), w, b), x, leaf(columns), leaf(columns), atol=1e-3
    )


def test_cross_entropy_of_logits_whose_gradient_is_made_in_forward():
    x, target = leaf(512, 8192), torch.randint(8192, (512,))
    target[::7] = -100
    expected = torch.autograd.grad(torch.nn.functional.cross_entropy(x.double(), target), x)[0]
    ours, target = to_pydl(x, "cuda"), to_pydl(target, "cuda")
    loss = pydl.nn.functional.cross_entropy(ours, target)
    assert_close(pydl.autograd.grad(loss, ours, retain_graph=True)[0], expected, atol=1e-10, rtol=1e-5)
    assert_close(pydl.autograd.grad(loss, ours)[0], expected, atol=1e-10, rtol=1e-5)

    before = pydl.cuda.memory_allocated()
    first, second = (pydl.nn.functional.cross_entropy(ours, target) for _ in range(2))
    assert 4 * x.numel() <= pydl.cuda.memory_allocated() - before < 5 * x.numel()
    assert_close(pydl.autograd.grad(-3 * first, ours)[0], -3 * expected, atol=1e-10, rtol=1e-5)
    assert second.item() == first.item()


@pytest.mark.parametrize("memory_format", ["contiguous_format", "channels_last"])
@pytest.mark.parametrize("channels", [3, 8])
@pytest.mark.parametrize(("side", "padding", "ceil_mode"), [(2, 0, False), (2, 1, True), (3, 0, True), (3, 1, False)])
def test_pooling_with_small_windows(memory_format, channels, side, padding, ceil_mode):
    x = torch.randn(2, channels, 21, 10).round()  # so that there are ties
    x[0, 0, :3], x[1, 1, 4:6, 2] = -torch.inf, torch.nan

    def pool(m, a, name):
        a = a.contiguous(memory_format=getattr(m, memory_format))
        return getattr(m.nn.functional, name)(a, side, 2, padding, ceil_mode=ceil_mode)

    agree(partial(pool, name="max_pool2d"), x.requires_grad_())
    agree(partial(pool, name="avg_pool2d"), leaf(2, channels, 21, 10))
    agree(lambda m, a: m.nn.functional.avg_pool2d(a, side, 2, padding, ceil_mode, False), leaf(2, channels, 21, 10))


@pytest.mark.parametrize("memory_format", ["contiguous_format", "channels_last"])
@pytest.mark.parametrize(("channels", "side"), [(1, 42), (3, 17), (8, 17), (36, 16)])
def test_batch_norm_of_a_large_mean_over_many_rows(channels, side, memory_format):
    def normalise(m, x, weight, bias, mean, variance):
        x = x.contiguous(memory_format=getattr(m, memory_format))
        return m.nn.functional.batch_norm(x, mean, variance, weight, bias, training=True), mean, variance

    x = (torch.randn(6, channels, side, side) + 100).requires_grad_()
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


@pytest.mark.parametrize("limit", [1.0, 1e6])
def test_clipping_more_gradients_than_one_launch_takes(limit):
    def clip(m, gradient):
        parts = gradient.split([1, 20_000, 3, 0, 4097, *[5] * 200])
        parameters = [m.zeros_like(part).requires_grad_() for part in parts]
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.grad = part
        return m.nn.utils.clip_grad_norm_(parameters, limit), gradient

    agree(clip, torch.randn(25_101), atol=1e-8)


def test_shared_reductions_repeat_exactly_in_graphs_and_on_other_streams():
    x = pydl.randn(20_000, 8, device="cuda")
    expected = x.sum(0).tolist()
    graph = pydl.cuda.CUDAGraph()
    with pydl.cuda.graph(graph):
        replayed = x.sum(0)
    for stream in (pydl.cuda.Stream(), pydl.cuda.Stream()):
        with pydl.cuda.stream(stream):
            beside = x.sum(0)
        graph.replay()
        pydl.cuda.synchronize()
        assert replayed.tolist() == beside.tolist() == expected
        replayed.zero_()
