import math

import pytest
import torch

import pydl
from pydl import nn
from pydl.nn import functional as F
from tests.nn.parity import seeds
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.kernels

IN_PLACE = [
    ("ReLU", ()),
    ("ReLU6", ()),
    ("LeakyReLU", (0.25,)),
    ("ELU", (0.5,)),
    ("CELU", (2.0,)),
    ("SELU", ()),
    ("SiLU", ()),
    ("Mish", ()),
    ("Hardtanh", (-0.5, 2.0)),
    ("Hardswish", ()),
    ("Threshold", (0.5, -4.0)),
]
OTHERS = [
    ("Sigmoid", ()),
    ("Tanh", ()),
    ("GELU", ()),
    ("GELU", ("tanh",)),
    ("Softplus", ()),
    ("Softplus", (2.0, 3.0)),
    ("LogSigmoid", ()),
    ("Softsign", ()),
    ("Tanhshrink", ()),
    ("Hardshrink", ()),
    ("Softshrink", (1.0,)),
    ("PReLU", ()),
]


@seeds(4)
@pytest.mark.parametrize(("name", "arguments"), IN_PLACE + OTHERS)
def test_elementwise(draw, name, arguments):
    x = draw.normal(*draw.batch(), *draw.ints(draw.randint(0, 3), 1, 11), scale=4)
    draw.module(lambda nn: getattr(nn, name)(*arguments), x)


@pytest.mark.parametrize(("name", "arguments"), IN_PLACE + OTHERS)
def test_at_kinks_and_far_out(draw, name, arguments):
    for values in ([0, 0.5, -0.5, 1, -1, 2, 3, -3, 6], [30, -30, 100, -100], [1e4, -1e4]):
        draw.module(lambda nn: getattr(nn, name)(*arguments), torch.tensor(values).float().requires_grad_())
    assert math.isnan(getattr(nn, name)(*arguments)(pydl.tensor([math.nan])).item())


@pytest.mark.parametrize(("name", "arguments"), IN_PLACE)
def test_in_place(draw, name, arguments):
    def call(F, x):
        y = x * 1
        layer = getattr(nn if isinstance(x, pydl.Tensor) else torch.nn, name)(*arguments, inplace=True)
        assert layer(y) is y
        return y

    draw.check(call, draw.normal(2, 5, 3, 3, scale=3))


def test_hardsigmoid(draw):
    # PyTorch rounds the slope to float32, so there is no float64 case.
    draw.module(lambda nn: nn.Hardsigmoid(), torch.arange(-5.0, 5, 0.5).requires_grad_())


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "logsigmoid", "mish"])
def test_second_derivative(device, name):
    def second(library, x):
        (slope,) = library.autograd.grad(getattr(library.nn.functional, name)(x).square().sum(), x, create_graph=True)
        return library.autograd.grad(slope.sum(), x)

    x = torch.randn(21, requires_grad=True)
    assert_close(second(pydl, to_pydl(x, device)), second(torch, x))


@seeds(16)
@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax", "Softmin"])
def test_softmax(draw, name):
    x = draw.normal(*draw.batch(30), *draw.ints(draw.randint(0, 2), 1, 5), draw.channels(), scale=5)
    dim = draw.randrange(-x.ndim, x.ndim)
    draw.module(lambda nn: getattr(nn, name)(dim), x)


def test_activations_over_channels(draw):
    for make in (lambda nn: nn.PReLU(4), lambda nn: nn.GLU(1), lambda nn: nn.Softmax2d()):
        draw.module(make, draw.normal(2, 4, 3, 5))


def test_softmax_without_dim_warns():
    x = pydl.randn(2, 3)
    with pytest.warns(UserWarning, match="axis 1"):
        assert_close(F.log_softmax(x), x.log_softmax(1))


def test_gumbel_softmax_samples_the_distribution(device):
    logits = pydl.tensor([0.2, 0.5, 0.3], device=device).log().requires_grad_()
    samples = F.gumbel_softmax(logits.expand(10000, 3), hard=True)
    assert set(samples.flatten().tolist()) == {0, 1}
    assert_close(samples.mean(0), logits.exp(), atol=0.02)  # four standard errors
    samples[:, 0].sum().backward()
    assert logits.grad[0] > 0 > logits.grad[1]


def test_wrong_arguments():
    x = pydl.ones(2, 3)
    with pytest.raises(ValueError, match="approximate"):
        F.gelu(x, approximate="fast")
    with pytest.raises(ValueError, match="even"):
        F.glu(x)
    with pytest.raises(ValueError, match="weight"):
        F.prelu(x, pydl.ones(2))
    with pytest.raises(ValueError, match="min_val"):
        F.hardtanh(x, 1, 0)
    with pytest.raises(RuntimeError, match="leaf"):
        F.relu(x.requires_grad_(), inplace=True)
