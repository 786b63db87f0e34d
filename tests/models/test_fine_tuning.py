import numpy as np
import pytest

import pydl
from pydl import nn
from pydl.cli import main
from pydl.models import ImageClassifier
from pydl.models.image import classifier, transfer
from pydl.vision import models
from tests.images import stripes, write_folder

IMAGES, LABELS = stripes(6, (8, 8))


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setattr(classifier, "_LEAST_SIDE", 16)


@pytest.fixture(scope="module")
def pretrained():
    """Random weights, with batch norm that has seen data."""
    network = models.resnet18()
    network.bn1.running_mean.uniform_(-0.1, 0.1)
    return network


def test_resnet_gets_a_new_head_and_imagenets_input_and_loads_without_its_module(pretrained, tmp_path):
    before = {name: tensor.clone() for name, tensor in pretrained.state_dict().items()}
    model = ImageClassifier(pretrained, epochs=4).fit(IMAGES, LABELS)
    assert model.score(IMAGES, LABELS) == 1
    assert max(record["lr"] for record in model.history) <= 1e-3
    assert pydl.equal(model.network.bn1.running_mean, pretrained.bn1.running_mean)
    assert pretrained.training
    assert all(pydl.equal(tensor, before[name]) for name, tensor in pretrained.state_dict().items())

    white = model.prepare(np.full((1, 8, 8), 255, np.uint8)).numpy()
    assert white.shape == (1, 3, 16, 16)
    np.testing.assert_allclose(white[0, :, 0, 0], [0.515 / 0.229, 0.544 / 0.224, 0.594 / 0.225], rtol=1e-5)

    model.save(tmp_path / "model")
    loaded = ImageClassifier.load(tmp_path / "model")
    assert loaded.arch == "resnet18"
    np.testing.assert_allclose(loaded.predict_proba(IMAGES / 255), model.predict_proba(IMAGES), atol=1e-5)

    document = pydl.load(tmp_path / "model")
    document["state"]["format"]["zoom"] = 20_001
    pydl.save(document, tmp_path / "model")
    with pytest.raises(ValueError, match="enlarged 20001 times"):
        ImageClassifier.load(tmp_path / "model")


def test_frozen_layers_stay_as_they_are_also_after_loading(tmp_path):
    def layers():
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))

    network = layers().requires_grad_(False)
    for _ in range(40):
        network(pydl.randn(2, 3, 8, 8))
    ImageClassifier(network).fit(IMAGES, LABELS).save(tmp_path / "model")
    model = ImageClassifier.load(tmp_path / "model", arch=layers()).partial_fit(IMAGES, LABELS)
    assert model.score(IMAGES, LABELS) == 1
    assert model.network[0].weight.tolist() == network[0].weight.tolist()
    assert network[4].out_features == 10


def test_a_changed_resnet_is_not_taken_for_the_stock_one():
    network = models.resnet18(num_classes=3)
    assert transfer.Origin.of(network, False).name == "resnet18"
    network(pydl.randn(2, 3, 8, 8))
    assert not transfer.is_pretrained(network)
    network.maxpool = nn.Identity()
    assert transfer.Origin.of(network, False).name is None


def test_alexnet_is_pretrained_once_its_filters_have_grown(monkeypatch):
    monkeypatch.setattr(nn, "Linear", nn.Identity)  # The dense layers only take time.
    network = models.alexnet()
    assert not transfer.is_pretrained(network)
    network.features[0].weight.detach().mul_(3)
    assert transfer.is_pretrained(network)


def test_fine_tuning_from_the_command_line(pretrained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "photos", IMAGES, LABELS)
    pydl.save(pretrained.state_dict(), "start")
    train = ["image", "train", "photos", "--weights", "start", "--epochs", "1", "--lr", "0", "-q"]
    assert main([*train, "-o", "model"]) != 0
    assert "weights need arch 'resnet18'" in capsys.readouterr().err
    assert main([*train, "--arch", "resnet18", "-o", "start"]) != 0
    assert main([*train, "--arch", "resnet18", "-o", "model"]) == 0
    (tmp_path / "start").unlink()
    network = ImageClassifier.load("model").network
    assert pydl.equal(network.layer4[1].conv2.weight, pretrained.layer4[1].conv2.weight)
    assert network.fc.out_features == 3
