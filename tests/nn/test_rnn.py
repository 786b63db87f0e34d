"""Recurrent layers and cells."""

import copy

import pytest
import torch

import pydl
from pydl import nn
from pydl.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from tests.nn.parity import Draw, seeds
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.kernels

KINDS = [("LSTM", {}), ("GRU", {}), ("RNN", {}), ("LSTM", {}), ("GRU", {}), ("RNN", {"nonlinearity": "relu"})]


@pytest.fixture
def threads():
    before = pydl.get_num_threads()
    yield pydl.set_num_threads
    pydl.set_num_threads(before)


def flat(state):
    return list(state) if isinstance(state, tuple) else [state]


def compare(draw, make, x, state, lengths=None, used=slice(None)):
    """Compares all results of `make(nn)`, and the gradients that come from the `used` ones."""
    theirs = make(torch.nn).to(draw.dtype)
    ours = make(nn).to(draw.device, pydl.float64 if draw.dtype == torch.float64 else pydl.float32)
    ours.load_state_dict({key: to_pydl(value) for key, value in theirs.state_dict().items()})
    theirs.double()

    def run(library, layer, x, *state):
        rnn, hx = library.nn.utils.rnn, state if len(state) == 2 else next(iter(state), None)
        if "Cell" in type(layer).__name__:
            return flat(layer(x, hx))
        if lengths is None:
            y, final = layer(x, hx)
            return [y, *flat(final)]
        y, final = layer(rnn.pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False), hx)
        return [rnn.pad_packed_sequence(y, layer.batch_first)[0], *flat(final)]

    a = [to_pydl(each, draw.device) for each in (x, *state)]
    b = [each.detach().double().requires_grad_(each.requires_grad) for each in (x, *state)]
    results, expected = run(pydl, ours, *map(draw.restride, a)), run(torch, theirs, *b)
    with pydl.no_grad():
        unrecorded = run(pydl, ours, *a)
    for result, again, right in zip(results, unrecorded, expected, strict=True):
        draw.close(result, right)
        draw.close(again, right)
    upstream = [draw.normal(*each.shape, grad=False) for each in expected[used]]
    pydl.autograd.backward(results[used], [draw.restride(to_pydl(each, draw.device)) for each in upstream])
    torch.autograd.backward(expected[used], [each.double() for each in upstream])
    for number, (mine, right) in enumerate(zip([*a, *ours.parameters()], [*b, *theirs.parameters()], strict=True)):
        draw.close(mine.grad, right.grad, f"gradient {number}")


def random_state(draw, name, *shape):
    return [draw.normal(*shape, grad=draw.random() < 0.7) for _ in range(1 + name.startswith("LSTM"))]


@seeds(42)
def test_layers(seed, device):
    draw = Draw(seed, device)
    name, options = KINDS[seed // 7]
    steps, batch, inputs = draw.randint(1, 6), draw.randint(1, draw.choice([3, 19])), draw.randint(1, 20)
    hidden, layers = draw.randint(1, draw.choice([6, 40]) if device == "cuda" else 90), draw.choice([1, 1, 2, 3])
    options = options | {"bias": draw.random() < 0.8, "batch_first": draw.flip(), "bidirectional": draw.flip()}
    form = draw.choice(["full", "full", "packed", "packed", "unbatched"])
    rows = () if form == "unbatched" else (batch,)
    x = draw.normal(*((*rows, steps) if options["batch_first"] else (steps, *rows)), inputs, grad=draw.random() < 0.8)
    state = random_state(draw, name, layers * (1 + options["bidirectional"]), *rows, hidden) if draw.flip() else []
    lengths = list(draw.ints(batch, 1, steps)) if form == "packed" else None
    used = draw.choice([slice(None), slice(None), slice(1), slice(-1, None)])
    compare(draw, lambda nn: getattr(nn, name)(inputs, hidden, layers, **options), x, state, lengths, used)


@seeds(18)
def test_cells(seed, device):
    draw = Draw(seed, device)
    name, options = KINDS[seed // 3]
    rows, inputs, hidden, bias = draw.batch(11), draw.randint(1, 20), draw.channels(), draw.random() < 0.8
    state = random_state(draw, name, *rows, hidden) if seed % 3 else []
    cell = f"{name}Cell"
    compare(draw, lambda nn: getattr(nn, cell)(inputs, hidden, bias, **options), draw.normal(*rows, inputs), state)


@pytest.mark.parametrize("count", [1, 2, 3, 8])
@pytest.mark.parametrize(
    ("name", "steps", "batch", "hidden", "both"),
    [("LSTM", 9, 21, 70, True), ("GRU", 5, 9, 133, False), ("LSTM", 3, 7, 330, False), ("GRU", 1, 5, 200, True)],
)
def test_ways_to_share_the_work(name, steps, batch, hidden, both, count, threads):
    """By directions, by rows, by units and by a mix; with weights that stay in the cache, and that do not."""
    threads(count)
    draw = Draw(0, "cpu")
    x, state = draw.normal(steps, batch, 5), random_state(draw, name, 1 + both, batch, hidden)
    compare(draw, lambda nn: getattr(nn, name)(5, hidden, bidirectional=both), x, state, draw.ints(batch, 1, steps))


@pytest.mark.gpu
def test_a_step_replays_as_a_graph():
    layer, x = nn.LSTM(3, 5, 2, bidirectional=True).cuda(), pydl.zeros(4, 2, 3, device="cuda")

    def gradients():
        return pydl.autograd.grad(layer(x)[0].square().sum(), list(layer.parameters()))

    graph = pydl.cuda.CUDAGraph()
    with pydl.cuda.graph(graph):
        replayed = gradients()
    x.normal_()
    graph.replay()
    assert_close(replayed, gradients(), rtol=0, atol=0)


def test_padding_does_not_reach_the_states(device):
    layer = nn.LSTM(1, 4, bidirectional=True).to(device)
    padded = pydl.tensor([1.0, 2.0, 0.0, 0.0], device=device).view(4, 1, 1)
    expected = layer(padded[:2])[1]
    assert_close(layer(pack_padded_sequence(padded, [2]))[1], expected)
    assert (layer(padded)[1][0] != expected[0]).any(2).all()


@pytest.mark.parametrize("lengths", [[2, 0], [0, 2], [0, 0]])
@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_an_empty_sequence_keeps_its_state(name, lengths, device):
    layer = getattr(nn, name)(3, 4, 2, bidirectional=True).to(device)
    x = pydl.randn(2, 2, 3, device=device, requires_grad=True)
    state = [pydl.randn(4, 2, 4, device=device, requires_grad=True) for _ in range(1 + (name == "LSTM"))]
    packed = pack_padded_sequence(x, lengths, enforce_sorted=lengths != [0, 2])
    output, final = layer(packed, tuple(state) if name == "LSTM" else state[0])
    y, counted = pad_packed_sequence(output, total_length=2)
    (y.sum() + sum(part.sum() for part in flat(final))).backward()
    assert counted.tolist() == lengths
    for row, length in enumerate(lengths):
        own = [part[:, row] for part in state]
        if length:
            alone, alone_final = layer(x[:, row], tuple(own) if name == "LSTM" else own[0])
            assert_close([y[:, row], *(part[:, row] for part in flat(final))], [alone, *flat(alone_final)])
        else:
            assert not y[:, row].any() and not x.grad[:, row].any()
            assert_close([part[:, row] for part in flat(final)], own, rtol=0, atol=0)
            assert all((part.grad[:, row] == 1).all() for part in state)


@pytest.mark.parametrize("shape", [(0, 2, 3), (5, 0, 3)])
def test_no_tokens(shape, device):
    layer, h = nn.GRU(3, 4).to(device), pydl.randn(1, shape[1], 4, device=device)
    y, final = layer(pydl.zeros(shape, device=device), h)
    assert y.shape == (*shape[:2], 4)
    assert_close(final, h)
    y.sum().backward()
    assert not any(parameter.grad.any() for parameter in layer.parameters())


def test_dropout_falls_between_layers_in_training(device):
    stack, x = nn.GRU(3, 6, 2, dropout=0.5).to(device), pydl.randn(4, 2, 3, device=device)
    first, second = nn.GRU(3, 6).to(device), nn.GRU(6, 6).to(device)
    for layer, weights in zip((first, second), stack.all_weights, strict=True):
        layer.load_state_dict(dict(zip(layer.state_dict(), weights, strict=True)))
    pydl.manual_seed(1)
    expected = second(nn.functional.dropout(first(x)[0], 0.5))[0]
    pydl.manual_seed(1)
    assert_close(stack(x)[0], expected)
    assert_close(stack.eval()(x)[0], second(first(x)[0])[0])


def test_saturated_gates_stay_finite_and_nan_stays_in_its_row(device):
    layer = nn.LSTM(2, 5).to(device)
    x = pydl.tensor([[[1e30, -1e30], [-1e4, 1e4], [float("nan"), 0]]] * 3, device=device, requires_grad=True)
    y = layer(x)[0]
    y.sum().backward()
    assert y[:, :2].isfinite().all() and x.grad[:, :2].isfinite().all()
    assert y[:, 2].isnan().all()


def test_the_tape(device):
    layer, x = nn.LSTM(3, 4).to(device), pydl.randn(5, 2, 3, device=device, requires_grad=True)
    y = layer(x)[0]
    (once,) = pydl.autograd.grad(y.sum(), x, retain_graph=True)
    assert_close(pydl.autograd.grad(y.mul_(2).sum(), x, retain_graph=True)[0], 2 * once)
    with pytest.raises(NotImplementedError, match=r"LSTM.*create_graph"):
        pydl.autograd.grad(y.sum(), x, create_graph=True)
    with pydl.no_grad():
        layer.weight_hh_l0.mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.LSTM(3, 4, 2, True, True, 0.25, True),
        lambda nn: nn.GRU(input_size=3, hidden_size=4, bias=False),
        lambda nn: nn.RNN(3, 4, 2, "relu", False, bidirectional=True),
        lambda nn: nn.RNNCell(3, 4, False, "relu"),
        lambda nn: nn.LSTMCell(3, 4),
    ],
)
def test_parameters_and_repr_match_pytorch(make):
    ours, theirs = copy.deepcopy(make(nn)), make(torch.nn)
    assert repr(ours) == repr(theirs)
    assert [(k, v.shape) for k, v in ours.state_dict().items()] == [
        (k, v.shape) for k, v in theirs.state_dict().items()
    ]
    assert 0.4 < nn.utils.parameters_to_vector(ours.parameters()).abs().max() <= 0.5


X, H = pydl.zeros(5, 2, 3), pydl.zeros(1, 2, 4)


def packed(*batch_sizes):
    return nn.utils.rnn.PackedSequence(pydl.zeros(3, 3), pydl.tensor(batch_sizes))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.GRU(3, 4, proj_size=2), ValueError, "proj_size"),
        (lambda: nn.LSTM(3, 0), ValueError, "hidden_size must be at least 1"),
        (lambda: nn.GRU(3, 4, 2, dropout=1.5), ValueError, "dropout"),
        (lambda: nn.RNN(3, 4, nonlinearity="gelu"), ValueError, "nonlinearity"),
        (lambda: nn.GRU(7, 4)(X), ValueError, "input_size is 7, but the input has 3"),
        (lambda: nn.GRU(3, 4)(X[None]), ValueError, "2 or 3 axes"),
        (lambda: nn.GRU(3, 4)(X.double()), TypeError, "float64"),
        (lambda: nn.GRU(3, 4)(X.long()), TypeError, "int64"),
        (lambda: nn.GRU(3, 4, batch_first=True)(X, H), ValueError, r"h must have shape \(1, 5, 4\), not \(1, 2, 4\)"),
        (lambda: nn.GRU(3, 4)(X, (H, H)), TypeError, "one tensor"),
        (lambda: nn.LSTM(3, 4)(X, H), TypeError, r"pair of tensors \(h, c\)"),
        (lambda: nn.LSTM(3, 4)(X, (H, H[0])), ValueError, "c must have shape"),
        (lambda: nn.GRUCell(3, 4)(X), ValueError, "1 or 2 axes"),
        (lambda: nn.GRU(3, 4)(packed(1, 2)), ValueError, "step 1 has 2"),
        (lambda: nn.GRU(3, 4)(packed(2, 2)), ValueError, "add up to 4, but the packed data has 3"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_dropout_on_one_layer_warns():
    with pytest.warns(UserWarning, match="no effect"):
        nn.LSTM(3, 4, dropout=0.5)
