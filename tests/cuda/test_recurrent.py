"""The ways in which the GPU shares out a recurrent layer, and the range and accuracy of its products."""

import pytest
import torch

import pydl
from pydl import nn
from tests.cuda.precision import matmul_precision
from tests.nn.parity import Draw
from tests.nn.test_rnn import compare, random_state
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.gpu


def multiprocessors():
    return pydl.cuda.get_device_properties().multi_processor_count


def check(name, steps, batch, hidden, both, packed):
    draw = Draw(0, "cuda")
    x, state = draw.normal(steps, batch, 3), random_state(draw, name, 1 + both, batch, hidden)
    lengths = draw.ints(batch, 1, steps) if packed else None
    compare(draw, lambda nn: getattr(nn, name)(3, hidden, bidirectional=both), x, state, lengths)


@pytest.mark.parametrize(
    ("name", "steps", "rows", "hidden", "both", "packed"),
    [
        ("LSTM", 6, 1, 30, False, False),
        ("GRU", 5, 3, 41, True, True),
        ("LSTM", 3, 15, 13, False, False),
        ("RNN", 4, 70, 3, True, True),
        ("GRU", 3, 37, 18, False, True),
        ("LSTM", 3, 5, 101, True, False),
        ("LSTM", 5, 7, 61, False, True),
        ("RNN", 5, 1, 290, False, False),
    ],
)
def test_rows_for_each_multiprocessor(name, steps, rows, hidden, both, packed):
    """From one tile for a group to several chunks of several tiles, the last of them ragged or empty."""
    check(name, steps, rows * multiprocessors() - 1, hidden, both, packed)


@pytest.mark.parametrize(("name", "both", "packed"), [("LSTM", False, False), ("GRU", True, True)])
@pytest.mark.parametrize("units", [3, 5, 8, 16, 31, 41])
def test_units_for_each_multiprocessor(name, both, packed, units):
    """From several groups, over a launch for each direction, to weights that do not fit the chip."""
    check(name, 3, 9, min(units * multiprocessors() - 1, 1500), both, packed)


def run(library, layer, x, state, upstream):
    x, state = x.requires_grad_(), [part.requires_grad_() for part in state]
    y = layer(x, tuple(state) if len(state) == 2 else state[0])[0]
    return [y.detach(), *library.autograd.grad(y, [x, *state, *layer.parameters()], upstream)]


def both_results(theirs, x, state, upstream):
    """pydl's output and gradients, and the exact ones."""
    options = {"nonlinearity": theirs.nonlinearity} if isinstance(theirs, torch.nn.RNN) else {}
    ours = getattr(nn, type(theirs).__name__)(theirs.input_size, theirs.hidden_size, bias=theirs.bias, **options).cuda()
    ours.load_state_dict({key: to_pydl(value) for key, value in theirs.state_dict().items()})
    mine = run(pydl, ours, to_pydl(x, "cuda"), [to_pydl(part, "cuda") for part in state], to_pydl(upstream, "cuda"))
    exact = run(torch, theirs.double(), x.double(), [part.double() for part in state], upstream.double())
    return [torch.from_numpy(each.cpu().numpy()).double() for each in mine], exact


@pytest.mark.parametrize(("precision", "bound"), [("highest", 8 * 2.0**-24), ("high", 2.0**-10), ("medium", 2.0**-7)])
@pytest.mark.parametrize(("steps", "rows", "hidden"), [(8, 1, 70), (3, 7, 61), (3, 1, 29), (3, 1, 127)])
def test_accuracy(precision, bound, steps, rows, hidden):
    shape = steps, rows * multiprocessors(), hidden
    layer, x, state = torch.nn.LSTM(3, hidden), torch.randn(*shape[:2], 3), list(torch.randn(2, 1, *shape[1:]))
    with matmul_precision(precision):
        results = both_results(layer, x, state, torch.randn(shape))
    for mine, exact in zip(*results, strict=True):
        assert (mine - exact).norm() < bound * exact.norm()


@pytest.mark.parametrize("weight_scale", [1e-6, 1, 1e6])
def test_each_row_keeps_its_digits_at_any_scale(weight_scale):
    layer, scales = torch.nn.RNN(3, 40, nonlinearity="relu", bias=False), torch.logspace(-18, 18, 7)[:, None]
    layer.weight_hh_l0.data *= weight_scale
    x, h, upstream = torch.randn(2, 7, 3) * scales, torch.randn(1, 7, 40) * scales, torch.randn(2, 7, 40) / scales
    mine, exact = both_results(layer, x, [h], upstream)
    for a, b in zip(mine[:3], exact[:3], strict=True):
        assert ((a - b).norm(dim=2) <= 1e-6 * b.norm(dim=2)).all()


@pytest.mark.parametrize("where", ["state", "weight"])
def test_an_infinity_saturates_the_gates(where):
    layer, x, state = torch.nn.LSTM(3, 40), torch.randn(3, 2, 3), list(torch.randn(2, 1, 2, 40))
    (state[0][0] if where == "state" else layer.weight_hh_l0.data)[1, 35] = torch.inf
    if where == "weight":
        state[0].abs_(), layer.bias_ih_l0.data.fill_(2), state[1].abs_()  # so that no h is zero
    mine, exact = both_results(layer, x, state, torch.randn(3, 2, 40))
    assert exact[0].isfinite().all()
    torch.testing.assert_close(mine[0], exact[0], rtol=0, atol=1e-6)


def test_results_repeat_bit_for_bit():
    steps, hidden = min(multiprocessors(), 50), min(12 * multiprocessors(), 650)
    layer, x = nn.LSTM(3, hidden).cuda(), pydl.randn(steps, multiprocessors(), 3, device="cuda")
    state, upstream = (
        pydl.randn(2, 1, x.shape[1], hidden, device="cuda"),
        pydl.randn(*x.shape[:2], hidden, device="cuda"),
    )
    first, *others = (run(pydl, layer, x, [part.clone() for part in state], upstream) for _ in range(3))
    for other in others:
        assert_close(other, first, rtol=0, atol=0)
