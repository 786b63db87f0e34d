import math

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
