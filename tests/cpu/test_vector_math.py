"""The float32 vector functions, in units of the last place of the float64 result."""

import numpy as np
import pytest
import torch

import pydl

pytestmark = pytest.mark.kernels

TINY, HUGE = np.finfo(np.float32).smallest_subnormal, np.finfo(np.float32).max
SPECIAL = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 88.72, 88.73, 103.9, 2**23 + 1, TINY, HUGE, np.inf, np.nan], np.float32)
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])
ULPS = {
    **dict.fromkeys(["floor", "ceil", "round", "trunc", "abs", "neg"], 0),
    **dict.fromkeys(["sqrt", "reciprocal"], 0.5),
    **dict.fromkeys(["exp", "exp2", "expm1", "log", "log1p", "erf", "sin", "cos", "rsqrt"], 2),
    **dict.fromkeys(["log2", "log10", "tanh", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"], 3),
    "tan": 4,
}


@pytest.fixture(scope="module")
def inputs():
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 2**32, 100_000, dtype=np.uint32).view(np.float32)
    near_zeros_of_sine = np.arange(1, 700_000, 97) * (np.pi / 2)
    usual = np.concatenate([rng.normal(0, 2, 50_000), rng.uniform(-110, 110, 20_000), near_zeros_of_sine])
    return np.concatenate([SPECIAL, any_bits, usual.astype(np.float32)])


def assert_within_ulps(actual, exact, ulps):
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
        error = np.abs(actual - exact) / np.maximum(np.ldexp(1.0, np.frexp(exact)[1] - 24) * (exact != 0), TINY)
    finite, number = np.isfinite(rounded), ~np.isnan(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[number]), np.signbit(rounded[number]))
    assert error[finite].max() <= ulps


@pytest.mark.parametrize("name", ULPS)
def test_function_is_accurate_over_the_whole_range(name, inputs):
    exact = getattr(torch, name)(torch.from_numpy(inputs).double()).numpy()
    assert_within_ulps(getattr(pydl, name)(pydl.from_numpy(inputs)).numpy(), exact, ULPS[name])


@pytest.mark.parametrize(
    ("name", "oracle", "ulps"),
    [
        ("pow", np.power, 1),
        ("fmod", np.fmod, 0),
        ("copysign", np.copysign, 0),
        ("hypot", np.hypot, 2),
        ("atan2", np.arctan2, 3),
    ],
)
def test_binary_function_is_accurate_over_the_whole_range(name, oracle, ulps, inputs):
    rng = np.random.default_rng(1)
    numbers = inputs[~np.isnan(inputs)]
    others = np.concatenate([rng.permutation(numbers), rng.integers(-9, 10, len(numbers))])
    a = np.concatenate([SPECIAL.repeat(len(SPECIAL)), numbers, numbers])
    b = np.concatenate([np.tile(SPECIAL, len(SPECIAL)), others]).astype(np.float32)
    with np.errstate(all="ignore"):
        exact = oracle(a.astype(np.float64), b.astype(np.float64))
    assert_within_ulps(getattr(pydl, name)(pydl.from_numpy(a), pydl.from_numpy(b)).numpy(), exact, ulps)


def test_exact_results_are_exact():
    powers = np.arange(-30, 31)
    assert pydl.tensor(np.float32(10.0**powers)).log10().tolist() == powers.tolist()
    assert pydl.tensor(np.float32(2.0**powers)).log2().tolist() == powers.tolist()
    assert pydl.tensor(np.float32(range(-149, 128))).exp2().tolist() == [2.0**n for n in range(-149, 128)]
    assert pydl.hypot(pydl.tensor([3.0, 5, 8, 0]), pydl.tensor([4.0, 12, 15, 0])).tolist() == [5, 13, 17, 0]
    assert (pydl.arange(-200.0, 200.0) ** 3).tolist() == [n**3 for n in range(-200, 200)]


@pytest.mark.parametrize(
    "expression",
    [
        *(f"m.{name}(a)" for name in ("exp2", "asinh")),
        *(f"m.{name}(p)" for name in ("atanh", "logit")),
        *(f"m.{name}(a, b)" for name in ("atan2", "hypot", "logaddexp")),
        *(f"F.{name}(a)" for name in ("hardswish", "hardsigmoid", "celu", "softplus")),
        *(
            f"F.{name}(a, p, reduction='none')"
            for name in ("mse_loss", "huber_loss", "binary_cross_entropy_with_logits")
        ),
        *("m.acosh(a.abs() + 1)", "a**3", "a**-2", "m.xlogy(a, p)", "a.lerp(b, p)", "a.addcdiv(b, p, value=0.3)"),
        "F.smooth_l1_loss(a, b, reduction='none', beta=0.7)",
        "F.binary_cross_entropy(p, p.flip(0).detach(), reduction='none')",
    ],
)
def test_values_and_gradients_err_at_most_four_times_as_much_as_pytorchs(expression):
    rng = np.random.default_rng(2)
    arrays = np.float32([rng.normal(0, 3, 5000), rng.normal(0, 3, 5000), rng.uniform(0.01, 0.99, 5000)])

    def results(m, dtype):
        a, b, p = inputs = [m.tensor(array.astype(dtype), requires_grad=True) for array in arrays]
        y = eval(expression, {"m": m, "F": m.nn.functional, "a": a, "b": b, "p": p})
        gradients = m.autograd.grad(y.sum(), inputs, allow_unused=True)
        return [value.detach().numpy() for value in (y, *gradients) if value is not None]

    rounding = np.finfo(np.float32).eps / 8  # what PyTorch may avoid by luck
    for ours, theirs, exact in zip(results(pydl, "f4"), results(torch, "f4"), results(torch, "f8"), strict=True):
        error, allowed = (np.linalg.norm(values - exact) / np.linalg.norm(exact) for values in (ours, theirs))
        assert error <= 4 * max(allowed, rounding)


@pytest.mark.parametrize("name", ["exp", "log1p", "tanh", "erf", "sin", "sigmoid"])
def test_result_does_not_depend_on_the_position_in_a_vector(name, inputs):
    function, x = getattr(pydl, name), pydl.from_numpy(inputs[::811].copy())
    np.testing.assert_array_equal(function(x).numpy(), np.float32([function(element).item() for element in x]))
