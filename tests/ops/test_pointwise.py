"""The special functions, and the elementwise ops and losses that have fused formulas or gradients."""

import math

import numpy as np
import pytest
import torch
from scipy import special

import pydl
from tests.ops.cases import each, named
from tests.ops.harness import ALL, NUMBERS, check
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.kernels

F = "m.nn.functional"
CASES = [
    *named("sinc erfc", "m.@f(a); a.@f_()", "*:nonzero"),
    *named("erfinv", "m.@f(a); a.@f_()", "*:unit"),
    *named("lgamma digamma", "m.@f(a); a.@f_()", "*:positive", order=0),
    *named("sinc erfc erfinv lgamma digamma", "a.@f()", "*:special", order=0),
    *named("erfc lgamma", "a.@f()", "*:positive", dtypes=("int64", "bool"), order=0),
    *each("a**4; a.pow_(7); a**-3; a**-8; a**9", "*:nonzero"),
    *each("a**4; a**5; a**-3; a**-4; 2**a; a.rsqrt(); a.signbit() & (a == a)", "*:special", order=0),
    *each("a.signbit(); m.equal(a, b); a.equal(a.float()); a.heaviside(b)", "*:ties", "*:ties", dtypes=ALL, order=0),
    *each("a.isclose(b, 0.5); a.allclose(b, atol=4); a.heaviside_(b)", "*:ties", "~:ties", dtypes=NUMBERS, order=0),
    *each("m.logaddexp2(a, b); a.ldexp(b.detach().round())", "*", "~"),
    *each("m.logaddexp2(a, b); m.hypot(a, b); a.equal(a)", "*:special", "~:special", order=0),
    *each(f"{F}.glu(a); {F}.glu(a, 1)", "i4j6"),
    *each(f"{F}.prelu(a, b); {F}.prelu(a, b[:1])", "i3jk", "3"),
    *named("mish softsign selu", f"{F}.@f(a)", "*"),
    *named("mse_loss l1_loss huber_loss", f"{F}.@f(a, b); {F}.@f(a, b, reduction='sum')", "*", "*"),
    *each(f"{F}.margin_ranking_loss(a, b, c, 0.3); {F}.soft_margin_loss(a, c.detach())", "+", "+", "+:unit"),
]


def styles(case, dtype, rng):
    return ["transposed", "sliced", "convolved", "empty"] if dtype == "float32" else ["contiguous"]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_agrees_with_pytorch(case, device):
    check(case, device, styles)


def spread(low, high):
    return np.geomspace(low, high, 700)


def around(centre, nearest, farthest):
    return centre + np.concatenate([-spread(nearest, farthest), spread(nearest, farthest)])


def trigamma(x):
    return pydl.autograd.grad(x.requires_grad_().digamma().sum(), x)[0]


def digamma_from_above(x):
    """SciPy's own reflection loses digits near the poles."""
    with np.errstate(divide="ignore"):
        return special.digamma(x + 8) - sum(1 / (x + k) for k in range(8))


# A function, its oracle, points, and the size below which its error is absolute.
SPECIAL = {
    "erfc": (pydl.erfc, special.erfc, [around(0, 1e-30, 9), np.linspace(-4, 9, 1500)], 0),
    "erfinv": (pydl.erfinv, special.erfinv, [around(0, 1e-30, 0.99), 1 - spread(1e-16, 1), spread(1e-7, 1) - 1], 0),
    "lgamma": (
        pydl.lgamma,
        lambda x: torch.lgamma(torch.tensor(x)).numpy(),
        [spread(1e-38, 1e35), around(1, 1e-7, 0.9), around(2, 1e-7, 0.9), np.linspace(0.1, 20, 1500)],
        0,
    ),
    "lgamma below 0": (pydl.lgamma, special.gammaln, [-spread(1e-30, 1e5), around(-3, 1e-6, 2)], 4),
    "digamma": (pydl.digamma, special.digamma, [spread(1e-30, 1e35), np.linspace(0.1, 20, 1500)], 1),
    "digamma below 0": (pydl.digamma, digamma_from_above, [-spread(1e-30, 7.9), around(-3, 1e-6, 2)], 4),
    "trigamma": (trigamma, lambda x: special.polygamma(1, x), [spread(1e-15, 1e30), np.linspace(-5.9, 20, 1500)], 0),
    "sinc": (pydl.sinc, np.sinc, [around(0, 1e-38, 1e6), np.linspace(-9, 9, 1500)], 0.2),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", SPECIAL)
def test_special_function_is_accurate_to_its_type(name, dtype, device):
    function, oracle, points, floor = SPECIAL[name]
    x = np.concatenate(points).astype(dtype)
    exact = oracle(x.astype(np.float64))
    x, exact = x[np.isfinite(exact)], exact[np.isfinite(exact)]
    actual = function(pydl.tensor(x, device=device if dtype == "float32" else "cpu")).detach().cpu().numpy()
    # In float64, the oracle's own error counts too.
    allowed = np.finfo(dtype).eps * (5 if dtype == "float32" else 40) * np.maximum(np.abs(exact), floor)
    worst = np.argmax(np.abs(actual - exact) - allowed)
    assert abs(actual[worst] - exact[worst]) <= allowed[worst], x[worst]


@pytest.mark.parametrize("name", ["lgamma", "digamma"])
def test_poles_of_gamma(name, device):
    x = torch.tensor([0.0, -0.0, -1, -2, -1e9, -3e38, 3e38, math.inf, -math.inf])
    assert_close(getattr(pydl, name)(to_pydl(x, device)), getattr(torch, name)(x))


def test_higher_derivatives_of_lgamma(device):
    points = np.array([-4.25, -0.625, 0.125, 1, 2.5, 30])
    x = pydl.tensor(points, dtype=pydl.float64 if device == "cpu" else pydl.float32, device=device, requires_grad=True)
    y = x.lgamma()
    for order in range(5):
        (y,) = pydl.autograd.grad(y.sum(), x, create_graph=True)
        assert y.tolist() == pytest.approx(special.polygamma(order, points), rel=1e-11 if device == "cpu" else 1e-5)


@pytest.mark.parametrize("name", ["softplus", "logsigmoid", "mish"])
def test_tails_of_activations_keep_their_relative_accuracy(name, device):
    x = torch.linspace(-80, 80, 3001)
    expected = getattr(torch.nn.functional, name)(x.double()).float()
    assert_close(getattr(pydl.nn.functional, name)(to_pydl(x, device)), expected, rtol=6e-7, atol=0)


def test_gelu_is_accurate_over_the_whole_range(device):
    x = torch.cat([torch.linspace(-15, 15, 3001), torch.tensor([1e-30, -1e-30, 1e30, -1e30, math.inf])])
    expected = (x.double() * torch.special.ndtr(x.double())).float()
    assert_close(pydl.nn.functional.gelu(to_pydl(x, device)), expected, rtol=3e-7, atol=6e-8)


@pytest.mark.parametrize("dtype", [pydl.float32, pydl.int64, pydl.bool])
@pytest.mark.parametrize("place", [0, 255, 256, 2999])
def test_equal_finds_one_difference_anywhere(place, dtype, device):
    x = pydl.zeros(50, 60, dtype=dtype, device=device)
    y = x.clone()
    assert x.equal(y) and x.T.equal(y.T.contiguous())
    y.view(-1)[place] = 1
    assert not (x.equal(y) or x.T.equal(y.T) or x.T.equal(y.T.contiguous()))


def test_rrelu_draws_a_slope_for_each_negative_element(device):
    x = pydl.tensor([-2.0, 3.0], device=device).repeat(2000).requires_grad_()
    y = pydl.nn.functional.rrelu(x * 1, 0.1, 0.3, training=True, inplace=True)
    y.sum().backward()
    assert_close(y, x * x.grad)
    assert (x.grad[1::2] == 1).all()
    assert x.grad[::2].sort().values[[0, 1000, -1]].tolist() == pytest.approx([0.1, 0.2, 0.3], abs=0.01)


def test_wrong_arguments():
    x = pydl.ones(2, 3)
    with pytest.raises(IndexError, match="glu"):
        pydl.nn.functional.glu(x[0, 0])
    with pytest.raises(ValueError, match="2 or more axes"):
        pydl.nn.functional.prelu(x[0], x[0])
    with pytest.raises(TypeError, match="float64"):
        pydl.nn.functional.prelu(x, x[0].double())
    with pytest.raises(TypeError, match="dtypes must match"):
        x.allclose(x.double())
    with pytest.raises(TypeError, match="in place"):
        x.long().erfc_()
