import math
import warnings

import pytest
import torch

import pydl
from pydl import nn
from pydl.nn import functional as F
from tests.nn.parity import seeds
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.kernels


def window(draw, axes, dilation):
    kernel = draw.ints(axes, 1, 4)
    padding = tuple(draw.randint(0, k // 2) for k in kernel)
    size = [(k - 1) * d + 1 + draw.randint(0, 9) for k, d in zip(kernel, dilation, strict=True)]
    return draw.normal(*draw.batch(), draw.channels(), *size), kernel, draw.maybe(draw.ints(axes, 1, 3)), padding


@seeds(60)
def test_max_pool(draw, seed):
    axes = 1 if seed % 5 == 0 else 2
    dilation = draw.ints(axes, 1, draw.choice([1, 2]))
    x, kernel, stride, padding = window(draw, axes, dilation)
    if draw.flip():  # ties, as after a ReLU
        x = x.detach().round().relu().requires_grad_()
    draw.function(
        f"max_pool{axes}d", x, kernel, stride, padding, dilation, ceil_mode=draw.flip(), return_indices=draw.flip()
    )


@seeds(60)
def test_avg_pool(draw, seed):
    axes = 1 if seed % 5 == 0 else 2
    x, kernel, stride, padding = window(draw, axes, (1,) * axes)
    options = {"ceil_mode": draw.flip(), "count_include_pad": draw.flip()}
    if axes == 2 and draw.random() < 0.2:
        options["divisor_override"] = 3
    draw.function(f"avg_pool{axes}d", x, kernel, stride or kernel, padding, **options)


@seeds(25)
@pytest.mark.parametrize("kind", ["avg", "max"])
def test_adaptive_pool(draw, seed, kind):
    axes = 1 if seed % 5 == 0 else 2
    x = draw.normal(*draw.batch(), draw.channels(), *draw.ints(axes, 1, 12))
    size = draw.choice([1, draw.ints(axes, 1, 8), (None, 3) if axes == 2 else 3])
    draw.function(f"adaptive_{kind}_pool{axes}d", x, size, **({"return_indices": draw.flip()} if kind == "max" else {}))


def row_major(draw, name, x, *arguments, **options):
    """Like `draw.function`, for the layout that is pooled a plane at a time."""
    draw.check(lambda F, x: getattr(F, name)(x.flatten().view(x.shape), *arguments, **options), x)


def planes(draw, axes, least):
    """Rows from shorter than a vector to several long, with ties now and then."""
    sides = [*draw.ints(axes - 1, 0, 5), draw.randint(0, draw.choice([4, 20, 70]))]
    x = draw.normal(*draw.batch(3), draw.randint(1, 3), *(a + b for a, b in zip(least, sides, strict=True)))
    return x.detach().round().requires_grad_() if draw.flip() else x


@seeds(48)
def test_sliding_windows_on_planes_and_volumes(draw, seed):
    axes, ceil_mode = seed % 3 + 1, draw.flip()
    kernel = draw.choice([(2,) * axes, (3,) * axes, (*draw.ints(axes - 1, 1, 3), draw.randint(1, 21))])
    stride = draw.choice([(1,) * axes, (2,) * axes, draw.ints(axes, 1, 5)])
    padding, dilation = tuple(draw.randint(0, k // 2) for k in kernel), draw.ints(axes, 1, draw.choice([1, 2]))
    x = planes(draw, axes, [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)])
    row_major(draw, f"max_pool{axes}d", x, kernel, stride, padding, dilation, ceil_mode, axes < 3 and draw.flip())
    row_major(draw, f"max_pool{axes}d", x.detach(), kernel, stride, padding, dilation, ceil_mode)
    divisor = [draw.maybe(5)] if axes > 1 else []
    row_major(draw, f"avg_pool{axes}d", x, kernel, stride, padding, ceil_mode, draw.flip(), *divisor)


@seeds(24)
def test_adaptive_windows_on_planes_and_volumes(draw, seed):
    axes = seed % 3 + 1
    x, size = planes(draw, axes, [1] * axes), draw.ints(axes, 1, draw.choice([3, 7]))
    row_major(draw, f"adaptive_avg_pool{axes}d", x, size)
    if x.ndim == axes + 2:
        draw.function("interpolate", x, size, mode="area")
    if axes < 3:
        row_major(draw, f"adaptive_max_pool{axes}d", x, size, return_indices=True)
        row_major(draw, f"adaptive_max_pool{axes}d", x.detach(), size)


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [
        ("max_pool3d", (3, 5, 9, 31, 40), (3, 2, 1)),
        ("avg_pool3d", (3, 5, 9, 31, 40), (2,)),
        ("avg_pool2d", (3, 5, 61, 70), (3, 1, 1)),
        ("adaptive_avg_pool2d", (7, 3, 91, 110), (6,)),
        ("adaptive_max_pool2d", (7, 3, 91, 110), (6,)),
    ],
)
def test_threads_share_planes(draw, name, shape, arguments):
    threads = pydl.get_num_threads()
    pydl.set_num_threads(4)
    try:
        row_major(draw, name, draw.normal(*shape), *arguments)
    finally:
        pydl.set_num_threads(threads)


@pytest.mark.parametrize("window", [(2, 2), (3, 1), (3, 3), (7, 5)])
def test_planes_with_nan_and_infinities(device, window):
    x = torch.randn(2, 7, 9, 45, generator=torch.Generator().manual_seed(0))
    x[x > 2], x[x.abs() < 0.01], x[x < -1.5], x[1, 3] = math.inf, math.nan, -math.inf, -math.inf
    ours, theirs = to_pydl(x[:, 3:4], device), torch.nn.functional
    expected = theirs.max_pool2d(x[:, 3:4], *window, return_indices=True)
    assert_close(F.max_pool2d(ours, *window, return_indices=True), expected)
    assert_close(F.max_pool2d(ours, *window), expected[0])
    assert_close(F.avg_pool2d(ours, *window), theirs.avg_pool2d(x[:, 3:4], *window))
    assert_close(F.max_pool3d(to_pydl(x, device), *window), theirs.max_pool3d(x, *window))


@pytest.mark.parametrize(("axes", "shape"), [(1, (3, 9, 40)), (2, (2, 5, 8, 20)), (3, (2, 4, 5, 6))])
def test_averages_have_second_derivatives(draw, axes, shape):
    def call(F, x):
        grad = (pydl if isinstance(x, pydl.Tensor) else torch).autograd.grad
        return grad(getattr(F, f"avg_pool{axes}d")(x.contiguous(), 3, 2, 1).square().sum(), x, create_graph=True)[0]

    draw.check(call, draw.normal(*shape))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("MaxPool", (2,)),
        ("MaxPool", (3, 2, 1, 2, True, True)),
        ("AvgPool", (2,)),
        ("AvgPool", (3, 2, 1, True, False)),
        ("AdaptiveAvgPool", (3,)),
        ("AdaptiveMaxPool", (3, True)),
    ],
)
@pytest.mark.parametrize("axes", [1, 2])
def test_layers(draw, name, arguments, axes):
    draw.module(lambda nn: getattr(nn, f"{name}{axes}d")(*arguments), draw.normal(3, 37, *[14] * axes))


@seeds(8)
@pytest.mark.parametrize("axes", [1, 2])
def test_unpool(draw, axes):
    x = draw.normal(*draw.choice([(), (2,)]), 3, *draw.ints(axes, 4, 9))
    kernel, padding, size = draw.randint(2, 3), draw.randint(0, 1), x.shape[-axes:]

    def call(F, x):
        pooled, indices = getattr(F, f"max_pool{axes}d")(x, kernel, kernel, padding, return_indices=True)
        return getattr(F, f"max_unpool{axes}d")(pooled, indices, kernel, padding=padding, output_size=size)

    draw.check(call, x)


def test_unpool_layer(device):
    x = pydl.tensor([[[1.0, 2, 0, 7], [4, 3, 5, 6]]], device=device)
    pooled, indices = nn.MaxPool2d(2, return_indices=True)(x)
    assert nn.MaxUnpool2d(2)(pooled, indices).tolist() == [[[0, 0, 0, 7], [4, 0, 0, 0]]]
    with pytest.raises(ValueError, match="output_size"):
        nn.MaxUnpool2d(2)(pooled, indices, output_size=(2, 8))


def test_max_pool_of_nan_and_infinity(device):
    x = torch.randn(2, 19, 6, 6)
    x[0, 3, 1, 1], x[1, 18, 4, 5], x[1, 0] = math.nan, math.inf, -math.inf
    expected = torch.nn.functional.max_pool2d(x, 2, return_indices=True)
    assert_close(F.max_pool2d(to_pydl(x, device), 2, return_indices=True), expected)
    assert_close(F.max_pool2d(to_pydl(x, device), 2), expected[0])


def test_window_that_holds_no_pixel_is_refused():
    with pytest.raises(ValueError, match=r"dilation|padding"):
        nn.MaxPool2d(2, stride=1, padding=1, dilation=2)(pydl.ones(1, 1, 1, 1))


@pytest.mark.parametrize("function", [F.max_pool1d, F.max_pool2d, F.avg_pool1d, F.avg_pool2d])
@pytest.mark.parametrize(
    "bad", [{"kernel_size": 0}, {"kernel_size": 9}, {"stride": 0}, {"padding": -1}, {"padding": 2}], ids=str
)
def test_impossible_geometry(function, bad):
    with pytest.raises(ValueError, match=next(iter(bad)).removesuffix("_size")):
        function(pydl.ones(2, 4, 4), **{"kernel_size": 2, **bad})


def test_wrong_inputs():
    with pytest.raises(ValueError, match="stride"):
        nn.MaxPool2d(2, stride=0)
    with pytest.raises(ValueError, match=r"\(4, 4\)"):
        F.max_pool2d(pydl.ones(4, 4), 2)
    with pytest.raises(ValueError, match=r"\(1, 1, 4, 4\)"):
        F.avg_pool1d(pydl.ones(1, 1, 4, 4), 2)
    with pytest.raises(ValueError, match="divisor"):
        F.avg_pool2d(pydl.ones(1, 4, 4), 2, divisor_override=0)
    with pytest.raises(ValueError, match=r"\(1, 2, 0, 4\)"):
        F.adaptive_max_pool2d(pydl.ones(1, 2, 0, 4), 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.max_pool3d(x[0], 2), ValueError, r"max_pool3d.*\(4, 4, 4\)"),
        (lambda x: F.max_pool3d(x, 2, return_indices=True), NotImplementedError, "return_indices"),
        (lambda x: F.avg_pool3d(x, (2, 2)), ValueError, "kernel_size must be one number or three"),
        (lambda x: F.avg_pool3d(x, (5, 2, 2)), ValueError, "too small"),
        (lambda x: F.adaptive_avg_pool3d(x, (2, 2)), ValueError, "output_size"),
        (lambda x: F.max_unpool1d(x, x.long(), 2), ValueError, "2 or 3 axes"),
        (lambda x: F.max_unpool2d(x, x[0].long(), 2), ValueError, "indices"),
        (lambda x: F.max_unpool2d(x, x.long(), 2, output_size=(8, 8, 8)), ValueError, "length of output_size"),
        (lambda x: F.max_unpool2d(x, x.long() * 64, 2), IndexError, "64"),
        (lambda x: F.conv3d(x, x[None], groups=2), ValueError, "2 groups"),
        (lambda x: F.conv3d(x, x[None], dilation=(2, 1, 1)), ValueError, "conv3d.*too small"),
        (lambda x: F.conv3d(x, x[None], stride=2, padding="same"), ValueError, "stride 1"),
    ],
)
def test_wrong_volumes_and_unpooling(call, error, message):
    with pytest.raises(error, match=message):
        call(pydl.ones(2, 4, 4, 4))


@seeds(10)
def test_conv3d(draw):
    groups, kernel, dilation = draw.randint(1, 2), draw.ints(3, 1, 3), draw.ints(3, 1, 2)
    x = draw.normal(*draw.batch(2), 2 * groups, *draw.ints(3, 5, 7))
    stride, padding = draw.choice([(1, "same"), (draw.ints(3, 1, 3), draw.ints(3, 0, 2)), (2, "valid")])
    weight, bias = draw.normal(3 * groups, 2, *kernel), draw.maybe(draw.normal(3 * groups))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using padding='same'")
        draw.function("conv3d", x, weight, bias, stride, padding, dilation, groups)
