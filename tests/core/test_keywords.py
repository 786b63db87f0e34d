"""Keyword arguments of the extension's functions, which are put in their places before pybind11 sees them."""

import pytest
import torch

import pydl


@pytest.mark.parametrize(
    "call",
    [
        lambda m, x: x.sum(dim=1),
        lambda m, x: x.sum(keepdim=True, dim=0),
        lambda m, x: m.sum(dim=1, input=x),
        lambda m, x: x.sum(1, dtype=m.float64),
        lambda m, x: x.flatten(end_dim=1),
        lambda m, x: m.topk(x, 2, largest=False).values,
        lambda m, x: m.add(x, other=x, alpha=2),
        lambda m, x: x.sum(**{"".join(["d", "im"]): 2}),
    ],
)
def test_keywords_reach_their_parameters(call):
    ours, theirs = (call(m, m.arange(24.0).view(2, 3, 4)) for m in (pydl, torch))
    assert (ours.tolist(), ours.numpy().dtype) == (theirs.tolist(), theirs.numpy().dtype)


@pytest.mark.parametrize(
    ("args", "keywords"),
    [((1,), {"dim": 0}), ((), {"dims": 0}), ((), {"dim\0": 0}), ((), {"dím": 0}), ((0, 1, 2, 3, 4), {"length": 1})],
)
def test_wrong_keywords_are_refused(args, keywords):
    with pytest.raises(TypeError):
        pydl.ones(2, 2).unsqueeze(*args, **keywords)


def test_a_missing_argument_is_refused():
    with pytest.raises(TypeError):
        pydl.ones(2, 2).narrow(0, length=1)
