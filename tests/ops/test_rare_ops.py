"""Rarely used functions, older spellings, and the keywords that all functions share."""

import inspect
import math
import pickle

import pytest
import torch

import pydl
from tests.oracle import assert_close, to_pydl

# Each runs with `lib` as either library. x is (3, 4), v is (4,), and i is (3, 4) with values below 3.
EXPRESSIONS = [
    "lib.addbmm(x @ x.T, x.view(2, 3, 2), x.view(2, 2, 3), beta=0.5, alpha=2)",
    "lib.arcsinh(x) + x.tanh().arctanh() + (x * x + 2).arccosh()",
    "lib.block_diag(x, v, v[0])",
    "lib.combinations(v, 3) + lib.combinations(v[:2], 3, True)",
    "lib.diagflat(x, -1)",
    "lib.ger(v, v) * lib.vdot(v, v)",
    "lib.ldexp(x, i * 1.0) + lib.logaddexp2(x, v) + lib.rsub(x, v, alpha=2)",
    "lib.msort(lib.row_stack([x, v]))",
    "lib.select_scatter(x, v, 0, -1) + lib.slice_scatter(x, x[:, :2] * 2, -1, 1, step=2)",
    "lib.trapezoid(x, v).sum() + lib.trapz(x, dx=2, dim=0)",
    "lib.stack(lib.unravel_index(i * 5, (2, 3, 2)))",
    "lib.stack([lib.hann_window(5), lib.hann_window(5, False), lib.hamming_window(5), lib.hann_window(1).expand(5)])",
    "x.sum_to_size(3, 1) * x.sum_to_size((4,))",
    "lib.relu_(x * 2) + lib.tanh_(x * 1) + lib.selu(x) + lib.layer_norm(x, (4,)) + lib.dropout(x, 0.5, False)",
    "x.detach().clone().resize_(2, 3)",
    "x.detach().clone().resize_(5, 4)[:3]",
    "x.new_empty(0).set_(x.detach())",
    "i.cpu().clone().apply_(lambda value: value + 1)",
    *(
        f"lib.scatter_reduce({args}, {reduce!r}, include_self={own})"
        for args in (
            "x, 0, i[:2], x.flip(1)[1:] * 2",
            "x.round(), 1, i, x.flip(0).round() + 0 * v",
            "i, 1, i[:2, :3], i - 3",
        )
        for reduce in ("sum", "prod", "mean", "amax", "amin")
        for own in (True, False)
        if own or "round" not in args  # PyTorch counts a value that is left out among the ties
    ),
    "x.clone().index_reduce_(1, i[0], x * 2, 'amax')",
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_value_and_gradient(expression, device):
    theirs = {"x": torch.randn(3, 4, requires_grad=True), "v": torch.randn(4, requires_grad=True)}
    theirs["i"] = torch.randint(3, (3, 4))
    ours = {name: to_pydl(tensor, device) for name, tensor in theirs.items()}
    result, expected = eval(expression, {"lib": pydl, **ours}), eval(expression, {"lib": torch, **theirs})
    assert_close(result, expected)
    if expected.requires_grad:
        upstream = torch.randn_like(expected)
        result.backward(to_pydl(upstream, device))
        expected.backward(upstream)
        assert_close([t.grad for t in ours.values()], [t.grad for t in theirs.values()], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-11)])
@pytest.mark.parametrize(
    ("name", "points", "edges"),
    [
        ("sinc", [-2.3, 0, 0.4, 7.5], []),
        ("erfc", [-3, -0.2, 0, 1.4, 1.6, 3, 8], [math.inf, -math.inf]),
        ("erfinv", [-0.999999, -0.6, -1e-4, 0, 1e-9, 0.3, 0.9], [1, -1, 1.5]),
        ("lgamma", [-7.25, -0.5, 1e-6, 0.5, 1, 2, 3.7, 1e4], [0, -2, math.inf]),
        ("digamma", [-7.25, -0.3, 1e-3, 0.5, 1, 3.7, 1e4], [0, -2, math.inf]),
    ],
)
def test_special_functions(name, points, edges, dtype, tolerance):
    x = torch.tensor([*points, *edges, math.nan], dtype=dtype, requires_grad=True)
    ours, wide = to_pydl(x), x.detach().double().requires_grad_()
    result, expected = getattr(pydl, name)(ours), getattr(torch, name)(wide)
    floor = 0 if name.startswith("erf") else tolerance
    assert_close(result, expected.to(dtype), rtol=tolerance, atol=floor)
    result.sum().backward()
    expected.sum().backward()
    # The slope of PyTorch's own digamma is good to about 1e-9.
    assert_close(ours.grad[: len(points)], wide.grad[: len(points)].to(dtype), rtol=10 * tolerance + 1e-9, atol=floor)


def test_draws_have_their_distributions(device):
    assert pydl.empty(4000, device=device).geometric_(0.25).mean().item() == pytest.approx(4, abs=0.25)
    draws = pydl.empty(4000, device=device).cauchy_(1, 2).sort().values
    assert draws[[1000, 2000, 3000]].tolist() == pytest.approx([-1, 1, 3], abs=0.3)


def test_out(device):
    x, out = pydl.randn(3, 4, device=device), pydl.empty(0, device=device)
    assert pydl.add(x, 1, out=out) is out
    assert_close(out, x + 1)
    whole = pydl.zeros(3, 6, device=device)
    pydl.mm(x, x.T, out=whole[:, ::2])
    assert_close(whole[:, ::2], x @ x.T)
    pair = pydl.empty(3, device=device), pydl.empty(3, dtype=pydl.int64, device=device)
    assert pydl.max(x, 1, out=pair).indices is pair[1]
    assert_close(pair, x.max(1))
    assert pydl.eye(2, out=pair[1], layout=x.layout).tolist() == [[1, 0], [0, 1]]
    assert_close(pydl.neg(x, out=None), -x)
    with pytest.raises(TypeError, match=r"cannot be stored in pydl\.int64"):
        pydl.exp(x, out=pair[1])
    with pytest.raises(ValueError, match="cannot be differentiated"):
        pydl.exp(x.requires_grad_(), out=out)


def test_functions_keep_their_identity():
    assert pickle.loads(pickle.dumps([pydl.tanh, pydl.eye])) == [pydl.tanh, pydl.eye]
    assert "steps" in inspect.signature(pydl.linspace).parameters
    assert pydl.linspace.__doc__.startswith("`steps`")


def test_the_default_device(device):
    with pydl.device(device):
        made = [pydl.zeros(1), pydl.tensor([1]), pydl.randperm(2), *pydl.nn.BatchNorm1d(2).state_dict().values()]
        assert {tensor.device for tensor in made} == {pydl.get_default_device()}
        assert made[0].device.type == device
        with pydl.device("cpu"):
            assert not pydl.ones(1).is_cuda
        assert pydl.ones(1).device.type == device
        assert not pydl.ones(1, device="cpu").is_cuda
    assert not pydl.ones(1).is_cuda


def test_older_spellings(device):
    kind = pydl.cuda.FloatTensor if device == "cuda" else pydl.FloatTensor
    for tensor in (kind(2, 3), pydl.arange(3).type(kind), pydl.autograd.Variable(kind([1]))):
        assert isinstance(tensor, kind) and isinstance(tensor, pydl.autograd.Variable)
        assert (tensor.device.type, tensor.dtype) == (device, pydl.float32)
    try:
        pydl.set_default_tensor_type("torch.DoubleTensor")
        assert pydl.ones(1).dtype is pydl.float64
    finally:
        pydl.set_default_tensor_type(pydl.FloatTensor)
    with pytest.raises(NotImplementedError, match=r"pydl\.distributed"):
        pydl.nn.Linear(1, 1).share_memory()
