import copy
import random

import numpy as np
import pytest
import torch

import pydl
from pydl import nn
from tests.oracle import assert_close


def network(nn):
    features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
    return nn.Sequential(features, nn.Flatten(), nn.Linear(128, 10))


def test_shapes_and_counts_are_pytorchs(device):
    theirs, shapes = network(torch.nn), {}
    for name, module in theirs.named_modules():
        module.register_forward_hook(lambda _, __, output, name=name: shapes.update({name: [tuple(output.shape)]}))
    theirs(torch.zeros(2, 3, 10, 10))
    expected = [
        (name, type(module).__name__, shapes[name], sum(p.numel() for p in module.parameters(False)), 1)
        for name, module in theirs.named_modules()
    ]
    model = network(nn).to(device)
    assert pydl.summary(model, pydl.randn(2, 3, 10, 10, device=device)).layers == expected
    assert pydl.summary(model, (2, 3, 10, 10)).layers == expected


def test_the_table_to_a_depth():
    model = network(nn)
    model[0].requires_grad_(False)
    table = pydl.summary(model, (1, 3, 10, 10), depth=1)
    assert repr(table).splitlines() == [
        "layer    type        output        parameters",
        "---------------------------------------------",
        "(model)  Sequential  (1, 10)",
        "  0      Sequential  (1, 8, 4, 4)         240",
        "  1      Flatten     (1, 128)",
        "  2      Linear      (1, 10)            1,290",
        "---------------------------------------------",
        "1,530 parameters, 1,290 trainable",
    ]
    assert (table.parameters, table.trainable) == (1530, 1290)


class Restless(nn.Module):
    """Changes all that it can reach, in any mode."""

    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(7, 4, max_norm=0.1), nn.LSTM(4, 4)
        self.output, self.unused = nn.Linear(4, 7), nn.BatchNorm1d(3)
        self.output.weight = self.embedding.weight
        self.register_buffer("seen", pydl.zeros(()))
        self.log, self.generator = [], pydl.Generator()

    def forward(self, ids, repeats, fail=False):
        self.seen += random.random() + np.random.rand() + float(pydl.rand((), generator=self.generator))
        self.log.append(pydl.rand(1, device=ids.device) + float(pydl.rand(1)))
        x, self.state = self.lstm(self.embedding(ids.zero_()))
        assert not fail, "as asked"
        return {"logits": [self.output(x) for _ in range(repeats)][-1]}


def test_tied_repeated_and_unused_layers():
    table = pydl.summary(Restless(), (pydl.ones(5, 2).long(), 3))
    assert table.layers == [
        ("", "Restless", [(5, 2, 7)], 0, 1),
        ("embedding", "Embedding", [(5, 2, 4)], 28, 1),
        ("lstm", "LSTM", [(5, 2, 4), (1, 2, 4), (1, 2, 4)], 160, 1),
        ("output", "Linear", [(5, 2, 7)], 7, 3),
        ("unused", "BatchNorm1d", [], 6, 0),
    ]
    assert "(5, 2, 7), 3 calls" in table


@pytest.mark.parametrize("fail", [False, True])
def test_nothing_changes_even_if_the_model_raises(device, fail):
    model, ids = Restless().to(device), pydl.ones(5, 2, device=device).long()
    model.lstm.eval()
    pending = model.output.weight.square().sum()

    def everything():
        streams = [pydl.get_rng_state(), model.generator.get_state(), random.getstate(), np.random.get_state()[2]]
        streams += [pydl.cuda.get_rng_state()] if device == "cuda" else []
        modules = [(m.training, list(vars(m)), len(m._call_hooks)) for m in model.modules()]
        return copy.deepcopy([model.state_dict(), ids, model.log, streams, modules, [*map(id, model.parameters())]])

    before = everything()
    if fail:
        with pytest.raises(AssertionError, match="as asked"):
            pydl.summary(model, (ids, 1), fail=True)
    else:
        pydl.summary(model, (ids, 1))
    assert_close(everything(), before, rtol=0, atol=0)
    pending.backward()


def test_mistakes_are_named():
    with pytest.raises(TypeError, match=r"pass its \.network"):
        pydl.summary(pydl.models.ImageClassifier(), (1, 1, 8, 8))
    with pytest.raises(ValueError, match="depth must be at least 0"):
        pydl.summary(nn.ReLU(), (1,), depth=-1)
