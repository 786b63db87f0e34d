import pytest

import pydl
from pydl import nn
from pydl.nn import functional as F
from tests.nn.parity import seeds
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.kernels

LAYERS = [nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.AlphaDropout]


@seeds(12)
def test_mask_scale_and_gradient(draw):
    p, inplace = draw.choice([0.1, 0.5, 0.8]), draw.flip()
    x = to_pydl(draw.between(1, 2, 7, 19, 11, 13), draw.device)
    y = F.dropout(draw.restride(x * 1), p, inplace=inplace)
    upstream = to_pydl(draw.normal(*x.shape, grad=False), draw.device)
    y.backward(draw.restride(upstream))
    kept = (y != 0).to(x.dtype)
    assert kept.mean().item() == pytest.approx(1 - p, abs=0.015)  # four standard errors
    assert_close(y, x * kept / (1 - p))
    assert_close(x.grad, upstream * kept / (1 - p))


def test_masks_follow_the_seed(device):
    x = pydl.ones(300, device=device)
    pydl.manual_seed(5)
    first, second = F.dropout(x).tolist(), F.dropout(x).tolist()
    pydl.manual_seed(5)
    assert F.dropout(x).tolist() == first != second


@pytest.mark.parametrize("layer", LAYERS)
def test_limits_and_evaluation(device, layer):
    x = pydl.randn(2, 3, 4, device=device)
    assert_close(layer(0.5).eval()(x), x)
    assert_close(layer(0)(x), x)
    assert_close(layer(1)(x), pydl.zeros_like(x))
    for p in (-0.1, 1.5, float("nan")):
        with pytest.raises(ValueError, match="between 0 and 1"):
            layer(p)


def test_function_refuses_a_bad_probability():
    with pytest.raises(ValueError, match=r"1\.5"):
        F.dropout(pydl.ones(3), 1.5)


@pytest.mark.parametrize(
    ("layer", "shape"), [(nn.Dropout1d, (600, 4)), (nn.Dropout1d, (20, 30, 4)), (nn.Dropout2d, (20, 30, 2, 2))]
)
def test_whole_channels_are_dropped(device, layer, shape):
    rows = [tuple(row) for row in layer(0.75)(pydl.ones(shape, device=device)).reshape(600, 4).tolist()]
    assert set(rows) == {(0,) * 4, (4,) * 4}
    assert rows.count((0,) * 4) == pytest.approx(450, abs=45)


def test_alpha_dropout_keeps_mean_and_variance(device):
    y = nn.AlphaDropout(0.3)(pydl.randn(40000, device=device))
    assert (y.mean().item(), y.std().item()) == pytest.approx((0, 1), abs=0.02)
    assert max(map(y.tolist().count, y[:20].tolist())) == pytest.approx(12000, abs=400)


def test_alpha_dropout_is_affine_in_what_it_keeps(device):
    x, limit = pydl.randn(30, 40, device=device, requires_grad=True), F.selu(pydl.tensor(-1e3)).item()
    y = F.alpha_dropout(x.T, 0.3, True).T
    y.sum().backward()
    scale, kept = (0.7 * (1 + 0.3 * limit**2)) ** -0.5, x.grad != 0
    assert 0.65 < kept.float().mean() < 0.75
    assert_close(x.grad, kept * scale)
    assert_close(y, (x.where(kept, limit) - 0.3 * limit) * scale, atol=1e-6)
