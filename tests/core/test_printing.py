import math

import pytest
import torch

import pydl
from tests.oracle import to_pydl

SAMPLES = [
    torch.tensor(1.5),
    torch.tensor([1.0, -20, 0]),
    torch.tensor([1e-5, 1.0]),
    torch.tensor([1e9, 2e9]),
    torch.tensor([0.5, math.nan, -math.inf]),
    torch.zeros(2, 2),
    torch.tensor([[True, False]]),
    torch.arange(-5, 60),
    torch.arange(24, dtype=torch.int32).view(2, 3, 4),
    torch.arange(5000).view(10, 50, 10) / 7,
    torch.arange(2000).view(2, 1000),
    torch.linspace(-1, 1, 40, dtype=torch.float64).requires_grad_(),
    torch.ones(0),
    torch.ones(2, 0, dtype=torch.int64),
]


@pytest.mark.parametrize(
    "options", [{}, {"precision": 2, "linewidth": 40}, {"sci_mode": True}, {"threshold": 5, "edgeitems": 1}]
)
@pytest.mark.parametrize("sample", SAMPLES)
def test_repr(sample, options):
    try:
        for m in (pydl, torch):
            m.set_printoptions(**options)
        assert str(to_pydl(sample)) == repr(to_pydl(sample)) == repr(sample).replace("torch", "pydl")
    finally:
        for m in (pydl, torch):
            m.set_printoptions(profile="default")


def test_repr_names_the_last_op():
    assert repr(pydl.ones(1, requires_grad=True).exp()).startswith("tensor([2.7183], grad_fn=<ExpBackward")


def test_repr_reads_only_what_it_shows():
    assert repr(pydl.ones(1).expand(10**5, 10**5)).count("1.") == 36


def test_format():
    assert f"{pydl.tensor(2.5):.2f} {pydl.tensor(3)} {pydl.tensor([0.5]):.0%}" == "2.50 3 50%"
    assert f"{pydl.ones(2)}" == "tensor([1., 1.])"
    assert repr(pydl.ones(2, 3).shape) == "pydl.Size([2, 3])"
