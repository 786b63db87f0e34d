import math

import pytest
import torch

import pydl
from pydl import nn
from pydl.nn import functional as F
from tests.nn.parity import seeds
from tests.oracle import assert_close

pytestmark = pytest.mark.kernels

REDUCTIONS = ["mean", "sum", "none"]


def nll_of_logits(logits, *arguments, **options):
    return F.nll_loss(logits.log_softmax(-1), *arguments, **options)


def scores(draw):
    """Random logits, and the shape of their labels."""
    classes = draw.choice([draw.channels(), 10, 1031])
    batch = draw.choice([(), *[(draw.randint(1, 40),)] * 5])
    rest = draw.ints(draw.choice([0, 0, 1, 2]), 1, 3) if batch else ()
    return draw.normal(*batch, classes, *rest, scale=3), classes, (*batch, *rest)


@seeds(40)
@pytest.mark.parametrize("name", ["cross_entropy", "nll_loss"])
def test_with_labels(draw, name):
    x, classes, shape = scores(draw)
    labels, ignored = draw.labels(classes, *shape), draw.choice([-100, -1, classes])
    labels.view(-1)[1::3] = ignored
    options = {"label_smoothing": draw.choice([0.0, 0.0, 0.1, 1.0])} if name == "cross_entropy" else {}
    weight = draw.maybe(draw.between(0.5, 2, classes, grad=False))
    draw.function(name, x, labels, weight, ignore_index=ignored, reduction=draw.choice(REDUCTIONS), **options)


@seeds(16)
def test_with_probabilities(draw):
    x, classes, _ = scores(draw)
    target = draw.normal(*x.shape, grad=False).softmax(min(x.ndim - 1, 1)).requires_grad_(draw.flip())
    weight = draw.maybe(draw.between(0.5, 2, classes, grad=False))
    draw.function(
        "cross_entropy", x, target, weight, reduction=draw.choice(REDUCTIONS), label_smoothing=draw.choice([0.0, 0.2])
    )


@seeds(8)
def test_multi_margin(draw):
    batch, classes = draw.choice([(), (5,), (41,)]), draw.channels()
    x, labels = draw.normal(*batch, classes), draw.labels(classes, *batch)
    weight, p = draw.maybe(draw.between(0.5, 2, classes, grad=False)), draw.randint(1, 2)
    draw.function("multi_margin_loss", x, labels, p, 0.7, weight, reduction=draw.choice(REDUCTIONS))


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", [(2001, 3), (7, 3, 19, 11)], ids=str)
def test_many_samples(draw, shape, reduction):
    x, labels = draw.normal(*shape), draw.labels(3, shape[0], *shape[2:])
    draw.function("nll_loss", x, labels, draw.between(0.5, 2, 3, grad=False), ignore_index=1, reduction=reduction)
    draw.function("cross_entropy", x, draw.between(0, 1, *shape), reduction=reduction)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CrossEntropyLoss", {"ignore_index": 2, "label_smoothing": 0.1}),
        ("NLLLoss", {"ignore_index": 2}),
        ("MultiMarginLoss", {"p": 2, "margin": 0.5}),
    ],
)
def test_layers(draw, name, options):
    def make(nn):
        library = pydl if nn is pydl.nn else torch
        return getattr(nn, name)(weight=library.tensor([1.0, 2, 3, 4]), reduction="sum", **options)

    draw.module(make, draw.normal(9, 4), draw.labels(4, 9))


@pytest.mark.parametrize("name", ["cross_entropy", "nll_loss", "multi_margin_loss"])
@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_empty_batch(draw, name, reduction):
    draw.function(name, draw.normal(0, 3), draw.labels(3, 0), reduction=reduction)
    draw.function("cross_entropy", draw.normal(0, 3), draw.normal(0, 3), reduction=reduction)


def test_mean_margin_of_no_samples(draw):
    draw.function("multi_margin_loss", draw.normal(0, 3), draw.labels(3, 0))


def test_extreme_logits(draw):
    x = torch.tensor([[1e4, -1e4, 0], [-math.inf, 1, 2], [3e4, 3e4, 3e4]], requires_grad=True)
    draw.function("cross_entropy", x, torch.tensor([1, 2, 0]), reduction="none")


@pytest.mark.parametrize("loss", [F.cross_entropy, nll_of_logits])
@pytest.mark.parametrize("weighted", [False, True])
def test_all_targets_ignored_gives_zero(device, loss, weighted):
    x = pydl.tensor([[1.0, 2, 3]], device=device, requires_grad=True)
    value = loss(x, pydl.tensor([-100], device=device), pydl.ones(3, device=device) if weighted else None)
    value.backward()
    assert value.item() == 0
    assert x.grad.tolist() == [[0, 0, 0]]


@pytest.mark.parametrize("junk", [-math.inf, math.inf, math.nan])
@pytest.mark.parametrize(
    ("loss", "value", "row"), [(F.cross_entropy, math.log(2), [-0.5, 0.5]), (F.nll_loss, 0, [-1, 0])]
)
def test_ignored_row_does_not_poison_the_gradient(device, junk, loss, value, row):
    x = pydl.tensor([[0, 0], [junk, junk]], device=device, requires_grad=True)
    result = loss(x, pydl.tensor([0, -100], device=device))
    result.backward()
    assert result.item() == pytest.approx(value)
    assert_close(x.grad, pydl.tensor([row, [0.0, 0.0]]))


def test_ruled_out_class_with_no_probability_costs_nothing(device):
    x = pydl.tensor([[0, 0, -math.inf]], device=device, requires_grad=True)
    loss = F.cross_entropy(x, pydl.tensor([[1.0, 0, 0]], device=device))
    loss.backward()
    assert loss.item() == pytest.approx(math.log(2))
    assert_close(x.grad, pydl.tensor([[-0.5, 0.5, 0]]))


@pytest.mark.parametrize("loss", [F.cross_entropy, nll_of_logits])
def test_second_derivative(loss):
    x, weight = pydl.randn(3, 4, dtype=pydl.float64, requires_grad=True), pydl.rand(4, dtype=pydl.float64)
    assert pydl.autograd.gradgradcheck(lambda x: loss(x, pydl.tensor([1, -100, 3]), weight), [x])


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(("name", "options"), [("nll_loss", {"ignore_index": 0}), ("multi_margin_loss", {"p": 2})])
def test_weights_that_are_learned(name, options, reduction):
    x, weight = (pydl.rand(shape, dtype=pydl.float64, requires_grad=True) for shape in [(4, 3), (3,)])

    def loss(x, weight):
        return getattr(F, name)(x, pydl.tensor([1, 0, 2, 1]), weight=weight, reduction=reduction, **options)

    assert_close(loss(x, weight), loss(x, weight.detach()))
    assert pydl.autograd.gradcheck(loss, [x, weight])


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_second_derivatives_of_the_other_losses(reduction):
    x, target = (pydl.rand(3, 4, dtype=pydl.float64, requires_grad=True) for _ in range(2))
    labels, weight, check = pydl.tensor([1, 0, 3]), pydl.rand(4, dtype=pydl.float64), pydl.autograd.gradgradcheck
    assert check(lambda x: F.nll_loss(x, labels, weight, ignore_index=0, reduction=reduction), [x])
    assert check(lambda x: F.multi_margin_loss(x, labels, 2, 0.3, weight, reduction=reduction), [x])
    assert check(lambda x: F.multi_margin_loss(x, labels, 1, 0.3, weight, reduction=reduction), [x])
    assert check(lambda x, target: F.cross_entropy(x, target, weight, reduction=reduction), [x, target])


@pytest.mark.parametrize("loss", [F.nll_loss, F.multi_margin_loss])
@pytest.mark.parametrize("bad", [3, -1])
def test_a_bad_label_is_named(loss, bad, device):
    x = pydl.zeros(2, 3, device=device, requires_grad=True)
    with pytest.raises(IndexError, match=f"{loss.__name__}: target {bad} is out of range for 3 classes"):
        loss(x, pydl.tensor([0, bad], device=device)).backward()
        x.grad.tolist()


@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss, F.multi_margin_loss])
def test_wrong_labels(loss):
    x = pydl.zeros(2, 3)
    for bad in (3, -1):
        with pytest.raises(IndexError, match=rf"{bad}\b.*\b3\b"):
            loss(x, pydl.tensor([0, bad]))
    with pytest.raises(ValueError, match=r"\(2, 1\)"):
        loss(x, pydl.tensor([[0], [1]]))
    with pytest.raises(TypeError, match="float32"):
        loss(x, pydl.tensor([0.0, 1.0]))
    with pytest.raises(ValueError, match="weight"):
        loss(x, pydl.tensor([0, 1]), weight=pydl.ones(2))
    with pytest.raises(ValueError, match="reduction"):
        loss(x, pydl.tensor([0, 1]), reduction="average")


@pytest.mark.parametrize("target", [[0, 1], [[1.0, 0, 0], [0, 1, 0]]])
def test_bad_label_smoothing(target):
    with pytest.raises(ValueError, match="label_smoothing"):
        nn.CrossEntropyLoss(label_smoothing=1.5)(pydl.zeros(2, 3), pydl.tensor(target))


def test_probabilities_of_the_wrong_shape():
    with pytest.raises(ValueError, match=r"\(2, 3\), not \(2, 1\)"):
        F.cross_entropy(pydl.zeros(2, 3), pydl.ones(2, 1))
