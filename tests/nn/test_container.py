from collections import OrderedDict

import pytest
import torch

import pydl
from pydl import nn
from tests.nn.parity import seeds
from tests.oracle import assert_close


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
def test_list_operations_match_pytorch(kind):
    def story(nn):
        layers = getattr(nn, kind)()
        layers.append(nn.ReLU()).extend([nn.Tanh(), nn.Sigmoid(), nn.Linear(1, 2)])
        layers.insert(1, nn.GELU())
        layers[-2] = nn.Identity()
        del layers[0]
        popped = layers.pop(1)
        layers += layers[:1]
        return [
            repr(each) for each in (layers, popped, layers[1:3], layers + layers, layers[-1], list(reversed(layers)))
        ]

    assert story(nn) == story(torch.nn)


def test_named_sequential():
    model = nn.Sequential(OrderedDict(first=nn.Linear(2, 3), act=nn.ReLU(), last=nn.Linear(3, 1)))
    assert model[1] is model.act
    assert list(model[1:].state_dict()) == ["last.weight", "last.bias"]
    model.last = nn.Identity()
    assert model(pydl.ones(2)).shape == (3,)


def test_appending_to_a_slice_loses_nothing():
    model = nn.Sequential(nn.ReLU(), nn.Tanh(), nn.GELU())[1:].append(nn.Sigmoid())
    assert [type(layer) for layer in model] == [nn.Tanh, nn.GELU, nn.Sigmoid]


def test_wrong_items():
    with pytest.raises(TypeError, match="holds modules"):
        nn.Sequential([nn.ReLU()])
    layers = nn.ModuleList([nn.ReLU()])
    with pytest.raises(TypeError, match="holds modules"):
        layers.insert(0, nn.ReLU)
    with pytest.raises(IndexError, match="index 1"):
        layers[1]
    assert len(layers) == 1


def test_module_dict():
    layers = nn.ModuleDict({"b": nn.Linear(1, 1, bias=False), "a": nn.ReLU()})
    layers.update(nn.ModuleDict([("c", nn.PReLU())]))
    assert isinstance(layers.pop("a"), nn.ReLU)
    assert ("a" in layers, len(layers), layers["c"]) == (False, 2, layers.c)
    assert list(layers.state_dict()) == ["b.weight", "c.weight"]
    with pytest.raises(KeyError, match="keys"):
        layers["keys"] = nn.ReLU()


def test_parameter_containers_match_pytorch():
    def story(library):
        model = library.nn.Module()
        model.many = library.nn.ParameterList([library.ones(2), library.nn.Parameter(library.zeros(1))])
        model.many.append(library.ones(3))
        model.named = library.nn.ParameterDict({"z": library.ones(1), "a": library.zeros(2)})
        model.named["m"] = model.many[-1]
        return model.double().state_dict(), [p.requires_grad for p in model.parameters()], list(model.many[1:])

    assert_close(story(pydl), story(torch))


@pytest.mark.kernels
@seeds(8)
def test_whole_network(draw):
    width, inplace = draw.randint(3, 40), draw.flip()

    def make(nn):
        return nn.Sequential(
            nn.Conv2d(3, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace),
            nn.MaxPool2d(2),
            nn.Conv2d(width, 17, 3, padding=1),
            nn.ReLU(inplace),
            nn.BatchNorm2d(17),
            nn.AvgPool2d(2),
            nn.Flatten(),
            nn.Linear(17 * 4, 9, bias=False),
            nn.BatchNorm1d(9),
            nn.ReLU(inplace),
            nn.BatchNorm1d(9),
        )

    draw.module(make, draw.normal(12, 3, 8, 9), modes=(True, False))


def test_batch_norm_and_relu_fuse_unless_watched():
    model, x = nn.Sequential(nn.BatchNorm1d(3), nn.ReLU()), pydl.randn(4, 3)
    fused = model(x)
    separate = model[1](model[0](x))
    assert fused.grad_fn.name() != separate.grad_fn.name()
    assert_close(fused, separate)
    for layer in model:
        seen = []
        with layer.register_forward_hook(lambda module, args, output, seen=seen: seen.append(output)):
            assert_close(model(x), separate)
        assert len(seen) == 1
    model[1].forward = pydl.neg
    assert_close(model(x), -model[0](x))
