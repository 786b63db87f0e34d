import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestNeighbors

import pydl
from pydl import nn
from tests.oracle import assert_close, to_torch


@pytest.mark.parametrize("shape", [(5,), (0, 5), (7, 5), (2, 3, 5)])
@pytest.mark.parametrize("offset", [0, 1000])
def test_values_and_gradients_follow_the_definition(device, shape, offset):
    layer = nn.RBF(5, 4, device=device)
    with pydl.no_grad():
        layer.log_widths.uniform_(0, 1)
        layer.centers[0] += offset  # the others are then far from the mean, and their distances cancel
    ours = [pydl.randn(shape, device=device, requires_grad=True), layer.centers, layer.log_widths]
    x, centers, log_widths = theirs = [to_torch(tensor) for tensor in ours]
    expected = torch.exp(-(x.unsqueeze(-2) - centers).square().sum(-1) / (2 * log_widths.exp() ** 2))
    output = layer(ours[0])
    assert_close(output, expected)
    assert_close(pydl.autograd.grad(output.square().sum(), ours), torch.autograd.grad(expected.square().sum(), theirs))


@pytest.mark.parametrize(("features", "spread", "width"), [(1, 1e3, 0.1), (2, 1, 1), (300, 100, 1), (300, 1, 20)])
def test_narrow_units_far_from_the_origin_match_scikit_learn(features, spread, width):
    rng = np.random.default_rng(0)
    centers = (1e4 + spread * rng.normal(size=(30, features))).astype(np.float32)
    x = (centers + width * rng.normal(size=centers.shape) / features**0.5).astype(np.float32)
    layer = nn.RBF.from_centers(centers, width)
    expected = rbf_kernel(x.astype(float) - 1e4, centers.astype(float) - 1e4, gamma=0.5 / width**2)
    np.testing.assert_allclose(layer(pydl.tensor(x)).numpy(), expected, atol=1e-5)
    assert layer(pydl.tensor(centers)).diagonal().tolist() == [1.0] * 30


def test_second_derivatives_also_on_a_centre():
    layer = nn.RBF(3, 4, dtype=pydl.float64)
    x = pydl.cat([pydl.randn(2, 3, dtype=pydl.float64), layer.centers.detach()[:1]]).requires_grad_()
    assert pydl.autograd.gradgradcheck(layer, (x,))


def test_from_centers_copies_freezes_and_takes_the_spacing_as_the_width(device):
    points = np.random.default_rng(0).normal(size=(9, 2))
    given = pydl.tensor(np.concatenate([points, points]), dtype=pydl.float32, device=device)
    layer = nn.RBF.from_centers(given)
    given.zero_()
    np.testing.assert_allclose(layer.centers.cpu().numpy()[:9], points, rtol=1e-6)
    spacing = NearestNeighbors(n_neighbors=1).fit(points).kneighbors()[0].mean()
    np.testing.assert_allclose(layer.widths.cpu().numpy(), spacing, rtol=1e-5)
    assert not any(parameter.requires_grad for parameter in layer.parameters())
    assert all(parameter.requires_grad for parameter in nn.RBF.from_centers(points, freeze=False).parameters())
    assert list(layer.state_dict()) == ["centers", "log_widths"]


@pytest.mark.parametrize("features", [1, 784])
def test_default_units_respond_to_standardised_input(features):
    assert 0.2 < nn.RBF(features, 50)(pydl.randn(100, features)).mean() < 0.8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.RBF(0, 3), "in_features"),
        (lambda: nn.RBF(2, 3, width=0), "width must be positive"),
        (lambda: nn.RBF(2, 3)(pydl.zeros(4, 1)), r"\(\.\.\., 2\), not \(4, 1\)"),
        (lambda: nn.RBF(2, 3)(pydl.zeros(4, 2).double()), "float64"),
        (lambda: nn.RBF.from_centers([1.0, 2.0]), r"not \(2,\)"),
        (lambda: nn.RBF.from_centers([[1.0], [np.nan]]), "NaN"),
        (lambda: nn.RBF.from_centers([[1, 2], [1, 2]]), "pass width="),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
