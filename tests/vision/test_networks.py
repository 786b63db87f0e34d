import hashlib

import pytest
import torch
from safetensors.torch import load_file, save_file

import pydl
from benchmarks.resnet_job import torch_resnet18
from pydl.vision import models
from tests.oracle import assert_close, to_pydl


@pytest.fixture(scope="module")
def reference():
    """PyTorch's network for 7 classes, in which no layer of batch norm is neutral."""
    network = torch_resnet18(7).eval().requires_grad_(False)
    for tensor in network.state_dict().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5)
    return network


def test_resnet18_exchanges_weights_with_pytorch(reference, tmp_path):
    save_file(reference.state_dict(), tmp_path / "theirs.safetensors")
    network, x = models.resnet18(weights=tmp_path / "theirs.safetensors").eval(), torch.randn(1, 3, 40, 33)
    assert sum(parameter.numel() for parameter in network.parameters()) == 11_689_512 - 993 * 513
    with pydl.no_grad():
        assert_close(network(to_pydl(x)), reference(x), rtol=1e-4, atol=1e-4)
        network.layer1[0].conv1.weight.mul_(2)
        pydl.save(network.state_dict(), tmp_path / "ours.safetensors")
        theirs = torch_resnet18(7).eval()
        theirs.load_state_dict(load_file(tmp_path / "ours.safetensors"))
        assert_close(network(to_pydl(x)), theirs(x), rtol=1e-4, atol=1e-4)


def test_alexnet():
    network = models.alexnet().eval()
    assert sum(parameter.numel() for parameter in network.parameters()) == 61_100_840
    layers = [*(f"features.{index}" for index in (0, 3, 6, 8, 10)), *(f"classifier.{index}" for index in (1, 4, 6))]
    assert list(network.state_dict()) == [f"{layer}.{name}" for layer in layers for name in ("weight", "bias")]
    with pydl.no_grad():
        assert network(pydl.zeros(1, 3, 63, 63)).shape == (1, 1000)


def test_published_weights_are_downloaded_once_and_checked(reference, server, tmp_path, monkeypatch):
    folder, url = server
    published = models.ResNet18_Weights.DEFAULT
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setattr(published, "url", url + "resnet.pth")
    torch.save(reference.state_dict(), folder / "resnet.pth")
    with pytest.raises(ValueError, match="hash"):
        models.resnet18(pretrained=True)
    monkeypatch.setattr(published, "checksum", hashlib.sha256((folder / "resnet.pth").read_bytes()).hexdigest())
    assert_close(models.resnet18(weights="IMAGENET1K_V1").fc.bias, reference.fc.bias)
    (folder / "resnet.pth").unlink()
    assert_close(models.resnet18(weights=published).fc.bias, reference.fc.bias)
    white = published.transforms()(pydl.full((3, 30, 40), 255, dtype=pydl.uint8))
    assert (white.shape, white[0].mean().item()) == ((3, 224, 224), pytest.approx(0.515 / 0.229, rel=1e-5))


def test_the_weights_of_something_else_are_refused(tmp_path):
    pydl.save({"weight": pydl.zeros(1)}, tmp_path / "other")
    with pytest.raises(ValueError, match="no state_dict of ResNet18"):
        models.resnet18(weights=tmp_path / "other")
    with pytest.raises(ValueError, match="another network"):
        models.alexnet(weights=models.ResNet18_Weights.DEFAULT)
