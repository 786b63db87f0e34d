import pytest

import pydl
from pydl import nn
from pydl.nn import functional as F
from tests.nn.parity import seeds
from tests.oracle import assert_close

pytestmark = pytest.mark.kernels


@seeds(24)
def test_embedding(draw):
    rows = draw.randint(1, 30)
    ids = draw.labels(rows, *draw.batch(50), *draw.ints(draw.randint(0, 2), 1, 5))
    padding = draw.maybe(draw.randrange(-rows, rows))
    draw.function("embedding", ids.int() if draw.flip() else ids, draw.normal(rows, draw.channels()), padding)


@pytest.mark.parametrize(
    "options",
    [{}, {"padding_idx": -2}, {"max_norm": 1.5}, {"max_norm": 2.0, "norm_type": 1.0}, {"scale_grad_by_freq": True}],
    ids=str,
)
def test_layer(draw, options):
    draw.module(lambda nn: nn.Embedding(9, 4, **options), draw.labels(8, 3, 5))


def test_padding_row_starts_at_zero():
    assert (nn.Embedding(4, 3, padding_idx=-1).weight == 0).all(1).tolist() == [False, False, False, True]
    with pytest.raises(ValueError, match="padding_idx 4"):
        nn.Embedding(4, 3, padding_idx=4)


def test_from_pretrained():
    vectors = pydl.randn(4, 3)
    layer = nn.Embedding.from_pretrained(vectors, padding_idx=0)
    assert_close(layer(pydl.tensor([0, 2])), vectors[[0, 2]])
    assert not layer.weight.requires_grad
    assert nn.Embedding.from_pretrained(vectors, freeze=False).weight.requires_grad


@pytest.mark.parametrize("bad", [7, 5, -1])
def test_bad_id_names_itself_and_the_size(device, bad):
    layer = nn.Embedding(5, 2, device=device)
    with pytest.raises(IndexError, match=rf"{bad}\b.*\b5\b"):
        layer(pydl.tensor([0, bad], device=device)).tolist()
    assert_close(layer(pydl.tensor([4], device=device)), layer.weight[4:])


def test_wrong_inputs():
    with pytest.raises(TypeError, match="float32"):
        nn.Embedding(5, 2)(pydl.tensor([1.0]))


def test_one_hot(draw):
    draw.function("one_hot", draw.labels(5, 3, 4))
    draw.function("one_hot", draw.labels(5), 7)
    draw.function("one_hot", draw.labels(5, 0), 7)


@pytest.mark.parametrize("bad", [3, -1])
def test_one_hot_refuses_a_bad_label(bad):
    with pytest.raises(IndexError, match=f"label {bad} .* 3 classes"):
        F.one_hot(pydl.tensor([0, bad]), 3)
