import inspect

import pytest
import torch

import pydl
from pydl import nn
from tests.oracle import assert_close, to_pydl

# PyTorch's private and long-deprecated arguments, which pydl lacks.
LEFT_OUT = {"Hardtanh": {"min_value", "max_value"}, "gumbel_softmax": {"eps"}, "normalize": {"out"}}
# Arguments that only pydl has.
ADDED = {"linear_cross_entropy": {"after_bias"}}


def arguments(function, without=()):
    parameters = inspect.signature(function).parameters.values()
    # A default that is a function is each library's own, so it goes by its name.
    return [
        (p.name, getattr(p.default, "__name__", p.default))
        for p in parameters
        if p.name not in {"_stacklevel", *without}
    ]


@pytest.mark.parametrize("module", ["modules", "functional", "init", "utils"])
def test_names_order_and_defaults_match_pytorch(module):
    ours, theirs = {}, {}
    for name, value in vars(getattr(nn, module)).items():
        original = getattr(getattr(torch.nn, module), name, None)
        if name.startswith("_") or not getattr(value, "__module__", "").startswith("pydl.nn"):
            continue
        if inspect.isclass(original) or inspect.isfunction(original):
            expected = arguments(original, LEFT_OUT.get(name, ()))
            if [argument for argument, _ in expected] != ["args", "kwargs"]:
                ours[name], theirs[name] = arguments(value, ADDED.get(name, ())), expected
    assert ours
    assert ours == theirs


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("linear", {"input": (2, 3), "weight": (4, 3)}, {"bias": None}),
        (
            "conv2d",
            {"input": (2, 5, 5), "weight": (4, 1, 2, 2)},
            {"stride": 2, "padding": 1, "dilation": 2, "groups": 2},
        ),
        ("conv_transpose2d", {"input": (2, 5, 5), "weight": (2, 1, 2, 2)}, {"stride": 2, "output_padding": 1}),
        ("max_pool2d", {"input": (2, 5, 5)}, {"kernel_size": 2, "ceil_mode": True}),
        ("avg_pool2d", {"input": (2, 5, 5)}, {"kernel_size": 3, "padding": 1}),
        ("adaptive_avg_pool2d", {"input": (2, 5, 5)}, {"output_size": 2}),
        ("batch_norm", {"input": (9, 3)}, {"running_mean": None, "running_var": None, "training": True}),
        ("layer_norm", {"input": (2, 9)}, {"normalized_shape": [9]}),
        ("dropout", {"input": (9,)}, {"p": 0.5, "training": False}),
        ("leaky_relu", {"input": (9,)}, {"negative_slope": 0.5, "inplace": False}),
        ("leaky_relu", {"input": (9,)}, {}),
        ("elu", {"input": (9,)}, {"alpha": 2.0}),
        ("softplus", {"input": (9,)}, {"beta": 2, "threshold": 1}),
    ],
)
def test_kernels_take_pytorchs_keywords(name, shapes, options):
    theirs = {key: torch.randn(shape) for key, shape in shapes.items()}
    ours = {key: to_pydl(tensor) for key, tensor in theirs.items()}
    function = getattr(nn.functional, name)
    assert function is getattr(pydl._C.nn, name)
    assert_close(function(**ours, **options), getattr(torch.nn.functional, name)(**theirs, **options))
