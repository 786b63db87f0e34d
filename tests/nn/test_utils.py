import math

import pytest
import torch

import pydl
from pydl import nn
from pydl.nn import utils
from tests.oracle import assert_close, to_pydl


def with_gradient(values, device="cpu"):
    parameter = nn.Parameter(pydl.zeros(len(values), device=device))
    parameter.grad = pydl.tensor(values, device=device)
    return parameter


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("norm", (1,)),
        ("norm", (100,)),
        ("norm", (0.5, 1)),
        ("norm", (0.5, 3)),
        ("norm", (0.5, "inf")),
        ("value", (0.5,)),
    ],
)
def test_clipping(device, name, arguments):
    theirs = [torch.zeros(shape, requires_grad=True) for shape in [(3, 4), (), (2, 3, 2, 2), (5,)]]
    ours = [to_pydl(parameter, device) for parameter in theirs]
    for a, b in zip(ours[:-1], theirs, strict=False):
        b.grad = torch.randn(b.shape)
        a.grad = to_pydl(b.grad, device)
    name = f"clip_grad_{name}_"
    assert_close(getattr(utils, name)(iter(ours), *arguments), getattr(torch.nn.utils, name)(theirs, *arguments))
    assert_close([a.grad for a in ours], [b.grad for b in theirs])


@pytest.mark.parametrize(("p", "norm"), [(2, 5), (3, 91 ** (1 / 3))])
def test_huge_gradients_keep_their_direction(device, p, norm):
    parameter = with_gradient([3e20, 4e20], device)
    assert utils.clip_grad_norm_(parameter, 1, p).item() == pytest.approx(norm * 1e20)
    assert parameter.grad.tolist() == pytest.approx([3 / norm, 4 / norm])


@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_non_finite_gradients_are_untouched(device, bad):
    parameters = [with_gradient([bad, 1.0], device), with_gradient([7.0], device)]
    assert_close(utils.clip_grad_norm_(parameters, 1), pydl.tensor(bad))
    assert_close([p.grad for p in parameters], [pydl.tensor([bad, 1.0]), pydl.tensor([7.0])])
    with pytest.raises(RuntimeError, match="non-finite"):
        utils.clip_grad_norm_(parameters, 1, error_if_nonfinite=True)


@pytest.mark.parametrize("clip", [utils.clip_grad_norm_, utils.clip_grad_value_])
def test_used_up_generator_warns_and_negative_limit_raises(clip):
    parameters = nn.Linear(2, 2).parameters()
    clip(parameters, 1)
    with pytest.warns(UserWarning, match="generator"):
        clip(parameters, 1)
    with pytest.raises(ValueError, match="-1"):
        clip(with_gradient([1.0]), -1)


def test_parameter_listed_twice_counts_once():
    parameter = with_gradient([3.0, 4.0])
    assert utils.clip_grad_norm_([parameter, parameter], 1).item() == pytest.approx(5)
    assert parameter.grad.tolist() == pytest.approx([0.6, 0.8])


def test_vector_round_trip(device):
    layer, vector = nn.Linear(2, 3, device=device), pydl.arange(9.0, device=device)
    utils.vector_to_parameters(vector, layer.parameters())
    assert layer.bias.tolist() == [6, 7, 8]
    assert_close(utils.parameters_to_vector(layer.parameters()), vector)
    with pytest.raises(ValueError, match=r"\(9,\)"):
        utils.vector_to_parameters(vector[:8], layer.parameters())
