import copy
import math
import pickle

import pytest
import torch

import pydl
from pydl import nn
from tests.nn.parity import seeds
from tests.oracle import assert_close, to_pydl


def calling(make, call):
    """A maker of modules that run call(layer, *inputs) and join its results into one tensor."""

    def wrap(nn):
        class Caller(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = make(nn)

            def forward(self, *inputs):
                results = [x.flatten() for x in call(self.layer, *inputs) if x is not None]
                return (pydl if nn is pydl.nn else torch).cat(results)

        return Caller()

    return wrap


def forbidding(draw, floating, *shape):
    """A mask that leaves every query the first key."""
    mask = draw.between(0, 1, *shape, grad=False) < 0.3
    mask[..., 0] = False
    return draw.normal(*shape, grad=False).masked_fill(mask, -math.inf) if floating else mask


@seeds(24)
def test_multihead_attention(draw):
    heads, depth, batch, queries, keys = draw.ints(5, 1, 5)
    width = heads * depth
    sharing = draw.choice(["all", "key and value", "none", "widths differ"])
    kdim, vdim = draw.ints(2, 1, 9) if sharing == "widths differ" else (width, width)
    keys = queries if sharing == "all" else keys
    options = {name: draw.flip() for name in ("bias", "add_bias_kv", "add_zero_attn", "batch_first")}
    batched, floating = draw.random() < 0.8, draw.flip()

    def sequence(length, size):
        return draw.normal(
            *((length,) if not batched else (batch, length) if options["batch_first"] else (length, batch)), size
        )

    leading = draw.choice([(), (batch * heads if batched else heads,)])
    masks = {
        "attn_mask": forbidding(draw, floating, *leading, queries, keys),
        "key_padding_mask": forbidding(draw, floating, *[batch] * batched, keys),
    }
    masks = {name: mask for name, mask in masks.items() if draw.flip()}
    flags = {"need_weights": draw.flip(), "average_attn_weights": draw.flip()}

    def call(layer, query, key, value, *given):
        key, value = {"all": (query, query), "key and value": (key, key)}.get(sharing, (key, value))
        result, weights = layer(query, key, value, **flags, **dict(zip(masks, given, strict=True)))
        shapes.append([None if x is None else tuple(x.shape) for x in (result, weights)])
        return result, weights

    shapes = []
    make = calling(lambda nn: nn.MultiheadAttention(width, heads, kdim=kdim, vdim=vdim, **options), call)
    draw.module(make, sequence(queries, width), sequence(keys, kdim), sequence(keys, vdim), *masks.values())
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("floating", [True, False])
def test_a_fully_padded_sequence_gets_zero_attention(device, need_weights, floating):
    layer = nn.MultiheadAttention(8, 2, batch_first=True, device=device)
    x = pydl.randn(2, 3, 8, device=device, requires_grad=True)
    padding = pydl.tensor([[False] * 3, [True] * 3], device=device)
    if floating:
        padding = pydl.where(padding, -math.inf, 0.0)
    result, weights = layer(x, x, x, padding, need_weights)
    result[0].sum().backward()
    assert not result[1].any()
    assert not need_weights or not weights[1].any()
    assert all(leaf.grad.isfinite().all() for leaf in (x, *layer.parameters()))


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("added", [True, False])
def test_is_causal_needs_no_mask(device, need_weights, added):
    layer = nn.MultiheadAttention(8, 2, add_bias_kv=added, device=device)
    x = pydl.randn(5, 2, 8, device=device)
    padding = (pydl.arange(5) >= pydl.tensor([[5], [3]])).to(device)
    mask = nn.Transformer.generate_square_subsequent_mask(5, device)
    assert_close(mask, torch.nn.Transformer.generate_square_subsequent_mask(5))
    expected = layer(x, x, x, padding, attn_mask=mask)[0]
    assert pydl.allclose(layer(x, x, x, padding, need_weights, is_causal=True)[0], expected, atol=1e-6)


@pytest.mark.parametrize("need_weights", [True, False])
def test_dropout_only_in_training(need_weights):
    layer, x = nn.MultiheadAttention(8, 2, dropout=0.5), pydl.randn(6, 8)
    for training in (True, False):
        first, second = (layer.train(training)(x, x, x, need_weights=need_weights)[0] for _ in range(2))
        assert pydl.equal(first, second) != training


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@seeds(6)
def test_transformer(draw, seed):
    options = {name: draw.flip() for name in ("batch_first", "norm_first", "bias")}
    options |= {"activation": draw.choice(["relu", "gelu"]), "dropout": 0.0, "dim_feedforward": 10}
    src, tgt = (draw.normal(*((2, length) if options["batch_first"] else (length, 2)), 12) for length in (5, 4))
    masks = [forbidding(draw, False, *shape) for shape in [(5, 5), (4, 4), (4, 5), (2, 5), (2, 4), (2, 5)]]
    if causal := seed % 2 == 0:
        masks[1] = torch.ones(4, 4, dtype=torch.bool).triu(1)
    make = calling(lambda nn: nn.Transformer(12, 3, 2, 1, **options), lambda m, *x: [m(*x, tgt_is_causal=causal)])
    draw.module(make, src, tgt, *masks)


@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.MultiheadAttention(128, 4, add_bias_kv=True, kdim=64),
        lambda nn: nn.TransformerDecoderLayer(128, 4, 256),
        lambda nn: nn.Transformer(128, 4, 1, 1, 256, batch_first=True),
    ],
)
def test_state_has_pytorchs_order_and_spread(make):
    ours, theirs = make(nn).state_dict(), make(torch.nn).state_dict()
    assert list(ours) == list(theirs)
    for key, value in ours.items():
        assert value.std().item() == pytest.approx(theirs[key].std().item(), rel=0.25), key


@pytest.mark.parametrize("activation", ["gelu", nn.functional.relu, nn.Tanh()])
def test_stacked_layers_are_independent_and_can_be_copied(activation):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, activation=activation), 2).eval()
    assert len({parameter.data_ptr() for parameter in encoder.parameters()}) == 24
    x = pydl.randn(3, 8)
    for twin in (copy.deepcopy(encoder), pickle.loads(pickle.dumps(encoder))):
        assert pydl.equal(twin(x), encoder(x))


def test_bad_arguments():
    with pytest.raises(ValueError, match="embed_dim 10 must be a multiple of num_heads 4"):
        nn.MultiheadAttention(10, 4)
    with pytest.raises(ValueError, match="activation must be one of 'relu', 'gelu'"):
        nn.TransformerEncoderLayer(8, 2, activation="swish")
    layer, query, key = nn.MultiheadAttention(8, 2), pydl.zeros(3, 2, 8), pydl.zeros(3, 5, 8)
    with pytest.raises(ValueError, match=r"batch_first=False.*key \(3, 5, 8\)"):
        layer(query, key, key)
    with pytest.raises(ValueError, match=r"key_padding_mask must be \(2, 3\), not \(3, 2\)"):
        layer(query, query, query, pydl.zeros(3, 2))
    with pytest.raises(TypeError, match="attn_mask must be bool or floating point"):
        layer(query, query, query, attn_mask=pydl.zeros(3, 3).long())


def test_additive_attention_layer(device):
    layer = nn.AdditiveAttention(3, 4, 6, device=device)
    state = {name: torch.from_numpy(value.cpu().numpy()) for name, value in layer.state_dict().items()}
    query, key = torch.randn(2, 5, 3), torch.randn(2, 7, 4)
    keys = key @ state["key_proj.weight"].T + state["key_proj.bias"]
    weights = (((query @ state["query_proj.weight"].T)[:, :, None] + keys[:, None]).tanh() @ state["score"]).softmax(-1)
    expected = (weights @ key, weights)
    query, key = to_pydl(query, device), to_pydl(key, device)
    with pydl.no_grad():
        assert_close(layer(query, key), expected)
        assert_close(layer(query, key, projected_key=layer.key_proj(key)), expected)


@pytest.mark.gpu
def test_a_graph_replays_a_layer_with_new_dropout():
    layer = nn.TransformerEncoderLayer(16, 2, 8, dropout=0.5, device="cuda")
    x = pydl.randn(5, 2, 16, device="cuda", requires_grad=True)
    padding = (pydl.arange(5) >= pydl.tensor([[5], [3]])).cuda()

    def gradient():
        return pydl.autograd.grad(layer(x, None, padding, True)[..., 0].sum(), x)[0]

    pydl.manual_seed(1)
    expected = [gradient() for _ in range(2)]
    graph = pydl.cuda.CUDAGraph()
    with pydl.cuda.graph(graph):
        result = gradient()
    pydl.manual_seed(1)
    for step in expected:
        graph.replay()
        assert pydl.equal(result, step)
