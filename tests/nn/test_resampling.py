"""Resizing and grid sampling, at sizes that reach each path of their kernels."""

import math

import pytest
import torch

import pydl
from pydl.nn import functional as F
from tests.nn.parity import seeds
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.kernels

PADDINGS = ["zeros", "border", "reflection"]


def two_derivatives(m, function, *inputs):
    inputs = [x.requires_grad_() for x in inputs]
    output = function(m.nn.functional, *inputs)
    first = m.autograd.grad((output**3).sum(), inputs, create_graph=True)
    return output, first, m.autograd.grad(sum(each.square().sum() for each in first), inputs)


@seeds(8)
@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "nearest", "nearest-exact"])
def test_resize_images(draw, mode):
    x = draw.normal(draw.randint(0, 2), draw.channels(), draw.randint(1, 6), draw.randint(1, draw.choice([5, 50])))
    options = {"size": (draw.randint(1, 9), draw.randint(1, draw.choice([5, 50])))}
    if "nearest" in mode:
        # Positions that are whole numbers by chance would depend on the rounding.
        options = {"scale_factor": draw.choice([(1, 2), (4, 1.28), (2, 8)])}
    else:
        options |= {"align_corners": draw.flip(), "antialias": draw.flip()}
    draw.function("interpolate", x, mode=mode, **options)


@pytest.mark.parametrize(("old", "new"), [(1, 70), (3, 200), (200, 3), (64, 16), (33, 33)])
def test_resize_by_large_factors(old, new, device):
    for mode, axes in (("linear", 1), ("trilinear", 3), ("nearest", 3)):
        x = torch.randn(2, 1, *(2, 3, old)[-axes:])
        size = (4, 2, new)[-axes:]
        ours, theirs = to_pydl(x, device).requires_grad_(), x.requires_grad_()
        results = F.interpolate(ours, size, mode=mode), torch.nn.functional.interpolate(theirs, size, mode=mode)
        for result in results:
            result.square().sum().backward()
        assert_close((results[0], ours.grad), (results[1], theirs.grad), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("channels", [1, 3, 20])
@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
def test_images_that_threads_share(channels, layout):
    def results(m, x, grid):
        x = x.contiguous(memory_format=getattr(m, layout)).requires_grad_()
        resized = m.nn.functional.interpolate(x, scale_factor=2, mode="bilinear")
        sampled = m.nn.functional.grid_sample(x, grid, align_corners=False)
        assert sampled.is_contiguous()
        return [(y, m.autograd.grad(y, x, y.detach())[0]) for y in (resized, sampled)]

    inputs = torch.randn(5, channels, 37, 41), torch.rand(5, 45, 43, 2) * 2.2 - 1.1
    before = pydl.get_num_threads()
    pydl.set_num_threads(3)
    try:
        assert_close(results(pydl, *map(to_pydl, inputs)), results(torch, *inputs), rtol=1e-4, atol=1e-4)
    finally:
        pydl.set_num_threads(before)


@pytest.mark.parametrize("rows", [3, 20])
@pytest.mark.parametrize("mode", ["linear", "nearest", "nearest-exact"])
def test_resize_signals(draw, mode, rows):
    draw.function("interpolate", draw.normal(1, rows, 130), scale_factor=4, mode=mode)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_bad_pixel_spoils_only_its_neighbours(mode, device):
    def results(m, x):
        resized = m.nn.functional.interpolate(x.requires_grad_(), scale_factor=2, mode=mode)
        return resized, m.autograd.grad(resized, x, resized.detach())[0]

    x = torch.randn(1, 2, 7, 20)
    x[0, 0, 3, 9], x[0, 1, 3, 4] = math.nan, math.inf
    assert_close(results(pydl, to_pydl(x, device)), results(torch, x))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64"])
def test_nearest_keeps_integers_whole(dtype, device):
    x = (torch.randint(2, (2, 1, 3, 5)) * (2**60 + 1)).to(getattr(torch, dtype))
    expected = x.repeat_interleave(2, 2).repeat_interleave(3, 3)
    assert_close(F.interpolate(to_pydl(x, device), scale_factor=(2, 3)), expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda F, x: F.interpolate(x, (5, 7), mode="bicubic"),
        lambda F, x: F.interpolate(x, scale_factor=2),
        lambda F, x: F.fold(F.unfold(x, 2, padding=1), (4, 4), 2, padding=1),
        lambda F, x: F.pixel_unshuffle(F.pixel_shuffle(F.channel_shuffle(x, 2), 2), 4),
    ],
)
def test_second_derivatives(function):
    x = torch.randn(2, 8, 4, 4, dtype=torch.float64)
    assert_close(two_derivatives(pydl, function, to_pydl(x)), two_derivatives(torch, function, x))


@pytest.mark.parametrize(
    "function",
    [
        lambda F, x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        lambda F, x: F.pad(x, (1, 2, 2, 1), "reflect"),
        lambda F, x: F.pad(x, (1, 2, 2, 1)),
        lambda F, x: F.pixel_shuffle(x, 2),
        lambda F, x: F.channel_shuffle(x, 3),
    ],
)
def test_between_convolutions(function, draw):
    def network(F, x, first, second):
        y = function(F, F.conv2d(x, first))
        return F.conv2d(y, second[:, : y.shape[1]])

    draw.check(network, draw.normal(2, 2, 4, 5), draw.normal(12, 2, 1, 1), draw.normal(2, 12, 2, 2))


@seeds(8)
@pytest.mark.parametrize("padding", PADDINGS)
def test_grid_sample(draw, padding):
    batch = draw.choice([0, 1, 2, 2, 2])
    x = draw.normal(batch, draw.choice([1, 2, 3, 17, 35]), *draw.ints(2, 1, draw.choice([2, 12])))
    grid = draw.normal(batch, draw.randint(1, 4), draw.randint(1, draw.choice([2, 25])), 2, scale=draw.choice([0.7, 3]))
    draw.function("grid_sample", x, grid, draw.choice(["bilinear", "bilinear", "nearest"]), padding, draw.flip())


@pytest.mark.parametrize("padding", PADDINGS)
def test_grid_sample_takes_labels_and_other_types_than_the_grids(padding, device):
    labels, grid = torch.randint(1, 200, (2, 3, 4, 5)), torch.randn(2, 6, 7, 2)
    x, places = to_pydl(labels).to(device), to_pydl(grid).to(device)
    picked, blended = (
        torch.nn.functional.grid_sample(labels.float(), grid, mode, padding, False) for mode in ("nearest", "bilinear")
    )
    large = 2**40 + 1
    assert F.grid_sample(x * large, places, "nearest", padding).tolist() == (picked.long() * large).tolist()
    assert_close(F.grid_sample(x.byte(), places, "bilinear", padding) / 200, blended / 200)
    assert_close(F.grid_sample(x.cpu().double(), places.cpu(), "bilinear", padding).float() / 200, blended / 200)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(("before", "after"), [((2, 300000), (300000, 3)), ((300000, 3), (2, 300000))])
def test_interpolate_turns_long_rows_into_long_columns_without_the_square_between(mode, before, after):
    x, weights = torch.randn(1, 1, *before, dtype=torch.float64), torch.randn(1, 1, *after, dtype=torch.float64)
    results = []
    for m, image, seed in ((pydl, to_pydl(x), to_pydl(weights)), (torch, x, weights)):
        output = m.nn.functional.interpolate(image.requires_grad_(), after, mode=mode)
        results.append((output, *m.autograd.grad(output, image, seed)))
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs)


def test_the_gradient_of_a_volume_passes_quickly_over_rows_that_were_not_read():
    x = pydl.ones(1, 1, 1, 500000, 1, requires_grad=True)
    F.interpolate(x, (500000, 1, 1)).sum().backward()
    assert x.grad.flatten()[0] == x.grad.sum() == 500000


def test_affine_grid_takes_whole_numbers():
    flip = pydl.tensor([[[-1, 0, 0], [0, 1, 0]]])
    assert F.affine_grid(flip, (1, 1, 1, 2)).tolist() == [[[[0.5, 0], [-0.5, 0]]]]


@pytest.mark.parametrize("padding", PADDINGS)
def test_grid_sample_has_second_derivatives(padding):
    def gradients(x, grid):
        output = F.grid_sample(x, grid, padding_mode=padding)
        return sum((each**2).sum() for each in pydl.autograd.grad((output**3).sum(), (x, grid), create_graph=True))

    x, grid = (to_pydl(torch.randn(shape).double()).requires_grad_() for shape in ((1, 3, 3, 4), (1, 2, 3, 2)))
    assert pydl.autograd.gradcheck(gradients, (x, grid))


@seeds(6)
def test_affine_grid(draw):
    batch = draw.randint(1, 3)
    draw.function("affine_grid", draw.normal(batch, 2, 3), (batch, 1, *draw.ints(2, 2, 20)), draw.flip())


@pytest.mark.parametrize("channels", [1, 5])
def test_positions_beyond_any_image(channels, device):
    x = pydl.full((1, channels, 3, 3), 2.0, device=device)
    x[:, :, 0, 0] = math.inf
    grid = pydl.tensor([[[[1e30, 0], [0, -1e30], [math.nan, 0], [1, math.inf]]]], device=device)
    assert_close(F.grid_sample(x, grid)[0, -1, 0], torch.tensor([0, 0, math.nan, math.nan]))
    assert F.grid_sample(x, grid, "nearest")[0, -1, 0].tolist() == [0] * 4
    assert F.grid_sample(x, grid, "nearest", "border")[0, -1, 0].tolist() == [2, 2, 0, 2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.interpolate(x, 3, mode="cubic"), ValueError, "one of 'nearest'"),
        (lambda x: F.interpolate(x, 2.5), TypeError, "size must be an integer"),
        (lambda x: F.interpolate(x, (1, 2, 3)), ValueError, "2 of them"),
        (lambda x: F.interpolate(x, scale_factor=(1, 2, 3)), ValueError, "2 factors"),
        (lambda x: F.interpolate(x, scale_factor=math.nan), ValueError, "size of"),
        (lambda x: F.interpolate(x, 3, antialias=True), ValueError, "antialias"),
        (lambda x: F.interpolate(x.long(), 3, mode="bilinear"), TypeError, "floating-point"),
        (lambda x: F.interpolate(x[..., :0], 3), ValueError, "no pixels"),
        (lambda x: F.grid_sample(x, x), ValueError, r"H', W', 2"),
        (lambda x: F.grid_sample(x, x[..., :2], "bicubic"), ValueError, "mode"),
        (lambda x: F.unfold(x, 2**40), ValueError, "at most"),
        (lambda x: F.channel_shuffle(x, 0), ValueError, "at least 1"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(pydl.ones(1, 2, 4, 4))
