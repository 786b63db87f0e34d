import math

import pytest
import torch

import pydl
from pydl import nn
from pydl.nn import functional as F
from tests.nn.parity import seeds
from tests.oracle import assert_close


def signs(draw, *shape):
    return draw.normal(*shape, grad=False).sign()


def normals(count):
    return lambda draw: [draw.normal(5, 4) for _ in range(count)]


def probabilities(draw):
    return draw.between(0.01, 0.99, 5, 4)


CASES = [
    ("MSELoss", {}, normals(2)),
    ("L1Loss", {}, normals(2)),
    ("SmoothL1Loss", {"beta": 0.6}, normals(2)),
    ("SmoothL1Loss", {"beta": 0.0}, normals(2)),
    ("HuberLoss", {"delta": 0.6}, normals(2)),
    ("BCELoss", {}, lambda d: [probabilities(d), probabilities(d)]),
    ("BCEWithLogitsLoss", {}, lambda d: [d.normal(5, 4, scale=30), probabilities(d)]),
    ("MultiLabelSoftMarginLoss", {}, lambda d: [d.normal(5, 4), signs(d, 5, 4).relu()]),
    ("KLDivLoss", {}, lambda d: [d.normal(5, 4), probabilities(d)]),
    ("KLDivLoss", {"log_target": True}, normals(2)),
    ("PoissonNLLLoss", {"full": True}, lambda d: [d.normal(5, 4), d.labels(5, 5, 4).to(d.dtype)]),
    ("PoissonNLLLoss", {"log_input": False, "eps": 0.1}, lambda d: [probabilities(d), probabilities(d)]),
    ("SoftMarginLoss", {}, lambda d: [d.normal(5, 4), signs(d, 5, 4)]),
    ("HingeEmbeddingLoss", {"margin": 0.5}, lambda d: [d.normal(5, 4), signs(d, 5, 4)]),
    ("MarginRankingLoss", {"margin": 0.5}, lambda d: [d.normal(9), d.normal(9), signs(d, 9)]),
    ("MarginRankingLoss", {}, lambda d: [d.normal(5, 1), d.normal(5, 4), signs(d, 5, 1)]),
    ("CosineEmbeddingLoss", {"margin": -0.2}, lambda d: [d.normal(9, 4), d.normal(9, 4), signs(d, 9)]),
    ("TripletMarginLoss", {}, normals(3)),
    ("TripletMarginLoss", {"margin": 2.0, "p": 3.0, "swap": True}, normals(3)),
    ("TripletMarginWithDistanceLoss", {"distance_function": lambda a, b: (a - b).abs().sum(1)}, normals(3)),
]


@pytest.mark.filterwarnings("ignore:reduction")
@pytest.mark.parametrize(("seed", "reduction"), [(0, "mean"), (1, "sum"), (3, "none")])
@pytest.mark.parametrize(("name", "options", "inputs"), CASES)
def test_layers(draw, name, options, inputs, reduction):
    draw.module(lambda nn: getattr(nn, name)(reduction=reduction, **options), *inputs(draw))


@seeds(4)
def test_weights(draw):
    each, per_class = draw.between(0.5, 2, 5, 4, grad=False), draw.between(0.5, 2, 4, grad=False)
    for name in ("mse_loss", "l1_loss", "huber_loss"):
        draw.function(name, *normals(2)(draw), weight=each)
    draw.function("binary_cross_entropy", probabilities(draw), probabilities(draw), per_class)
    draw.function(
        "binary_cross_entropy_with_logits", draw.normal(5, 4), probabilities(draw), each, pos_weight=per_class
    )


def test_kl_divergence_with_impossible_classes(draw):
    draw.function("kl_div", draw.normal(2, 3), torch.tensor([[0, 0.5, 0.5], [1, 0, 0]]), reduction="batchmean")
    logs = pydl.tensor([0, -math.inf])
    assert F.kl_div(logs, logs.exp(), reduction="sum").item() == 0
    assert F.kl_div(logs, logs, reduction="sum", log_target=True).item() == 0


@pytest.mark.parametrize("target", [0.0, 1.0])
@pytest.mark.parametrize("p", [0.0, 1.0])
def test_saturated_probabilities(draw, p, target):
    draw.function("binary_cross_entropy", torch.tensor([p], requires_grad=True), torch.tensor([target]))


def test_logits_given_as_probabilities_are_refused():
    with pytest.raises(ValueError, match=r"2\.5.*with_logits"):
        F.binary_cross_entropy(pydl.tensor([0.5, 2.5]), pydl.ones(2))
    with pytest.raises(ValueError, match="target"):
        F.binary_cross_entropy(pydl.tensor([0.5]), pydl.tensor([-1.0]))


ELEMENTWISE = [
    F.mse_loss,
    F.l1_loss,
    F.smooth_l1_loss,
    F.huber_loss,
    F.binary_cross_entropy,
    F.binary_cross_entropy_with_logits,
    F.kl_div,
    F.poisson_nll_loss,
    F.soft_margin_loss,
    F.hinge_embedding_loss,
]


@pytest.mark.parametrize("loss", [*ELEMENTWISE, lambda x, target: F.margin_ranking_loss(x, x, target)])
def test_column_against_row_is_refused(loss):
    column, row = pydl.tensor([[0.0], [1.0]]), pydl.tensor([0.0, 1.0])
    with pytest.raises(ValueError, match=r"\(2, 1\).*\(2,\)"):
        loss(column, row)
    with pytest.raises(ValueError, match=r"\(2,\).*\(2, 1\)"):
        loss(row, column)


def test_harmless_differences_of_shape_pass():
    x = pydl.tensor([[1.0, 3.0]])
    assert F.mse_loss(x, pydl.tensor([1.0, 1.0])).item() == 2
    assert F.mse_loss(x, pydl.tensor(1.0)).item() == 2


@pytest.mark.parametrize("loss", ELEMENTWISE)
def test_second_derivative(loss):
    x, target = (pydl.rand(2, 4, dtype=pydl.float64) * 0.8 + 0.1).unbind()
    assert pydl.autograd.gradgradcheck(lambda x: loss(x, target), [x.clone().requires_grad_()])


def test_old_spelling_of_reduction():
    x, target = pydl.randn(4, 3), pydl.tensor([0, 1, 2, 1])
    for loss, layer in ((F.cross_entropy, nn.CrossEntropyLoss), (F.nll_loss, nn.NLLLoss)):
        assert_close(loss(x, target, size_average=False), loss(x, target, reduction="sum"))
        assert_close(layer(reduce=False)(x, target), loss(x, target, reduction="none"))


def test_wrong_arguments():
    x = pydl.ones(3)
    with pytest.raises(ValueError, match="reduction"):
        F.mse_loss(x, x, reduction="batchmean")
    with pytest.raises(ValueError, match="pos_weight"):
        F.binary_cross_entropy_with_logits(x, x, pos_weight=pydl.ones(3, 1))
    with pytest.raises(ValueError, match="delta"):
        F.huber_loss(x, x, delta=0)
    with pytest.raises(TypeError, match="uint8"):
        F.l1_loss(x.byte(), x.byte(), reduction="sum")
    with pytest.raises(TypeError, match="list"):
        F.l1_loss(x, [1.0, 1.0, 1.0])


def test_a_margin_can_be_learnt_or_differ_by_sample(device):
    x, ones = pydl.tensor([0.0, 1.0, 5.0], device=device), pydl.ones(3, device=device)
    margins = pydl.tensor([1.0, 3.0, 2.0], device=device)
    assert F.margin_ranking_loss(x, 0 * x, ones, margins, reduction="none").tolist() == [1, 2, 0]
    margin, points = pydl.tensor(2.0, device=device, requires_grad=True), x.unsqueeze(1)
    F.margin_ranking_loss(x, 0 * x, ones, margin, reduction="sum").backward()
    F.triplet_margin_loss(0 * points, 0 * points, points, margin, reduction="sum").backward()
    assert margin.grad.item() == 4


def test_cosine_embedding_loss_takes_counts(device):
    a, b, target = (pydl.tensor(values, device=device) for values in ([[3, 4]], [[4, 3]], [1]))
    assert F.cosine_embedding_loss(a, b, target).item() == pytest.approx(1 / 25, abs=1e-6)
