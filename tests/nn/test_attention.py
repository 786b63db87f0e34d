import math
import subprocess
import sys

import pytest
import torch

import pydl
from pydl.nn import functional as F
from tests.nn.parity import TOLERANCE, seeds
from tests.oracle import assert_close, to_pydl, to_torch

attend = F.scaled_dot_product_attention


def random_mask(draw, *shape):
    """Bool or float, broadcast along some axes, and now and then with padding or with queries that see nothing."""
    shape = [size if draw.random() < 0.7 else 1 for size in shape][draw.randint(0, len(shape) - 2) :]
    allowed = draw.between(0, 1, *shape, grad=False) < draw.choice([0.1, 0.8])
    if draw.flip():
        allowed[..., draw.randint(1, shape[-1]) :] = False
    return allowed if draw.flip() else draw.normal(*shape, grad=False).masked_fill(~allowed, -math.inf)


def with_causal(mask, queries, keys, reach):
    seen = torch.ones(queries, keys, dtype=torch.bool).tril(reach)
    if mask is None:
        return seen
    return mask & seen if mask.dtype == torch.bool else torch.where(seen, mask, -math.inf)


def check(draw, query, key, value, mask=None, alignment=None, **options):
    queries, keys = query.shape[-2], key.shape[-2]

    def call(functional, query, key, value, mask):
        if alignment and functional is F:
            return attend(query, key, value, mask, is_causal=True, causal_alignment=alignment, **options)
        if alignment:
            mask = with_causal(mask, queries, keys, 0 if alignment == "top_left" else keys - queries)
        return functional.scaled_dot_product_attention(query, key, value, mask, **options)

    draw.check(call, query, key, value, mask)


@pytest.mark.kernels
@seeds(24)
def test_matches_pytorch(draw, device):
    batch, key_heads, group = draw.ints(3, 1, 2)
    queries, keys = (draw.randint(1, draw.choice([8, 70, 210])) for _ in range(2))
    depth, value_depth = (draw.choice([1, 7, 16, 32, 44, 64, 67, 132]) for _ in range(2))
    if device == "cuda" and queries * keys > 2000:
        batch = key_heads = 1
    heads = key_heads * group
    check(
        draw,
        draw.normal(batch, heads, queries, depth),
        draw.normal(batch, key_heads, keys, depth),
        draw.normal(batch, key_heads, keys, value_depth),
        draw.maybe(random_mask(draw, batch, heads, queries, keys)),
        draw.choice([None, None, "top_left", "bottom_right"]),
        scale=draw.maybe(0.1),
        enable_gqa=group > 1,
    )


@pytest.mark.kernels
@pytest.mark.parametrize("alignment", [None, "top_left", "bottom_right"])
@pytest.mark.parametrize(("queries", "keys"), [(130, 200), (200, 129)])
def test_several_tiles_each_way(draw, queries, keys, alignment):
    mask = None if alignment else random_mask(draw, queries, keys)
    check(draw, draw.normal(queries, 20), draw.normal(keys, 20), draw.normal(keys, 9), mask, alignment)


@pytest.mark.kernels
@pytest.mark.parametrize(("depth", "length"), [(16, 120), (40, 101), (100, 72)])
def test_many_heads(draw, depth, length):
    query, key, value = draw.normal(2, 4, length, depth), *(draw.normal(2, 2, length, depth) for _ in range(2))
    check(draw, query, key, value, random_mask(draw, 2, 4, length, length), "top_left", enable_gqa=True)


@pytest.mark.kernels
@pytest.mark.parametrize("depth", [24, 64, 128])
def test_rows_of_any_scale_keep_their_digits(draw, device, depth):
    def rows(lowest, highest):
        """Positive, so that no dot product is small by cancellation."""
        return draw.between(0, 1, 70, depth, grad=False) * 10 ** draw.between(lowest, highest, 70, 1, grad=False)

    inputs, upstream = [rows(-14, -10), rows(6, 10), rows(-9, 9)], rows(-9, 9)
    mask = torch.arange(70)[:, None] % 10 == torch.arange(70) % 10  # so that no one huge row decides every result
    ours, theirs = [to_pydl(x, device).requires_grad_() for x in inputs], [x.double().requires_grad_() for x in inputs]
    result = attend(*ours, to_pydl(mask, device))
    expected = torch.nn.functional.scaled_dot_product_attention(*theirs, mask)
    result.backward(to_pydl(upstream, device))
    expected.backward(upstream.double())
    for a, b in zip([result, *(x.grad for x in ours)], [expected, *(x.grad for x in theirs)], strict=True):
        assert ((to_torch(a) - b).norm(dim=1) / b.norm(dim=1)).max() < TOLERANCE[torch.float32]


@pytest.mark.kernels
def test_hidden_rows_may_hold_huge_numbers(draw):
    query, key, value = (draw.normal(40, 32, grad=False) for _ in range(3))
    key[35:], value[35:] = 1e25, -1e25
    check(draw, *(x.requires_grad_() for x in (query, key, value)), torch.arange(40).expand(1, 40) < 35)


@pytest.mark.kernels
@pytest.mark.parametrize("depth", [32, 64, 128, 130])
def test_backward_finds_the_weights_of_huge_scores(device, depth):
    pydl.manual_seed(0)
    query, key = pydl.randn(2, 70, depth, device=device) * 1e5
    value = pydl.randn(70, 4, device=device, requires_grad=True)
    attend(query, key, value).sum().backward()
    assert value.grad.sum().item() == pytest.approx(70 * 4)


@pytest.mark.kernels
@pytest.mark.parametrize("queries", [1, 2, 4, 65])
def test_decoding_with_few_queries(draw, queries):
    query, key, value = draw.normal(2, queries, 32), draw.normal(2, 200, 32), draw.normal(2, 200, 80)
    check(draw, query, key, value, random_mask(draw, 2, queries, 200), "bottom_right")


@pytest.mark.kernels
@pytest.mark.parametrize("device", ["cpu"])
@seeds(24)
def test_few_queries_of_shared_heads(draw):
    queries, keys, group = draw.randint(1, 4), draw.randint(1, 80), draw.randint(1, 3)
    depth, value_depth = draw.ints(2, 1, 40)
    query = draw.normal(2, 2 * group, queries, depth)
    key, value = draw.normal(2, 2, keys, depth), draw.normal(2, 2, keys, value_depth)
    mask = draw.maybe(random_mask(draw, 2, 2 * group, queries, keys))
    check(draw, query, key, value, mask, draw.choice([None, "top_left", "bottom_right"]), enable_gqa=True)


@pytest.mark.kernels
@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize("split", [False, True])
def test_short_heads_that_outgrow_the_cache(draw, split):
    def call(functional, *inputs):
        heads = (x.transpose(1, 2) if split else x.transpose(1, 2).contiguous() for x in inputs)
        return functional.scaled_dot_product_attention(*heads, is_causal=split)

    draw.check(call, *(draw.normal(12, 70, 7, 24) for _ in range(3)))


@pytest.mark.kernels
@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize("alignment", [None, "top_left"])
def test_threads_share_one_head(draw, alignment):
    threads = pydl.get_num_threads()
    pydl.set_num_threads(3)
    try:
        check(draw, draw.normal(2, 500, 32), draw.normal(1, 450, 32), draw.normal(1, 450, 24), None, alignment)
    finally:
        pydl.set_num_threads(threads)


@pytest.mark.parametrize(
    ("query", "key", "value", "mask", "grouped"),
    [
        ((3, 5, 4), (3, 6, 4), (3, 6, 2), (3, 1, 6), False),
        ((2, 3, 5, 4), (6, 4), (1, 3, 6, 2), (5, 6), False),
        ((1, 1, 5, 4), (2, 3, 6, 4), (2, 3, 6, 2), (2, 1, 5, 1), False),
        ((2, 3, 2, 5, 4), (2, 1, 2, 6, 4), (3, 1, 6, 2), (3, 1, 5, 6), False),
        ((2, 6, 5, 4), (2, 2, 6, 4), (2, 3, 6, 2), (6, 5, 6), True),
        ((0, 2, 5, 4), (0, 2, 6, 4), (0, 2, 6, 2), (5, 6), False),
        ((2, 0, 4), (2, 6, 4), (2, 6, 2), (1, 6), False),
        ((2, 5, 4), (2, 0, 4), (2, 0, 2), (5, 0), False),
    ],
)
@pytest.mark.parametrize("learnt", [False, True])
def test_broadcasts_and_learns_masks(draw, query, key, value, mask, grouped, learnt):
    def call(functional, query, key, value, mask):
        if functional is F:
            return attend(query, key, value, mask, enable_gqa=grouped)
        if grouped:
            key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
        return (query @ key.mT / 2 + mask).softmax(-1) @ value

    draw.check(call, draw.normal(*query), draw.normal(*key), draw.normal(*value), draw.normal(*mask, grad=learnt))


def test_learnt_mask_with_causal_alignment(draw):
    check(draw, draw.normal(2, 7, 4), draw.normal(2, 5, 4), draw.normal(2, 5, 3), draw.normal(7, 5), "bottom_right")


def test_causal_alignment_with_fewer_queries_than_keys(device):
    query, key = pydl.zeros(1, 1, device=device), pydl.zeros(3, 1, device=device)
    value = pydl.tensor([[1.0], [2.0], [6.0]], device=device)
    assert attend(query, key, value, is_causal=True).item() == 1
    assert attend(query, key, value, is_causal=True, causal_alignment="bottom_right").item() == pytest.approx(3)


@pytest.mark.kernels
def test_a_huge_finite_mask_gives_equal_weights(device):
    value = pydl.randn(100, 3, device=device, requires_grad=True)
    mask = pydl.full((2, 100), pydl.finfo(pydl.float32).min, device=device)
    result = attend(pydl.randn(2, 4, device=device), pydl.randn(100, 4, device=device), value, mask)
    result.sum().backward()
    assert pydl.allclose(result, value.mean(0).expand(2, 3), atol=1e-6)
    assert pydl.allclose(value.grad, pydl.full_like(value, 0.02))


@pytest.mark.kernels
def test_nan_reaches_only_the_queries_that_see_it(device):
    query, key, value = (pydl.randn(110, 16, device=device) for _ in range(3))
    key[100, 3] = math.nan
    assert attend(query, key, value, is_causal=True).isnan().all(1).tolist() == [False] * 100 + [True] * 10


@pytest.mark.kernels
@pytest.mark.parametrize("depth", [8, 40, 130])
def test_backward_drops_the_weights_that_forward_did(draw, device, depth):
    query, key, value = draw.normal(2, 70, depth), draw.normal(2, 101, depth), draw.normal(2, 101, 5)
    pydl.manual_seed(1)
    zeros = [to_pydl(torch.zeros_like(x), device) for x in (query, key)]
    kept = torch.from_numpy(attend(*zeros, pydl.eye(101, device=device), dropout_p=0.25).cpu().numpy()) > 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.015)
    assert len(kept.flatten(0, 1).unique(dim=0)) == 140
    assert len(kept.mT.flatten(0, 1).unique(dim=0)) == 202

    def call(functional, query, key, value):
        pydl.manual_seed(1)
        if functional is F:
            return attend(query, key, value, dropout_p=0.25, scale=0.5)
        return ((query @ key.mT / 2).softmax(-1) * kept / 0.75) @ value

    draw.check(call, query, key, value)


def test_dropout_draws_anew_and_alike_on_every_device(device):
    x = pydl.randn(3, 20, 8)
    pydl.manual_seed(2)
    expected = attend(x, x, x, dropout_p=0.5)
    x = x.to(device)
    pydl.manual_seed(2)
    assert pydl.allclose(attend(x, x, x, dropout_p=0.5).cpu(), expected, atol=1e-5)
    assert not pydl.allclose(attend(x, x, x, dropout_p=0.5).cpu(), expected, atol=0.1)
    assert not attend(x, x, x, dropout_p=1.0).any()


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["high", "medium"])
def test_reduced_precision(precision):
    theirs = [torch.randn(70, 32, requires_grad=True) for _ in range(3)]
    ours = [to_pydl(x, "cuda") for x in theirs]
    pydl.set_float32_matmul_precision(precision)
    try:
        attend(*ours).square().sum().backward()
    finally:
        pydl.set_float32_matmul_precision("highest")
    torch.nn.functional.scaled_dot_product_attention(*theirs).square().sum().backward()
    assert_close([x.grad for x in ours], [x.grad for x in theirs], rtol=0, atol=1e-2)


def test_heads_split_by_a_view_are_joined_by_one(device):
    query, key, value = pydl.randn(2, 5, 3, 4, 8, device=device).permute(2, 0, 3, 1, 4)
    assert attend(query, key, value).transpose(1, 2).is_contiguous()
    assert attend(query.contiguous(), key, value).is_contiguous()


def test_memory_is_linear_in_the_length():
    script = """
import pydl
F = pydl.nn.functional
for length in (2048, 4096):
    x = pydl.randn(length, 32, requires_grad=True)
    F.scaled_dot_product_attention(x, x, x, pydl.ones(length, dtype=pydl.bool), 0.1, True).sum().backward()
    print(pydl._C._host_memory()[2])
y = pydl.randn(1, 200, 256, requires_grad=True)
F.additive_attention(y, y, y, y[0, 0])[0].sum().backward()
print(pydl._C._host_memory()[2])
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    short, long, additive = map(int, output.split())
    assert long < 2.2 * short
    assert long < 4096 * 4096 * 4 / 4
    assert additive < 200 * 200 * 256 * 4 / 2


def test_second_order_is_refused():
    x = pydl.randn(1, 3, 4, requires_grad=True)
    for name, y in [("scaled_dot", attend(x, x, x)), ("additive", F.additive_attention(x, x, x, x[0, 0])[0])]:
        with pytest.raises(RuntimeError, match=name):
            pydl.autograd.grad(y.sum(), x, create_graph=True)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"key": pydl.zeros(2, 4, 6, 3)}, ValueError, r"key \(2, 4, 6, 3\).*\(\.\.\., S, D\)"),
        ({"value": pydl.zeros(2, 4, 7, 8)}, ValueError, r"value \(2, 4, 7, 8\)"),
        ({"query": pydl.zeros(2, 8, 5, 8)}, ValueError, "enable_gqa"),
        ({"query": pydl.zeros(2, 6, 5, 8), "enable_gqa": True}, ValueError, "divide"),
        ({"attn_mask": pydl.zeros(2, 6)}, ValueError, r"attn_mask \(2, 6\).*\(2, 4, 5, 6\)"),
        ({"attn_mask": pydl.zeros(5, 6).long()}, TypeError, "bool or floating point"),
        ({"value": pydl.zeros(2, 4, 6, 8).double()}, TypeError, "float64"),
        ({"dropout_p": 1.5}, ValueError, "between 0 and 1"),
        ({"causal_alignment": "bottom_right"}, ValueError, "is_causal=True"),
        ({"causal_alignment": "right", "is_causal": True}, ValueError, "bottom_right"),
    ],
)
def test_bad_arguments(change, error, message):
    arguments = {"query": pydl.zeros(2, 4, 5, 8), "key": pydl.zeros(2, 4, 6, 8), "value": pydl.zeros(2, 4, 6, 8)}
    with pytest.raises(error, match=message):
        attend(**arguments | change)


def additive(functional, query, key, value, score, mask=None):
    if functional is F:
        return pydl.cat(F.additive_attention(query, key, value, score, mask), -1)
    scores = (query[:, :, None] + key[:, None]).tanh() @ score
    if mask is not None:
        mask = mask[:, None] if mask.ndim == 2 else mask
        mask = torch.where(mask, 0, -math.inf) if mask.dtype == torch.bool else mask
        scores = scores + mask.clamp(min=-1e30)
    weights = scores.softmax(-1) * (scores > -1e29)
    return torch.cat([weights @ value, weights], -1)


@pytest.mark.kernels
@seeds(16)
def test_additive_attention_matches_composed_ops(draw):
    batch, queries, keys, value_depth = draw.ints(4, 1, 9)
    width = draw.choice([1, 5, 16, 37, 150, 264])
    mask = random_mask(draw, *draw.choice([(batch, keys), (batch, queries, keys)]))
    if mask.ndim == 2 and len(mask) not in (1, batch):
        mask = mask[None]
    shapes = (batch, queries, width), (batch, keys, width), (batch, keys, value_depth)
    draw.check(additive, *(draw.normal(*s) for s in shapes), draw.normal(width, scale=0.3), draw.maybe(mask))


@pytest.mark.kernels
@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e-2, 0), (1, 35), (1, 39), (1, 300)])
def test_additive_attention_of_tiny_and_of_opposite_terms(draw, device, scale, shift):
    query, key = (draw.normal(2, 5, 20, scale=scale, shift=sign * shift) for sign in (1, -1))
    inputs = [query, key, draw.normal(2, 5, 3), draw.normal(20, scale=0.3)]
    ours, theirs = [to_pydl(x, device) for x in inputs], [x.detach().double().requires_grad_() for x in inputs]
    additive(F, *ours).square().sum().backward()
    additive(torch.nn.functional, *theirs).square().sum().backward()
    for i in (1, 3):
        assert (to_torch(ours[i].grad) - theirs[i].grad).norm() < TOLERANCE[torch.float32] * theirs[i].grad.norm()


@pytest.mark.kernels
def test_additive_attention_of_nan_and_infinity(device):
    query, key = pydl.randn(2, 2, 4, 20, device=device)
    query[0, 1, 3], query[0, 2, 5], key[1, 0, 7] = math.nan, math.inf, -math.inf
    score = pydl.randn(20, device=device)
    expected = ((query[:, :, None] + key[:, None]).tanh() @ score).softmax(-1)
    assert pydl.allclose(F.additive_attention(query, key, key, score)[1], expected, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 2, 3), (2, 0, 3), (2, 3, 0), (7, 20, 30)])
def test_additive_attention_of_empty_and_threaded_sizes(draw, batch, queries, keys):
    shapes = (batch, queries, 70), (batch, keys, 70), (batch, keys, 3), (70,)
    draw.check(additive, *(draw.normal(*shape) for shape in shapes))


def test_additive_attention_names_bad_shapes():
    query, key = pydl.zeros(2, 3, 4), pydl.zeros(2, 5, 4)
    with pytest.raises(ValueError, match=r"score \(3,\) must be"):
        F.additive_attention(query, key, key, pydl.zeros(3))
    with pytest.raises(ValueError, match=r"mask \(3, 5\).*\(2, 5\)"):
        F.additive_attention(query, key, key, pydl.zeros(4), pydl.zeros(3, 5))
