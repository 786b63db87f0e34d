import numpy as np
import pytest
import torch

import pydl
from pydl import nn
from pydl.nn import functional as F
from tests.nn.parity import seeds
from tests.oracle import assert_close

pytestmark = pytest.mark.kernels


@seeds(40)
@pytest.mark.parametrize("relu", [False, True])
def test_batch_norm(draw, relu):
    channels, training = draw.channels(), draw.random() < 0.7
    x = draw.normal(draw.randint(4, 9), channels, *draw.ints(draw.choice([0, 1, 2, 2]), 1, 9), scale=2, shift=3)
    mean, variance = draw.normal(channels, shift=3, grad=False), draw.between(0.5, 2, channels, grad=False)
    if training and draw.flip():
        mean = variance = None

    def call(F, *arguments):
        if relu and F is pydl.nn.functional:
            return pydl._C.nn.batch_norm_relu(*arguments, training, 0.3, 1e-3)
        y = F.batch_norm(*arguments, training, 0.3, 1e-3)
        return y.relu() if relu else y

    draw.check(call, x, mean, variance, draw.maybe(draw.normal(channels)), draw.maybe(draw.normal(channels)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"momentum": None},
        {"momentum": 0.5, "eps": 0.1},
        {"affine": False},
        {"bias": False},
        {"track_running_stats": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", [(6, 5), (3, 5, 4), (3, 5, 4, 2), (9, 5, 40, 41)])
def test_batch_norm_layers(draw, options, shape):
    name = "BatchNorm2d" if len(shape) == 4 else "BatchNorm1d"
    draw.module(lambda nn: getattr(nn, name)(5, **options), draw.normal(*shape, shift=1), modes=(True, True, False))


def test_batch_norm_of_an_empty_batch_keeps_its_statistics(device):
    layer = nn.BatchNorm2d(3, device=device)
    layer(pydl.zeros(0, 3, 2, 2, device=device)).sum().backward()
    assert layer.running_mean.tolist() == [0, 0, 0]
    assert layer.running_var.tolist() == [1, 1, 1]
    assert layer.weight.grad.tolist() == [0, 0, 0]


@seeds(32)
def test_layer_norm(draw):
    shape = draw.choice([(draw.randint(3, 300),), draw.ints(2, 2, 9)])
    x = draw.normal(*draw.batch(40), *draw.ints(draw.randint(0, 2), 1, 4), *shape, scale=2, shift=-3)
    draw.function("layer_norm", x, shape, draw.maybe(draw.normal(*shape)), draw.maybe(draw.normal(*shape)), 1e-3)


def test_variance_does_not_cancel(device):
    x = pydl.tensor([10000.0, 10002, 10004], device=device)
    expected = pydl.tensor([-1.2247, 0, 1.2247])
    assert_close(F.layer_norm(x, (3,)), expected, atol=1e-4)
    assert_close(F.batch_norm(x[:, None], None, None, training=True)[:, 0], expected, atol=1e-3)
    assert_close(F.group_norm(x[None], 1)[0], expected, atol=1e-4)


@seeds(12)
def test_group_norm(draw):
    groups = draw.randint(1, 4)
    channels = groups * draw.randint(3, 6)
    x = draw.normal(draw.randint(1, 4), channels, *draw.ints(draw.randint(0, 2), 1, 5), shift=1)
    draw.module(lambda nn: nn.GroupNorm(groups, channels, 1e-3, affine=groups != 2), x)


@pytest.mark.parametrize("shape", [(0, 4, 3), (3, 4, 2), (2, 6, 7, 11), (1, 4, 41, 50), (9, 6, 3, 5, 17)])
@seeds(4)
def test_group_norm_with_either_parameter(draw, seed, shape):
    x = draw.normal(*shape, grad=False) + draw.normal(shape[1], *[1] * (len(shape) - 2), scale=3, grad=False)
    weight, bias = draw.normal(shape[1]), draw.normal(shape[1])

    def call(F, x, weight, bias):
        if F is pydl.nn.functional:
            return F.group_norm(x, 2, None if seed == 1 else weight, None if seed == 2 else bias)
        wide = (-1, *[1] * (x.ndim - 2))
        return F.group_norm(x, 2) * (1 if seed == 1 else weight.view(wide)) + (0 if seed == 2 else bias.view(wide))

    draw.check(call, x.requires_grad_(), weight, bias)


def test_variance_of_long_rows_does_not_cancel(device):
    x = pydl.tensor([9999.0, 10001], device=device).repeat(2, 3, 1000)
    assert_close(F.group_norm(x, 1, pydl.ones(3, device=device), eps=0), x - 10000, atol=1e-3)


@seeds(12)
def test_rms_norm(draw):
    shape = draw.choice([(draw.randint(1, 300),), draw.ints(2, 2, 9), (2100,)])
    x = draw.normal(*draw.batch(20), *shape, shift=1)
    draw.function("rms_norm", x, shape, draw.maybe(draw.normal(*shape)), 1e-3)


@pytest.mark.parametrize("weighted", [False, True])
def test_rms_norm_has_second_derivatives(draw, weighted):
    def call(F, *leaves):
        library = torch if F is torch.nn.functional else pydl
        total = F.rms_norm(leaves[0], (3, 5), *leaves[1:], eps=0.1).sin().sum()
        return library.cat([g.flatten() for g in library.autograd.grad(total, leaves, create_graph=True)])

    draw.check(call, draw.normal(2, 4, 3, 5), *[draw.normal(3, 5)] * weighted)


def test_rms_norm_promotes_and_has_the_eps_of_its_dtype():
    x = pydl.full((1,), 2.0**-26)
    assert F.rms_norm(x.double(), (1,)).item() == pytest.approx(0.5**0.5)
    result = F.rms_norm(x, (1,), pydl.ones(1, dtype=pydl.float64))
    assert (result.dtype, result.item()) == (pydl.float64, pytest.approx(2.0**-14.5))


@pytest.mark.parametrize("options", [{}, {"affine": True}, {"affine": True, "track_running_stats": True}], ids=str)
@pytest.mark.parametrize(("axes", "shape"), [(1, (3, 7)), (1, (2, 3, 7)), (2, (3, 4, 5)), (2, (2, 3, 4, 5))])
def test_instance_norm(draw, options, axes, shape):
    draw.module(lambda nn: getattr(nn, f"InstanceNorm{axes}d")(3, **options), draw.normal(*shape), modes=(True, False))


@seeds(12)
def test_local_response_norm(draw):
    x, size = (
        draw.normal(draw.randint(1, 3), draw.randint(1, 20), *draw.ints(draw.randint(1, 2), 1, 7)),
        draw.randint(1, 6),
    )
    draw.module(lambda nn: nn.LocalResponseNorm(size, 0.5, 0.75, 2), x)


@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize("name", ["LayerNorm", "RMSNorm"])
def test_layers_over_the_last_axes(draw, name, affine):
    draw.module(lambda nn: getattr(nn, name)(5, elementwise_affine=affine), draw.normal(3, 4, 5))
    draw.module(lambda nn: getattr(nn, name)([4, 5], 0.1, affine), draw.normal(3, 4, 5))


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (lambda: nn.BatchNorm2d(3), (2, 3, 4), "4 axes"),
        (lambda: nn.BatchNorm2d(3), (2, 5, 4, 4), r"\b5\b"),
        (lambda: nn.BatchNorm1d(3), (1, 3), r"more than (1|one) value"),
        (lambda: nn.LayerNorm(4), (4, 3), r"\(4, 3\)"),
        (lambda: nn.RMSNorm(4), (4, 1), r"\(4, 1\)"),
        (lambda: nn.GroupNorm(2, 4), (2, 6), r"\(2, 6\)"),
        (lambda: nn.GroupNorm(3, 4), (2, 4), "num_groups"),
        (lambda: nn.InstanceNorm2d(3), (2, 3, 1, 1), "more than one value"),
        (lambda: nn.LocalResponseNorm(2), (2, 3), r"\(2, 3\)"),
    ],
)
def test_wrong_shapes(layer, shape, message):
    with pytest.raises(ValueError, match=message):
        layer()(pydl.ones(shape))


def test_refused_batch_is_not_counted():
    layer = nn.BatchNorm1d(3)
    with pytest.raises(TypeError, match="float64"):
        layer(pydl.ones(4, 3, dtype=pydl.float64))
    assert layer.num_batches_tracked.item() == 0
    with pytest.raises(ValueError, match="running"):
        F.batch_norm(pydl.ones(4, 3), None, None, training=False)


@pytest.mark.parametrize("place", [0, 2048, 4095])
def test_one_outlier_does_not_spoil_the_mean_of_a_row(place):
    values = np.random.default_rng(0).standard_normal((8, 4096), np.float32)
    values[:, place] = 1e4
    exact = torch.nn.functional.layer_norm(torch.tensor(values).double(), (4096,)).numpy()
    found = pydl.nn.functional.layer_norm(pydl.tensor(values), (4096,)).numpy()
    assert np.linalg.norm(found - exact) <= 3e-7 * np.linalg.norm(exact)
