import math

import pytest
import scipy.stats
import torch

import pydl
from pydl import nn
from pydl.nn import init
from tests.oracle import assert_close


def assert_same_distribution(ours, theirs):
    assert scipy.stats.ks_2samp(ours.numpy(force=True).ravel(), theirs.detach().numpy().ravel()).pvalue > 1e-4


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", {"a": -1, "b": 3}),
        ("normal_", {"mean": 1, "std": 3}),
        ("trunc_normal_", {}),
        ("trunc_normal_", {"std": 0.02}),
        ("trunc_normal_", {"mean": 1, "std": 2, "a": 2, "b": 5}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 0.5}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "relu"}),
        ("orthogonal_", {"gain": 2}),
    ],
)
def test_distributions(device, name, options):
    def fill(**more):
        weight = nn.Parameter(pydl.empty(90, 30, 3, 3, device=device))
        assert getattr(init, name)(weight, **options, **more) is weight
        return weight

    assert_same_distribution(fill(), getattr(torch.nn.init, name)(torch.empty(90, 30, 3, 3), **options))
    first, second = (fill(generator=pydl.Generator(device).manual_seed(1)) for _ in range(2))
    assert_close(first, second, rtol=0, atol=0)


def test_truncated_normal_far_in_a_tail():
    values = init.trunc_normal_(pydl.empty(4000), a=9, b=10).numpy()
    assert scipy.stats.kstest(values, scipy.stats.truncnorm(9, 10).cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [
        ("constant_", (2, 3), (0.3,)),
        ("ones_", (2,), ()),
        ("zeros_", (2,), ()),
        ("eye_", (3, 5), ()),
        ("dirac_", (6, 2, 3, 4), (2,)),
        ("dirac_", (2, 4, 3), ()),
    ],
)
def test_fixed_patterns(name, shape, arguments):
    ours = getattr(init, name)(nn.Parameter(pydl.randn(shape)), *arguments)
    assert_close(ours, getattr(torch.nn.init, name)(torch.empty(shape), *arguments))


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 2, 2)])
def test_orthogonal(shape):
    matrix = init.orthogonal_(pydl.empty(shape), 2).flatten(1)
    product = matrix @ matrix.T if shape[0] < shape[1] else matrix.T @ matrix
    assert_close(product, 4 * torch.eye(len(product)))


def test_sparse():
    zeros = init.sparse_(pydl.empty(10, 40), 0.25) == 0
    assert zeros.sum(0).tolist() == [3] * 40
    assert zeros.any(1).all()


@pytest.mark.parametrize(
    "arguments", [("linear",), ("conv2d",), ("tanh",), ("relu",), ("selu",), ("leaky_relu",), ("leaky_relu", 0.3)]
)
def test_gain(arguments):
    assert init.calculate_gain(*arguments) == pytest.approx(torch.nn.init.calculate_gain(*arguments))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Linear", (9, 2000)),
        ("Bilinear", (4, 2, 2000)),
        ("Conv1d", (4, 2000, 3)),
        ("Conv2d", (8, 2000, 2, 1, 0, 1, 4)),
        ("ConvTranspose2d", (2, 2000, 2)),
        ("Embedding", (100, 50)),
        ("BatchNorm2d", (50,)),
        ("LayerNorm", (50,)),
        ("GroupNorm", (2, 50)),
        ("PReLU", (50,)),
    ],
)
def test_layers_start_as_in_pytorch(name, arguments):
    ours, theirs = getattr(nn, name)(*arguments).state_dict(), getattr(torch.nn, name)(*arguments).state_dict()
    for key, expected in theirs.items():
        if expected.min() == expected.max():
            assert_close(ours[key], expected)
        else:
            assert_same_distribution(ours[key], expected)


def test_wrong_arguments():
    with pytest.raises(ValueError, match="2 or more axes"):
        init.xavier_uniform_(pydl.empty(3))
    with pytest.raises(ValueError, match="mode"):
        init.kaiming_normal_(pydl.empty(3, 3), mode="fan_avg")
    with pytest.raises(ValueError, match="nonlinearity"):
        init.calculate_gain("gelu")
    with pytest.raises(ValueError, match="a <= b"):
        init.trunc_normal_(pydl.empty(3), a=math.inf)
