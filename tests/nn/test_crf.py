import itertools
import math

import pytest
import torch
import torchcrf

import pydl
from pydl import nn
from tests.nn.parity import seeds
from tests.oracle import assert_close, to_pydl

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("ignore:where received a uint8:UserWarning")]


def pair(draw, tags, batch_first=False, scale=1.0, **options):
    theirs = torchcrf.CRF(tags, batch_first)
    for parameter in theirs.parameters():
        parameter.data = draw.normal(*parameter.shape, scale=scale, grad=False)
    state = {key: to_pydl(value) for key, value in theirs.state_dict().items()}
    ours = nn.CRF(tags, batch_first, dtype=state["transitions"].dtype, **options).to(draw.device)
    ours.load_state_dict(state)
    return ours, theirs.double()


def compare_gradients(draw, results, inputs, models):
    upstream = draw.normal(*results[1].shape, grad=False)
    results[0].backward(to_pydl(upstream, draw.device))
    results[1].backward(upstream.double())
    for a, b in zip([inputs[0], *models[0].parameters()], [inputs[1], *models[1].parameters()], strict=True):
        draw.close(a.grad, torch.zeros_like(b) if b.grad is None else b.grad)


def zero_crf(tags, device, **options):
    crf = nn.CRF(tags, batch_first=True, device=device, **options)
    for parameter in crf.parameters():
        nn.init.zeros_(parameter)
    return crf


@seeds(12)
def test_matches_pytorch_crf(draw, seed):
    tags, steps, batch = [1, 2, 9, 16, 17, 45, 70, 5][seed % 8], draw.randint(1, 9), draw.randint(1, 4)
    batch_first = draw.flip()
    ours, theirs = pair(draw, tags, batch_first)
    mask = torch.arange(steps)[:, None] <= draw.labels(steps, batch)
    x, gold = draw.normal(steps, batch, tags, scale=2, grad=False), draw.labels(tags, steps, batch)
    if batch_first:
        x, gold, mask = (each.transpose(0, 1).contiguous() for each in (x, gold, mask))
    mask = draw.choice([mask, mask, None])
    a, b = to_pydl(x, draw.device).requires_grad_(), x.double().requires_grad_()
    our_mask = None if mask is None else to_pydl(draw.choice([mask, mask.byte(), mask.float()]), draw.device)
    reduction = ["none", "sum", "mean", "token_mean"][seed // 3]
    results = ours(draw.restride(a), to_pydl(gold, draw.device), our_mask, reduction), theirs(b, gold, mask, reduction)
    draw.close(*results)
    compare_gradients(draw, results, (a, b), (ours, theirs))
    assert ours.decode(a, our_mask) == theirs.decode(b, mask)


@seeds(8)
def test_holes_and_forbidden_transitions_match_brute_force(draw):
    tags, steps, batch = 3, 5, 4
    forbidden = draw.sample([(0, 1), (1, 1), (2, 1), (1, 2), (None, 1), (None, 2), (2, None)], draw.randint(0, 4))
    ours, theirs = pair(draw, tags, True, forbidden=forbidden)
    x, mask = draw.normal(batch, steps, tags, grad=False), draw.labels(3, batch, steps) > 0
    mask[0] = False
    b = x.double().requires_grad_()
    gold, marginals = torch.full((batch, steps), -100), torch.zeros_like(b)
    expected, best = [b.new_zeros(())], [[]]
    for n in range(1, batch):
        kept = mask[n].nonzero()[:, 0]
        every = itertools.product(range(tags), repeat=len(kept))
        paths = torch.tensor([p for p in every if not set(itertools.pairwise([None, *p, None])) & set(forbidden)])
        scores = b[n, kept, paths].sum(1) + theirs.transitions[paths[:, :-1], paths[:, 1:]].sum(1)
        scores = scores + theirs.start_transitions[paths[:, 0]] + theirs.end_transitions[paths[:, -1]]
        chosen = draw.randrange(len(paths))
        gold[n, kept] = paths[chosen]
        expected.append(scores.log_softmax(0)[chosen])
        best.append(paths[scores.argmax()].tolist())
        marginals[n, kept] = (scores.detach().softmax(0)[:, None, None] * torch.eye(tags)[paths]).sum(0)
    a = to_pydl(x.masked_fill(~mask[..., None], math.nan), draw.device).requires_grad_()
    gold, mask = to_pydl(gold, draw.device), to_pydl(mask, draw.device)
    results = ours(a, gold, mask, "none"), torch.stack(expected)
    draw.close(*results)
    compare_gradients(draw, results, (a, b), (ours, theirs))
    draw.close(ours.marginals(a, mask), marginals)
    assert ours.decode(a, mask) == best


@pytest.mark.parametrize(("steps", "batch", "tags", "scale"), [(6, 3, 5, 300), (600, 1, 4, 1), (2, 1, 300, 1)])
def test_large_scores_long_sequences_and_many_tags(draw, steps, batch, tags, scale):
    ours, theirs = pair(draw, tags, scale=scale)
    x, gold = draw.normal(steps, batch, tags, scale=scale, grad=False), draw.labels(tags, steps, batch)
    a, b = to_pydl(x, draw.device).requires_grad_(), x.double().requires_grad_()
    results = ours(a, to_pydl(gold, draw.device), reduction="none"), theirs(b, gold, reduction="none")
    draw.close(*results)
    compare_gradients(draw, results, (a, b), (ours, theirs))
    assert ours.decode(a) == theirs.decode(b)
    draw.close(ours.marginals(a).sum(2), torch.ones(steps, batch))


def test_sequences_that_share_a_part_of_the_gradient():
    crf, x, gold = nn.CRF(700), pydl.randn(2, 11, 700), pydl.randint(700, (2, 11))
    (whole,) = pydl.autograd.grad(crf(x, gold), crf.transitions)
    for n in range(11):
        crf(x[:, n : n + 1], gold[:, n : n + 1]).backward()
    assert_close(whole, crf.transitions.grad)


def test_masked_steps_count_as_deleted(device):
    crf, x = zero_crf(2, device), pydl.zeros(1, 3, 2, device=device)

    def likelihood(tags, mask):
        return crf(x, pydl.tensor([tags], device=device), pydl.tensor([mask], device=device)).item()

    assert likelihood([0, 1, -100], [1, 1, 0]) == pytest.approx(-1.3863, abs=1e-4)
    crf.transitions.data[1, 1] = 5
    assert likelihood([0, 1, 1], [1, 0, 1]) == pytest.approx(-5.0200, abs=1e-4)
    assert likelihood([0, 1, 1], [0, 1, 1]) == pytest.approx(-0.0200, abs=1e-4)


def test_impossible_paths(device):
    x, tags = pydl.zeros(1, 2, 2, device=device, requires_grad=True), pydl.tensor([[0, 1]], device=device)
    assert zero_crf(2, device, forbidden=[(0, 1)])(x, tags).item() == -math.inf
    closed = zero_crf(2, device, forbidden=itertools.product(range(2), repeat=2))
    likelihood = closed(x, tags)
    likelihood.backward()
    assert likelihood.item() == -math.inf
    assert x.grad.isfinite().all()
    assert not closed.marginals(x).any()
    with pytest.raises(ValueError, match="sequence 0 has no path"):
        closed.decode(x)
    spoilt = pydl.tensor([[[0, math.nan], [0, 0]]], device=device)
    assert zero_crf(2, device)(spoilt, tags).isnan()
    with pytest.raises(ValueError, match="NaN"):
        zero_crf(2, device).decode(spoilt)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_input(device, shape):
    crf, x = zero_crf(2, device), pydl.zeros(*shape, 2, device=device)
    likelihood = crf(x, pydl.zeros(shape, dtype=pydl.int64, device=device), reduction="token_mean")
    likelihood.backward()
    assert likelihood.item() == 0
    assert not crf.transitions.grad.any()
    assert crf.decode(x) == [[]] * shape[0]


def test_errors(device):
    crf, x, tags = zero_crf(3, device), pydl.zeros(1, 2, 3, device=device), pydl.tensor([[0, 7]], device=device)
    with pytest.raises(IndexError, match="7 is out of range for 3"):
        crf(x, tags).item()
    with pytest.raises(ValueError, match=r"must be \(batch, steps, 3\)"):
        crf(x[..., :2], tags)
    with pytest.raises(ValueError, match=r"a mask of shape \(1, 2\)"):
        crf.decode(x, tags.T)
    with pytest.raises(TypeError, match="tags must be integers"):
        crf(x, tags.float())
    with pytest.raises(NotImplementedError, match="crf"):
        pydl.autograd.grad(crf(x, tags * 0), crf.transitions, create_graph=True)
    with pytest.raises(IndexError, match=r"\(0, 3\) in forbidden"):
        nn.CRF(3, forbidden=[(0, 3)])
    with pytest.raises(ValueError, match="at most 4096"):
        nn.CRF(10**6)
