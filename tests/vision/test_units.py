import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as oracle

import pydl
from pydl import nn, plot
from pydl.vision import models, units
from tests.oracle import to_pydl, to_torch


def small():
    first = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2))
    second = nn.Sequential(nn.Conv2d(4, 5, 3, stride=2), nn.Dropout(), nn.ReLU())
    return nn.Sequential(first, second, nn.Flatten(), nn.Linear(20, 2))


GEOMETRIES = {
    "odd sizes": lambda: [nn.MaxPool2d(2), nn.Conv2d(1, 1, 3, padding=1)],
    "strides": lambda: [nn.Conv2d(1, 2, (5, 2), (3, 1), (2, 0)), nn.Tanh(), nn.MaxPool2d(3, 2, 1, ceil_mode=True)],
    "dilation": lambda: [nn.Conv2d(1, 1, 3, dilation=3, padding=2), nn.BatchNorm2d(1), nn.AvgPool2d((2, 3))],
    "same": lambda: [nn.Conv2d(1, 1, (4, 2), padding="same"), nn.Conv2d(1, 1, 2, 3, padding="valid")],
    "reflection": lambda: [nn.Conv2d(1, 1, 2, 4, 3, padding_mode="reflect"), nn.ReplicationPad2d((1, 0, 0, 2))],
    "circular": lambda: [nn.Conv2d(1, 1, 3, 4, 1, padding_mode="circular")],
    "borders": lambda: [nn.ZeroPad2d((3, -2, -1, 0)), nn.ReflectionPad2d((-2, 2, 1, 0)), nn.AvgPool2d(3)],
    "adaptive": lambda: [nn.Conv2d(1, 1, 3), nn.AdaptiveAvgPool2d((4, 2))],
    "dense": lambda: [nn.MaxPool2d(3), nn.Flatten(), nn.Linear(16, 2)],
    "residual": lambda: [models.BasicBlock(1, 2, 2), models.BasicBlock(2, 2)],
}


@pytest.mark.parametrize("name", GEOMETRIES)
def test_a_receptive_field_is_just_the_pixels_that_can_change_the_unit(name):
    network = nn.Sequential(*GEOMETRIES[name]()).double().eval()
    with pydl.no_grad():
        # With positive weights, a bright pixel shows in every unit that it can reach.
        for parameter_name, parameter in network.named_parameters():
            parameter.fill_(0.1 if "weight" in parameter_name else 0)
        changed = network(pydl.eye(13 * 14, dtype=pydl.float64).view(-1, 1, 13, 14)).numpy()[:, 0] > 0
    changed = changed.reshape(13, 14, *(changed.shape[1:] or (1, 1)))
    for position in itertools.product(*map(range, changed.shape[2:])):
        places = np.nonzero(changed[..., *position])
        box = units.receptive_field(network, -1, pydl.zeros(1, 13, 14, dtype=pydl.float64), position)
        if places[0].size:
            assert box == tuple(slice(axis.min(), axis.max() + 1) for axis in places)
        else:
            assert not np.ones((13, 14))[box].size


def test_alexnets_fields_have_their_published_sizes():
    network, image = nn.Sequential(*models.alexnet_features()), pydl.zeros(3, 224, 224)
    boxes = [units.receptive_field(network, layer, image, (6, 6)) for layer in (0, 3, 6, 8, 10)]
    assert [box.rows.stop - box.rows.start for box in boxes] == [11, 51, 99, 131, 163]


def test_deconvolution_unpools_rectifies_and_transposes(device):
    network, image = small().to(device), torch.randn(1, 3, 11, 10)
    first, second = ([to_torch(p).detach() for p in network[part][0].parameters()] for part in range(2))
    pooled, switches = oracle.max_pool2d(oracle.conv2d(image, *first, padding=1).relu(), 2, return_indices=True)
    top = oracle.conv2d(pooled, *second, stride=2).relu()
    signal = top * (top == top.max())
    unit = int(signal.sum((0, 2, 3)).argmax())
    signal = oracle.max_unpool2d(
        oracle.conv_transpose2d(signal, second[0], stride=2), switches, 2, output_size=(11, 10)
    )
    expected = oracle.conv_transpose2d(signal.relu(), first[0], padding=1)[0]
    assert expected.abs().max() > 0
    for layer in (1, "1", "1.2"):
        np.testing.assert_allclose(units.deconvolve(network, layer, to_pydl(image[0]), unit), expected, atol=1e-6)
    assert all(module.training for module in network.modules())
    assert all(parameter.grad is None for parameter in network.parameters())


def test_a_residual_block_projects_through_both_branches():
    block, image = models.BasicBlock(2, 2).eval(), torch.rand(1, 2, 5, 5) + 3
    first, second = (to_torch(layer.weight).detach() / (1 + 1e-5) ** 0.5 for layer in (block.conv1, block.conv2))
    top = (image + oracle.conv2d(oracle.conv2d(image, first, padding=1).relu(), second, padding=1)).relu()
    signal = top * (top == top.max())
    main = oracle.conv_transpose2d(oracle.conv_transpose2d(signal, second, padding=1).relu(), first, padding=1)
    ours = units.deconvolve(nn.Sequential(block), 0, to_pydl(image[0]), int(signal.sum((0, 2, 3)).argmax()))
    np.testing.assert_allclose(ours, (main + signal)[0], atol=1e-4)


def test_top_patches_find_what_a_filter_looks_for(device, monkeypatch):
    monkeypatch.setattr(units, "_BATCH_PIXELS", 400)
    network = nn.Sequential(nn.Conv2d(1, 2, 3, bias=False), nn.ReLU()).to(device)
    pattern = units.first_filters(network)[1]
    images = np.zeros((12, 1, 8, 9), np.float32)
    for index, image in enumerate(images):
        image[:, index % 6 : index % 6 + 3, index % 7 : index % 7 + 3] = pattern * (index + 1)
    best = units.top_patches(network, 1, pydl.tensor(images), [1])[1]
    assert [(patch.image, patch.position) for patch in best] == [(n, (n % 6, n % 7)) for n in range(11, 2, -1)]
    for patch in best:
        assert patch.activation == pytest.approx((patch.image + 1) * np.square(pattern).sum(), rel=1e-5)
        np.testing.assert_array_equal(patch.pixels, pattern * (patch.image + 1))
        np.testing.assert_allclose(patch.projection, pattern * patch.activation, rtol=1e-4)


def test_pictures(tmp_path):
    network = small()
    found = units.top_patches(network, "1.2", pydl.randn(10, 3, 11, 10), range(5))
    figure = plot.patches(found, path=tmp_path / "patches.png")
    assert [axes.get_title() for axes in figure.axes[::2]] == [f"unit {unit}" for unit in range(5)]
    assert len(units.top_patches(network, 3, pydl.randn(2, 3, 11, 10), [1])[1]) == 2

    sheet = plot.filters(network, path=tmp_path / "filters.png").axes[0].images[0].get_array()
    first = units.first_filters(network)[0].transpose(1, 2, 0)
    np.testing.assert_allclose(sheet[1:25:8, 1:25:8], 0.5 + 0.5 * first / abs(first).max(), atol=1e-6)
    assert {path.read_bytes()[:4] for path in tmp_path.iterdir()} == {b"\x89PNG"}


class Hidden(nn.Module):
    def forward(self, x):
        return x


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layer": 4}, "no layer 4"),
        ({"layer": "1.5"}, "the layers are 0.0, 0.1"),
        ({"units": [5]}, "no unit 5 in a layer of 5"),
        ({"count": 0}, "count"),
        ({"images": np.zeros((2, 3, 11, 10))}, "float tensor"),
        ({"images": pydl.zeros(3, 11, 10)}, "N, C, H, W"),
        ({"images": pydl.zeros(0, 3, 11, 10)}, "N, C, H, W"),
        ({"network": Hidden(), "layer": "conv"}, "nn.Sequential"),
        ({"network": nn.Sequential(Hidden(), nn.ReLU())}, "layer 0, a Hidden"),
    ],
)
def test_mistakes_are_named(changes, message):
    arguments = {"network": small(), "layer": 1, "images": pydl.zeros(2, 3, 11, 10), "units": [0]}
    with pytest.raises((ValueError, TypeError), match=message):
        units.top_patches(**arguments | changes)
