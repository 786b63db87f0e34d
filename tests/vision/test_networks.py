import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

import pydl
from pydl.vision import models
from tests.oracle import assert_close, to_pydl, to_torch


def resnet_in_torch(state, x):
    def unit(x, conv, norm, stride=1):
        weight = state[f"{conv}.weight"]
        statistics = (state[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *statistics)

    x = F.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for name in (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)):
        stride = 2 if name in ("layer2.0", "layer3.0", "layer4.0") else 1
        y = unit(unit(x, f"{name}.conv1", f"{name}.bn1", stride).relu(), f"{name}.conv2", f"{name}.bn2")
        x = (y + (unit(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride == 2 else x)).relu()
    return F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


def test_resnet18_loads_weights_by_torchvisions_keys(tmp_path):
    network = models.resnet18()
    assert sum(parameter.numel() for parameter in network.parameters()) == 11_689_512
    state = {name: to_torch(tensor).contiguous() for name, tensor in network.state_dict().items()}
    assert len(state) == 122
    save_file(state, tmp_path / "weights.safetensors")
    x = torch.randn(1, 3, 40, 33)
    with pydl.no_grad():
        ours = models.resnet18(weights=tmp_path / "weights.safetensors").eval()(to_pydl(x, "cpu"))
    assert_close(ours, resnet_in_torch(state, x), rtol=1e-4, atol=1e-4)


def test_alexnet():
    network = models.alexnet().eval()
    assert sum(parameter.numel() for parameter in network.parameters()) == 61_100_840
    layers = [*(f"features.{index}" for index in (0, 3, 6, 8, 10)), *(f"classifier.{index}" for index in (1, 4, 6))]
    assert list(network.state_dict()) == [f"{layer}.{name}" for layer in layers for name in ("weight", "bias")]
    with pydl.no_grad():
        assert network(pydl.zeros(1, 3, 63, 63)).shape == (1, 1000)


@pytest.mark.parametrize("options", [{"pretrained": True}, {"weights": "DEFAULT"}])
def test_a_request_for_pretrained_weights_is_not_ignored(options):
    with pytest.raises(ValueError, match="no pretrained weights"):
        models.resnet18(**options)
