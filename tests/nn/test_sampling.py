import math
import subprocess
import sys

import numpy as np
import pytest
import torch

import pydl
from pydl import nn
from pydl.nn import functional as F
from pydl.nn.modules.sampling import alias_table
from tests.nn.parity import seeds
from tests.oracle import assert_close

pytestmark = pytest.mark.kernels


def composed_sampling_loss(x, weight, target, noise, reduction):
    logsigmoid, counted = torch.nn.functional.logsigmoid, target != -100
    against = logsigmoid(-(weight[noise] * x.unsqueeze(-2)).sum(-1)) * (noise != target.unsqueeze(-1))
    losses = -(logsigmoid((weight[target * counted] * x).sum(-1)) + against.sum(-1)) * counted
    return losses if reduction == "none" else losses.sum() / (counted.sum().clamp(min=1) if reduction == "mean" else 1)


@seeds(16)
def test_negative_sampling_loss(draw):
    batch, dim, classes = (*draw.batch(9), *draw.ints(draw.flip(), 1, 3)), draw.channels(), draw.randint(1, 30)
    target = draw.labels(classes, *batch).masked_fill(draw.labels(5, *batch) == 0, -100)
    noise = draw.labels(classes, *draw.choice([batch, batch, ()]), draw.choice([0, 1, 5, 5, 16, 37]))
    reduction, sparse = draw.choice(["none", "mean", "sum"]), draw.flip()

    def call(library, *arguments):
        if library is F:
            return F.negative_sampling_loss(*arguments, reduction=reduction, sparse=sparse)
        return composed_sampling_loss(*arguments, reduction)

    draw.check(call, draw.normal(*batch, dim), draw.normal(classes, dim, grad=draw.random() < 0.8), target, noise)


def test_negative_sampling_of_extreme_scores(device):
    x = pydl.tensor([[500.0], [-500.0], [math.nan]], device=device, requires_grad=True)
    weight, ids = pydl.ones(2, 1, device=device, requires_grad=True), pydl.tensor([0, 0, -100, 1], device=device)
    losses = F.negative_sampling_loss(x, weight, ids[:3], ids[3:], reduction="none")
    losses.sum().backward()
    assert [losses.tolist(), x.grad.tolist(), weight.grad.tolist()] == [[500, 500, 0], [[1], [-1], [0]], [[500], [500]]]


@seeds(12)
def test_alias_table_has_the_given_distribution(seed):
    random = np.random.default_rng(seed)
    size = [1, 2, 49, 5000][seed % 4]
    with_zeros = random.integers(3, size=size) + np.eye(1, size)[0]
    weights = [np.full(size, 0.1), with_zeros, random.pareto(0.7, size)][seed // 4]
    keep, alias = alias_table(weights)
    shares = (keep + np.bincount(alias, 1 - keep, size)) / size
    np.testing.assert_allclose(shares, weights / weights.sum(), rtol=1e-7, atol=1e-14)
    assert not shares[weights == 0].any()


def test_noise_follows_the_power_of_the_counts(device):
    layer = nn.NegativeSampling(2, [81, 0, 16, 1], device=device)
    counts = np.bincount(layer.sample(100, 100).cpu().numpy().ravel(), minlength=4)
    expected = np.array([27, 0, 8, 1]) / 36 * 10_000
    assert (abs(counts - expected) <= 4 * np.sqrt(expected)).all()
    assert list(layer.state_dict()) == ["weight"]


def test_skip_gram_learns_its_pairs(device):
    words, layer = nn.Embedding(6, 8, sparse=True), nn.NegativeSampling(8, [1] * 6, 3, sparse=True, reduction="sum")
    model = nn.ModuleList([words, layer]).to(device)
    optimizer, ids = pydl.optim.SGD(model.parameters(), 0.3), pydl.arange(6, device=device)
    for _ in range(25):
        optimizer.zero_grad()
        layer(words(ids), 5 - ids).backward()
        optimizer.step()
    assert layer.weight.grad.is_sparse
    assert (words(ids) @ layer.weight.T).argmax(1).tolist() == [5, 4, 3, 2, 1, 0]


def test_negative_sampling_errors(device):
    x, weight, ids = pydl.ones(2, 3, device=device), pydl.ones(5, 3, device=device), pydl.tensor([0, 9], device=device)
    for target, noise in ((ids, ids * 0), (ids * 0, ids)):
        with pytest.raises(IndexError, match="9 is out of range for size 5"):
            F.negative_sampling_loss(x, weight, target, noise).item()
    with pytest.raises(ValueError, match=r"noise must be .* not \(1, 2\)"):
        F.negative_sampling_loss(x, weight, ids, ids[None])
    with pytest.raises(ValueError, match=r"weight \(3, 5\)"):
        F.negative_sampling_loss(x, weight.T, ids, ids)
    for counts in ([], [0, 0], [1, -1], [math.nan], 7):
        with pytest.raises(ValueError, match="counts"):
            nn.NegativeSampling(3, counts)


@seeds(16)
def test_linear_cross_entropy(draw):
    rows, inputs, classes = draw.randint(2, 20), draw.channels(), draw.randint(1, 70)
    target = draw.labels(classes, rows)
    target[draw.randrange(rows)] = ignored = draw.choice([-100, classes])
    options = {"reduction": draw.choice(["none", "mean", "sum"]), "label_smoothing": draw.choice([0.0, 0.2])}
    draw.function(
        "linear_cross_entropy",
        draw.normal(rows, inputs, grad=draw.random() < 0.8),
        draw.normal(classes, inputs, scale=0.3, grad=draw.random() < 0.8),
        target,
        linear_bias=draw.maybe(draw.normal(classes)),
        weight=draw.maybe(draw.between(0.5, 2, classes, grad=False)),
        ignore_index=ignored,
        **options,
    )


@pytest.mark.parametrize("has_bias", [True, False])
def test_linear_cross_entropy_with_the_bias_before_the_target(draw, has_bias):
    def call(library, x, weight, bias, target):
        if library is F:
            return F.linear_cross_entropy(x, weight, bias, target, reduction="sum")
        return library.cross_entropy(library.linear(x, weight, bias), target, reduction="sum")

    draw.check(call, draw.normal(5, 3), draw.normal(5, 3), draw.normal(5) if has_bias else None, draw.labels(5, 5))


def test_linear_cross_entropy_of_probabilities_and_of_one_row(draw):
    draw.function("linear_cross_entropy", draw.normal(4, 3), draw.normal(5, 3), draw.between(0, 1, 4, 5, grad=False))
    draw.function("linear_cross_entropy", draw.normal(3), draw.normal(5, 3), draw.labels(5), reduction="none")


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_linear_cross_entropy_over_several_blocks(reduction):
    x, weight, bias = leaves = [pydl.randn(shape, requires_grad=True) for shape in ((3, 901, 4), (9000, 4), (9000,))]
    target = pydl.randint(9000, (3, 901))
    loss = F.linear_cross_entropy(x, weight, target, linear_bias=bias, reduction=reduction)
    expected = F.cross_entropy(F.linear(x, weight, bias).flatten(0, 1), target.flatten(), reduction=reduction)
    upstream = pydl.rand_like(loss)
    assert_close(loss.view(expected.shape), expected)
    gradients = pydl.autograd.grad(expected, leaves, upstream.view(expected.shape))
    for ours, theirs in zip(pydl.autograd.grad(loss, leaves, upstream), gradients, strict=True):
        assert_close(ours, theirs, rtol=0, atol=2e-5 * theirs.abs().max().item())


def test_linear_cross_entropy_holds_one_block_of_logits():
    script = """
import pydl
x, weight = pydl.randn(8192, 2, requires_grad=True), pydl.randn(8192, 2, requires_grad=True)
pydl.nn.functional.linear_cross_entropy(x, weight, pydl.arange(8192)).backward()
print(pydl._C._host_memory()[2])
"""
    peak = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert peak < 32 << 20  # all the logits are 256 MiB


def test_linear_cross_entropy_twice_through_one_graph(device):
    x, weight = (pydl.randn(3, 3, device=device, requires_grad=True) for _ in range(2))
    loss = F.linear_cross_entropy(x, weight, pydl.arange(3, device=device))
    loss.backward(retain_graph=True)
    once = weight.grad.clone()
    loss.backward(retain_graph=True)
    loss.backward()
    assert_close(weight.grad, 3 * once)


@pytest.mark.parametrize("rows", [0, 2])
def test_linear_cross_entropy_without_a_target(device, rows):
    weight = pydl.ones(4, 3, device=device, requires_grad=True)
    loss = F.linear_cross_entropy(pydl.ones(rows, 3, device=device), weight, pydl.full((rows,), -100, device=device))
    loss.backward()
    assert loss.item() == 0
    assert not weight.grad.any()


def test_linear_cross_entropy_errors(device):
    x, weight, ids = pydl.ones(2, 3, device=device), pydl.ones(5, 3, device=device), pydl.tensor([0, 9], device=device)
    with pytest.raises(IndexError, match="target 9 is out of range for 5 classes"):
        F.linear_cross_entropy(x, weight, ids, weight=weight[:, 0]).item()
    for rest in ((None,), (None, ids, ids), (weight[:, 0], ids)):
        with pytest.raises(TypeError, match=r"pass \(input, weight, bias, target\)"):
            F.linear_cross_entropy(x, weight, *rest, linear_bias=weight[:, 0])
    with pytest.raises(ValueError, match="needs 5 input features"):
        F.linear_cross_entropy(x, weight.T, ids)
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(1,\)"):
        F.linear_cross_entropy(x, weight, ids[:1])
