"""Padding, triangles and running extremes, in the layouts and at the limits that the table of cases does not reach."""

import math
from collections import deque

import pytest
import torch

import pydl
from tests.oracle import assert_close, to_pydl


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("amounts", [(3, 2, 0, 4), (-1, 3, 2, -2), (0, 0, 0, 0)], ids=str)
def test_pad_of_a_convolution_has_two_derivatives(mode, amounts, device):
    def results(m, x, weight):
        image = m.nn.functional.conv2d(x, weight).detach().requires_grad_()
        padded = m.nn.functional.pad(image, amounts, mode)
        (first,) = m.autograd.grad((padded**3).sum(), image, create_graph=True)
        return padded, first, m.autograd.grad(first.square().sum(), image)[0]

    inputs = torch.randint(-1, 2, (2, 2, 6, 5)).float(), torch.randint(-1, 2, (3, 2, 1, 1)).float()
    assert_close(results(pydl, *(to_pydl(x).to(device) for x in inputs)), results(torch, *inputs))


def test_pad_of_nothing_is_all_border(device):
    assert pydl.nn.functional.pad(pydl.zeros(0, 1, device=device), (1, 0, 1, 1), value=7).tolist() == [[7, 7]] * 2


@pytest.mark.parametrize("name", ["tril", "triu"])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (5, 3), (3, 5)], ids=str)
def test_triangles_at_every_diagonal(name, shape, device):
    x = torch.arange(1.0, 1 + math.prod(shape)).view(shape)
    for diagonal in (*range(-6, 7), -(2**40), 2**40):
        for view in (lambda x: x, lambda x: x.t()):
            assert_close(getattr(view(to_pydl(x).to(device)), name)(diagonal), getattr(view(x), name)(diagonal))
        indices = getattr(pydl, f"{name}_indices")(*shape, diagonal, device=device)
        assert_close(indices, getattr(x, name)(diagonal).nonzero().t())


@pytest.mark.parametrize("dim", [0, 1])
def test_running_extremes_of_long_lanes(dim, device):
    x = torch.randint(-40, 40, (70, 101)).float()
    x[40, 50] = x[60, 50] = x[40, 90] = math.nan
    for name in ("cummax", "cummin"):
        assert_close(tuple(getattr(to_pydl(x).to(device), name)(dim)), tuple(getattr(x, name)(dim)), rtol=0, atol=0)


def test_a_factor_may_come_first_as_in_old_programs(device):
    x, y = pydl.ones(2, device=device), pydl.full((2,), 4.0, device=device)
    assert x.add_(-0.5, y).sub_(2, y).addcmul_(0.5, y, y).addcdiv_(3, y, y).tolist() == [2, 2]
    with pytest.raises(TypeError, match="one factor"):
        x.add_(y, y)


@pytest.mark.parametrize(
    "expression",
    [
        "x.tensor_split([3, 1, -2, 99], 1)",
        "x.tensor_split(m.tensor([1, 1, 4]), -1)",
        "x.tensor_split(m.tensor(7))",
        "x.diag_embed(-2, 2, 0)",
        "x.diag_embed(1, 0, 1).stride()",
        "[x.rot90(k, (1, 0)) for k in range(-5, 5)]",
        "x.t().repeat_interleave(m.tensor([2, 0, 0, 40, 1], dtype=m.int32, device=x.device), 0, output_size=43)",
        "x.repeat_interleave(m.zeros(3, dtype=m.int64, device=x.device), 0)",
        "m.meshgrid(x[0], x[:, 0], x[0, 0], indexing='xy')",
        "m.cartesian_prod(x[0], x[:, 0], x[1, :2])",
        "m.triu_indices(700, 9, -650, dtype=m.int32, device=x.device)",
        "m.tril_indices(5, 2**40, 1, device=x.device)",
    ],
)
def test_shape_functions(expression, device):
    x = torch.randn(3, 5)
    assert_close(eval(expression, {"m": pydl, "x": to_pydl(x, device)}), eval(expression, {"m": torch, "x": x}))


@pytest.mark.parametrize("name", ["hstack", "vstack", "dstack", "column_stack"])
def test_stacking_a_sequence_that_is_no_list(name):
    x = torch.randn(3)
    assert_close(getattr(pydl, name)(deque([to_pydl(x)] * 2)), getattr(torch, name)([x, x]))
