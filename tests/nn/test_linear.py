import pytest

import pydl
from pydl import nn
from pydl.nn import functional as F
from tests.nn.parity import seeds

pytestmark = pytest.mark.kernels


@seeds(60)
def test_linear(draw):
    inputs, outputs = draw.ints(2, 1, draw.choice([8, 70, 400]))
    x = draw.normal(*draw.batch(draw.choice([3, 70])), *draw.choice([(), (), (2,)]), inputs, grad=draw.random() < 0.8)
    draw.function("linear", x, draw.normal(outputs, inputs), draw.maybe(draw.normal(outputs)))


@pytest.mark.parametrize(("inputs", "outputs"), [(0, 3), (3, 0)])
def test_linear_without_features(draw, inputs, outputs):
    draw.function("linear", draw.normal(4, inputs), draw.normal(outputs, inputs), draw.normal(outputs))


def test_expanded_operands(draw):
    draw.check(
        lambda F, x, w, b: F.linear(x.expand(9, 20), w.expand(7, 20), b.expand(7)),
        draw.normal(20),
        draw.normal(7, 1),
        draw.normal(1),
    )


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("batch", [(), (0,), (2, 6)])
def test_layers(draw, bias, batch):
    draw.module(lambda nn: nn.Linear(3, 5, bias), draw.normal(*batch, 3))
    draw.module(lambda nn: nn.Bilinear(3, 4, 5, bias), draw.normal(*batch, 3), draw.normal(*batch, 4))


def test_second_derivative():
    arguments = [pydl.randn(shape, dtype=pydl.float64, requires_grad=True) for shape in [(2, 3), (4, 3), (4,)]]
    assert pydl.autograd.gradgradcheck(F.linear, arguments)


def test_wrong_inputs():
    layer = nn.Linear(3, 5)
    with pytest.raises(ValueError, match=r"\(2, 4\)"):
        layer(pydl.ones(2, 4))
    with pytest.raises(ValueError, match=r"\(4,\)"):
        F.linear(pydl.ones(2, 3), layer.weight, pydl.ones(4))
    for dtype in (pydl.int64, pydl.float64):
        with pytest.raises(TypeError, match=dtype.name):
            layer(pydl.ones(2, 3, dtype=dtype))
    with pytest.raises(TypeError, match="Tensor"):
        layer([1.0, 2.0, 3.0])
    with pytest.raises(TypeError, match="in_features"):
        nn.Linear(784 / 2, 5)
    with pytest.raises(ValueError, match=r"\(2, 1\)"):
        nn.Bilinear(3, 4, 5)(pydl.ones(2, 1), pydl.ones(2, 4))
