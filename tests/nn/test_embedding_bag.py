import math

import pytest
import torch

import pydl
from pydl import nn
from pydl.nn import functional as F
from tests.nn.parity import Draw, seeds
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.kernels


@seeds(24)
def test_matches_pytorch(draw, seed):
    rows, mode, sparse = draw.randint(1, 12), ["sum", "mean", "max"][seed % 3], draw.flip()
    options = {"mode": mode, "padding_idx": draw.maybe(draw.randrange(-rows, rows)), "include_last_offset": draw.flip()}
    if draw.random() < 0.3:
        ids, offsets = draw.labels(rows, *draw.ints(2, 1, 6)), None
    else:
        ids = draw.labels(rows, draw.randint(1, 30))
        starts = sorted([0, *draw.ints(draw.randint(0, 6), 0, len(ids))])
        offsets = torch.tensor(starts + [len(ids)] * options["include_last_offset"])
        if draw.flip():
            ids, offsets = ids.int(), offsets.int()

    def call(library, ids, weight, offsets, factors):
        ours = sparse and library is F
        return library.embedding_bag(ids, weight, offsets, per_sample_weights=factors, sparse=ours, **options)

    factors = draw.normal(*ids.shape) if mode == "sum" and seed % 4 else None
    draw.check(call, ids, draw.normal(rows, draw.channels()), offsets, factors)


@pytest.mark.parametrize("mode", ["mean", "max"])
def test_every_way_to_cut_a_row(mode):
    ids, offsets = torch.randint(6, (9,)), torch.tensor([0, 4, 4])
    for width in range(1, 270, 3):
        weight = torch.randn(6, width)
        result = F.embedding_bag(*map(to_pydl, (ids, weight, offsets)), mode=mode)
        assert_close(result, torch.nn.functional.embedding_bag(ids, weight, offsets, mode=mode))


@pytest.mark.parametrize("width", [3, 40, 150])
def test_many_bags_from_a_table_beyond_the_cache(width):
    draw, rows = Draw(0, "cpu"), 600_000 // width
    offsets = torch.tensor(sorted([0, *draw.ints(400, 0, 1500)]))
    draw.function("embedding_bag", draw.labels(rows, 1500), draw.normal(rows, width), offsets)


def test_module(draw):
    draw.module(lambda nn: nn.EmbeddingBag(7, 5, max_norm=1.5, padding_idx=2), draw.labels(7, 9), torch.tensor([0, 4]))
    bag = nn.EmbeddingBag.from_pretrained(pydl.eye(3), mode="sum")
    assert bag(pydl.tensor([[0, 2, 2]])).tolist() == [[1, 0, 2]]
    assert not bag.weight.requires_grad
    assert repr(bag) == "EmbeddingBag(3, 3, mode='sum')"


def test_gradient_scaled_by_frequency(device):
    bag = nn.EmbeddingBag(4, 1, scale_grad_by_freq=True, mode="mean", padding_idx=3, device=device)
    bag(pydl.tensor([[0, 0, 1, 2], [1, 3, 3, 3]], device=device)).sum().backward()
    assert bag.weight.grad.tolist() == [[0.25], [0.625], [0.25], [0]]


def test_maximum_of_ties_infinities_and_nan(device):
    weight = pydl.tensor([[1, -math.inf, 0], [1, -math.inf, math.nan], [0, -math.inf, 5]], device=device)
    result = F.embedding_bag(pydl.tensor([[0, 1, 2]], device=device), weight.requires_grad_(), mode="max")
    assert_close(result.nan_to_num(7, 8, 9), pydl.tensor([[1.0, 9, 7]]))
    result.mul_(2).sum().backward()
    assert weight.grad.tolist() == [[2, 2, 0], [0, 0, 2], [0, 0, 0]]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_empty_bags_and_ids_past_the_last(device, mode):
    bag = nn.EmbeddingBag(3, 2, mode=mode, include_last_offset=True, device=device)
    for shape in ((0, 2), (2, 0)):
        result = bag(pydl.zeros(shape, dtype=pydl.int64, device=device))
        result.sum().backward()
        assert result.tolist() == [[0, 0]] * shape[0]
    bag(pydl.tensor([1, 2], device=device), pydl.tensor([0, 1], device=device)).sum().backward()
    assert bag.weight.grad.tolist() == [[0, 0], [1, 1], [0, 0]]


def test_errors(device):
    bag, ids = nn.EmbeddingBag(5, 2, device=device), pydl.tensor([0, 1, 2], device=device)
    for offsets, bad in (([1, 2], 1), ([0, 2, 1], 1), ([0, 9], 9), ([0, -1], -1)):
        with pytest.raises(ValueError, match=f"offset {bad} is out of place"):
            bag(ids, pydl.tensor(offsets, device=device)).sum().backward()
            bag.weight.grad.tolist()
    for bad in (7, -1):
        with pytest.raises(IndexError, match=f"{bad} is out of range for size 5"):
            bag(pydl.tensor([[0, bad]], device=device)).tolist()
    with pytest.raises(ValueError, match="needs offsets"):
        bag(ids)
    with pytest.raises(NotImplementedError, match='mode="sum"'):
        bag(ids[None], per_sample_weights=ids[None].float())
    with pytest.raises(TypeError, match="int64 or int32"):
        bag(ids[None].float())
