"""Accuracy at the extremes, and type promotion."""

import itertools
import math

import numpy as np
import pytest
import torch

import pydl
from tests.ops.harness import ALL
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.kernels


def test_long_sums_do_not_stall():
    ones = pydl.ones(17_000_000, 2)
    assert ones.mean(0).tolist() == [1, 1]
    assert ones.t().mean(1).tolist() == [1, 1]
    assert ones.view(2, -1).mean(1).tolist() == [1, 1]
    assert ones.sum().item() == 34_000_000
    assert ones[:, 0].cumsum(0)[-1].item() == 17_000_000


def test_variance_does_not_cancel(device):
    x = pydl.tensor([10000.0, 10002, 10004], device=device)
    assert x.var().item() == 4
    assert pydl._C.nn.layer_norm(x, (3,)).tolist() == pytest.approx([-1.2247, 0, 1.2247], abs=1e-4)


@pytest.mark.parametrize("scale", [1e20, 1e-30])
def test_norm_neither_overflows_nor_vanishes(scale, device):
    assert pydl.tensor([3 * scale, 4 * scale], device=device).norm().item() == pytest.approx(5 * scale, 1e-6, 0)


@pytest.mark.parametrize(("second", "value", "gradient"), [(-math.inf, -math.inf, [0, 0]), (0, 0, [0, 1])])
@pytest.mark.parametrize("function", [lambda x: x.logsumexp(0), lambda x: pydl.logaddexp(x[0], x[1])])
def test_log_space_zero_has_a_finite_gradient(function, second, value, gradient, device):
    x = pydl.tensor([-math.inf, second], device=device, requires_grad=True)
    y = function(x)
    y.backward()
    assert (y.item(), x.grad.tolist()) == (value, gradient)


@pytest.mark.parametrize(
    "name",
    [
        *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "rsqrt", "sin", "cos", "tan", "asin", "acos"),
        *("atan", "sinh", "cosh", "tanh", "erf", "sigmoid", "round", "floor", "ceil", "trunc"),
        *("asinh", "acosh", "atanh"),
    ],
)
def test_relative_error_over_the_whole_range(name, device):
    magnitudes = torch.cat([torch.logspace(-37, 38, 3000), torch.linspace(0, 100, 4001)])
    x = torch.cat([magnitudes, -magnitudes])
    expected = getattr(torch, name)(x.double()).float()
    assert_close(getattr(pydl, name)(to_pydl(x, device)), expected, rtol=5e-7, atol=2e-38)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(ALL, ALL)))
def test_promotion(left, right):
    def results(m):
        a, b = m.ones(2, dtype=getattr(m, left)), m.ones(2, dtype=getattr(m, right))
        pairs = [(a, b), (a, b[0]), (a[0], b[0]), (a, b[0].item()), (a[0], b[0].item())]
        names = [str(dtype).split(".")[1] for dtype in (m.promote_types(a.dtype, b.dtype), m.result_type(a, b[0]))]
        return names, [(x + y, y * x, x / y, x >= y, m.where(a > 0, x, y)) for x, y in pairs]

    assert_close(results(pydl), results(torch))


def test_integers_keep_all_their_bits(device):
    big = 2**62 + 1
    x = pydl.tensor([big, -big], device=device)
    assert (x + 1).tolist() == [big + 1, 1 - big]
    assert (x // 3).tolist() == [big // 3, -big // 3]
    assert (x == big - 1).tolist() == [False, False]
    assert x.clamp(max=big - 2).max().item() == big - 2
    assert x.abs().sum().item() == 2 * big - 2**64
    assert (pydl.tensor([-(2**63)], device=device) // -1).item() == -(2**63)


def test_numpy_operands():
    x = pydl.tensor([1.0, 2.0])
    for result in (x * np.float32(2), np.float64(2) * x, x * np.int64(2), x * np.full(2, 2, np.float32)):
        assert_close(result, torch.tensor([2.0, 4.0]))
