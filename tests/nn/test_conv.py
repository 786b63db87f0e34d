import pytest
import torch

import pydl
from pydl import nn
from pydl.nn import functional as F
from tests.nn.parity import seeds
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.kernels


def channels_and_groups(draw):
    kind = draw.choice(["dense", "dense", "grouped", "depthwise"])
    if kind == "dense":
        return draw.channels(), draw.channels(), 1
    groups = draw.randint(2, 4) if kind == "grouped" else draw.channels()
    if kind == "grouped":
        return groups * draw.randint(1, 20), groups * draw.randint(1, 20), groups
    return groups, groups * draw.choice([1, 1, 2, 3]), groups


@seeds(90)
def test_convolution(draw, seed):
    axes = 1 if seed % 5 == 0 else 2
    inputs, outputs, groups = channels_and_groups(draw)
    kernel, padding = draw.ints(axes, 1, 5), draw.ints(axes, 0, 3)
    stride, dilation = draw.ints(axes, 1, draw.choice([1, 3])), draw.ints(axes, 1, draw.choice([1, 1, 3]))
    size = [
        max((k - 1) * d + 1 - 2 * p, 1) + draw.randint(0, 9) for k, d, p in zip(kernel, dilation, padding, strict=True)
    ]
    x = draw.normal(*draw.batch(3), inputs, *size, grad=draw.random() < 0.85)
    weight = draw.normal(outputs, inputs // groups, *kernel, grad=draw.random() < 0.85)
    draw.function(f"conv{axes}d", x, weight, draw.maybe(draw.normal(outputs)), stride, padding, dilation, groups)


@seeds(24)
def test_wide_3x3_convolution(draw, seed):
    inputs, outputs = draw.ints(2, 16, 130) if seed % 3 else draw.choices([16, 32, 64, 128], k=2)
    side = 18 if inputs * outputs < 3000 else 9
    x = draw.normal(draw.randint(1, 3), inputs, *draw.ints(2, 3, side))
    draw.function(
        "conv2d",
        x,
        draw.normal(outputs, inputs, 3, 3),
        draw.maybe(draw.normal(outputs)),
        padding=draw.choice([0, 1, 1, 2]),
    )


@pytest.mark.parametrize(
    ("batch", "inputs", "outputs", "side", "kernel", "stride", "padding"),
    [
        (9, 1, 6, 28, 5, 1, 2),
        (9, 6, 16, 14, 5, 1, 0),
        (2, 3, 24, 67, 11, 4, 2),
        (2, 3, 32, 33, 7, 2, 3),
        (5, 3, 32, 32, 3, 1, 1),
        (3, 70, 33, 14, 1, 1, 0),
        (3, 32, 64, 13, 1, 2, 0),
        (3, 32, 48, 15, 3, 2, 1),
        (7, 16, 120, 5, 5, 1, 0),
        (37, 20, 20, 1, 3, 1, 1),
        (4, 16, 16, 34, 3, 1, 1),
        (2, 300, 17, 4, 3, 1, 1),
    ],
)
def test_layers_of_the_classic_networks(draw, batch, inputs, outputs, side, kernel, stride, padding):
    draw.module(lambda nn: nn.Conv2d(inputs, outputs, kernel, stride, padding), draw.normal(batch, inputs, side, side))


@seeds(50)
def test_transposed_convolution(draw, seed):
    axes = 1 if seed % 5 == 0 else 2
    inputs, outputs, groups = channels_and_groups(draw)
    kernel, stride, dilation = draw.ints(axes, 1, 4), draw.ints(axes, 1, 3), draw.ints(axes, 1, draw.choice([1, 3]))
    size = draw.ints(axes, 1, 7)
    padding = [
        draw.randint(0, min(((n - 1) * s + (k - 1) * d) // 2, 3))
        for n, s, k, d in zip(size, stride, kernel, dilation, strict=True)
    ]
    extra = [draw.randrange(max(s, d)) for s, d in zip(stride, dilation, strict=True)]
    x, weight = draw.normal(*draw.batch(3), inputs, *size), draw.normal(inputs, outputs // groups, *kernel)
    bias = draw.maybe(draw.normal(outputs))
    draw.function(f"conv_transpose{axes}d", x, weight, bias, stride, padding, extra, groups, dilation)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", ["same", "valid", (2, 1)])
def test_padding_modes(draw, mode, padding):
    draw.module(lambda nn: nn.Conv2d(4, 6, (2, 3), 1, padding, (3, 2), 2, padding_mode=mode), draw.normal(2, 4, 7, 8))
    padding = padding if isinstance(padding, str) else 2
    draw.module(lambda nn: nn.Conv1d(3, 5, 4, padding=padding, bias=False, padding_mode=mode), draw.normal(3, 9))


def test_transposed_layers(draw):
    draw.module(lambda nn: nn.ConvTranspose2d(4, 6, 3, 2, 1, (1, 0), groups=2), draw.normal(2, 4, 5, 3))
    draw.module(lambda nn: nn.ConvTranspose1d(3, 2, 4, 3, dilation=2, bias=False), draw.normal(2, 3, 5))


def test_output_size_picks_the_output_padding(device):
    layer, x = nn.ConvTranspose2d(2, 3, 3, stride=2, padding=1, device=device), pydl.randn(1, 2, 6, 6, device=device)
    expected = F.conv_transpose2d(x, layer.weight, layer.bias, 2, 1, (1, 0))
    assert_close(layer(x, output_size=(12, 11)), expected)
    assert_close(layer(x, output_size=(1, 3, 12, 11)), expected)
    with pytest.raises(ValueError, match="11 to 12"):
        layer(x, output_size=(13, 11))


def test_result_can_be_viewed_and_aliased(device):
    x, weight = torch.randn(2, 3, 6, 5), torch.randn(8, 3, 3, 3)
    y, expected = F.conv2d(to_pydl(x, device), to_pydl(weight, device)), torch.conv2d(x, weight)
    flat = y.view(2, -1)
    assert_close(flat, expected.view(2, -1), atol=1e-4)
    flat[1, 13] = 99
    assert y[1, 1, 0, 1].item() == 99


@pytest.mark.parametrize("layer", [nn.Conv1d, nn.Conv2d, nn.ConvTranspose2d])
@pytest.mark.parametrize(
    "bad",
    [
        {"stride": 0},
        {"groups": 0},
        {"groups": 3},
        {"dilation": 0},
        {"padding": -1},
        {"kernel_size": 0},
        {"kernel_size": (3, 3, 3)},
        {"padding_mode": "mirror"},
    ],
    ids=str,
)
def test_impossible_geometry_is_refused_at_construction(layer, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        layer(4, 4, **{"kernel_size": 3, **bad})


def test_other_refusals_at_construction():
    with pytest.raises(ValueError, match="stride"):
        nn.Conv2d(1, 1, 3, stride=2, padding="same")
    with pytest.raises(ValueError, match="output_padding"):
        nn.ConvTranspose2d(1, 1, 3, stride=2, output_padding=2)
    with pytest.raises(TypeError, match="kernel_size"):
        nn.Conv2d(1, 1, 2.5)


@pytest.mark.parametrize("function", [F.conv2d, F.conv_transpose2d])
@pytest.mark.parametrize(
    "bad", [{"stride": 0}, {"stride": (1, -1)}, {"groups": 0}, {"dilation": 0}, {"padding": -1}], ids=str
)
def test_impossible_geometry_is_refused_at_the_call(function, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        function(pydl.ones(1, 2, 5, 5), pydl.ones(2, 2, 3, 3), **bad)


def test_wrong_inputs_name_the_cause():
    layer = nn.Conv2d(3, 16, 5)
    with pytest.raises(ValueError, match=r"\(2, 28, 28, 3\)"):
        layer(pydl.ones(2, 28, 28, 3))
    with pytest.raises(ValueError, match=r"\(28, 28\)"):
        layer(pydl.ones(28, 28))
    with pytest.raises(ValueError, match=r"kernel|window"):
        layer(pydl.ones(1, 3, 4, 9))
    with pytest.raises(ValueError, match="bias"):
        F.conv2d(pydl.ones(1, 3, 9, 9), layer.weight, pydl.ones(3))
    for dtype in (pydl.uint8, pydl.float64):
        with pytest.raises(TypeError, match=dtype.name):
            layer(pydl.ones(1, 3, 9, 9, dtype=dtype))
