"""Volumes, grids, CTC, projections, lazy layers and computed weights."""

import copy
import pickle

import pytest
import torch

import pydl
from pydl import nn
from pydl.utils.checkpoint import checkpoint
from tests.nn.parity import Draw, seeds
from tests.oracle import assert_close, to_pydl


@seeds(6)
def test_volumes(seed, device):
    draw = Draw(seed, device)
    x = draw.normal(2, 4, *draw.ints(3, 5, 7))
    kernel, stride, padding = draw.ints(3, 2, 3), draw.ints(3, 1, 2), draw.ints(3, 0, 1)
    gaps, groups, ceil, count = draw.ints(3, 1, 2), draw.choice([1, 2]), draw.flip(), draw.flip()
    mode, divisor = draw.choice(["zeros", "replicate"]), draw.maybe(3)
    draw.module(lambda nn: nn.Conv3d(4, 6, kernel, stride, padding, gaps, groups, padding_mode=mode), x)
    draw.module(lambda nn: nn.Conv3d(4, 2, (3, 1, 3), padding="same", dilation=gaps), x[0].detach())
    draw.module(lambda nn: nn.MaxPool3d(kernel, stride, padding, gaps, ceil_mode=ceil), x)
    draw.module(lambda nn: nn.AvgPool3d(kernel, stride, padding, ceil, count, divisor), x)
    draw.module(lambda nn: nn.AdaptiveAvgPool3d((2, None, 3)), x)
    draw.module(lambda nn: nn.Sequential(nn.BatchNorm3d(4), nn.InstanceNorm3d(4)), x, modes=(True, False))


def test_random_layers(device):
    x = pydl.ones(40, 5, 2, 2, 2, device=device)
    dropped = nn.Dropout3d(0.5)(x).flatten(2)
    assert set(dropped.mean(2).flatten().tolist()) == {0, 2}
    slopes = nn.RReLU(0.2, 0.4)(-x)
    assert -0.4 <= slopes.min() < -0.39 and -0.21 < slopes.max() <= -0.2
    assert_close([nn.RReLU()(x), nn.RReLU(0.2, 0.4).eval()(-x)], [x, -0.3 * x])


@seeds(2)
def test_small_layers(seed, device):
    draw = Draw(seed, device)
    x = draw.normal(2, 6, 5, 5)
    draw.module(lambda nn: nn.Sequential(nn.ChannelShuffle(2), nn.LPPool2d(2, (2, 3), 1)), x)
    draw.module(lambda nn: nn.LPPool1d(3, 2), draw.between(0.1, 1, 2, 3, 6))
    draw.check(lambda F, x: F.pdist(x, 1 + seed), draw.normal(5, 3))
    draw.check(lambda F, x: F.elu_(F.hardtanh_(F.leaky_relu_(x * 2, 0.3) * 2) * 2), x)
    for shape in ((4, 3), (4,), (4, 1)):
        variance = draw.between(0.05, 1, *shape)
        draw.module(lambda nn: nn.GaussianNLLLoss(full=True, eps=0.3), draw.normal(4, 3), draw.normal(4, 3), variance)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [False, True])
def test_spatial_transformer(padding, corners, device):
    def transform(F, x, theta, mode):
        return F.grid_sample(x, F.affine_grid(theta, (2, 3, 4, 6), corners), mode, padding, corners)

    draw = Draw(0, device)
    draw.check(transform, draw.normal(2, 3, 5, 4), draw.normal(2, 2, 3), "bilinear")
    draw.check(transform, draw.normal(2, 3, 5, 4), draw.normal(2, 2, 3, grad=False), "nearest")


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("blank", [0, 3])
def test_ctc(reduction, blank, device):
    draw = Draw(0, device)
    padded = torch.tensor([[1, 1, 2], [2, 0, 0], [0, 0, 0], [1, 1, 1]])  # the last cannot be aligned

    def loss(F, x, targets):
        return F.ctc_loss(x.log_softmax(2), targets, (6, 4, 3, 4), (3, 1, 0, 3), blank, reduction, True)

    draw.check(loss, draw.normal(6, 4, 4), padded)
    draw.check(loss, draw.normal(6, 4, 4), padded[padded > 0])
    draw.check(lambda F, x, y: F.ctc_loss(x.log_softmax(1), y, (6,), (3,), blank, "sum"), draw.normal(6, 4), padded[0])


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@seeds(8)
def test_lstm_with_a_projection(seed, device):
    draw = Draw(seed, device)
    layers, ways, given, packed = draw.randint(1, 2), draw.randint(1, 2), seed % 2, seed // 2 % 2

    def make(nn):
        class Whole(nn.LSTM):
            def forward(self, x, h, c):
                x = nn.utils.rnn.pack_padded_sequence(x, [2, 5, 1], True, False) if packed else x
                output, (h, c) = super().forward(x, (h, c) if given else None)
                return (output.data if packed else output).sin().sum() * h + c[..., 2:4]

        return Whole(3, 6, layers, batch_first=True, bidirectional=ways == 2, proj_size=2)

    state = draw.normal(layers * ways, 3, 2, grad=bool(given)), draw.normal(layers * ways, 3, 6, grad=bool(given))
    draw.module(make, draw.normal(3, 5, 3), *state)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", ["weight_norm", "spectral_norm"])
def test_computed_weights(kind, device):
    def make(nn):
        wrap = getattr(nn.utils, kind)
        return nn.Sequential(wrap(nn.ConvTranspose1d(3, 4, 2)), wrap(nn.Linear(6, 2), dim=1))

    draw = Draw(0, device)
    draw.module(make, draw.normal(2, 3, 5), modes=(True, True, False))
    model, x = make(nn).to(device).eval(), pydl.randn(2, 3, 5, device=device)
    before = copy.deepcopy(model)(x)
    for layer in model:
        getattr(nn.utils, f"remove_{kind}")(layer)
    assert_close(model(x), before)
    assert sorted(model[0].state_dict()) == ["bias", "weight"]


def test_lazy_layers(device):
    def make(nn):
        convolutions = nn.LazyConv2d(4, 3, groups=2), nn.LazyBatchNorm2d(), nn.LazyConvTranspose2d(3, kernel_size=2)
        return nn.Sequential(*convolutions, nn.Flatten(2), nn.LazyConv1d(2, 3), nn.LazyLinear(5))

    theirs, x = make(torch.nn), torch.randn(2, 6, 5, 5)
    model = copy.deepcopy(make(nn)).to(device)
    optimizer = pydl.optim.SGD(model.parameters(), lr=0.1)
    model(to_pydl(x, device)).sum().backward()
    assert all(p.grad.shape == p.shape and p.numel() for p in optimizer.param_groups[0]["params"])
    theirs(x)
    assert repr(model) == repr(theirs)
    loaded = make(nn).to(device)
    loaded.load_state_dict({key: to_pydl(value) for key, value in theirs.state_dict().items()})
    assert_close(loaded(to_pydl(x, device)), theirs(x))


def test_data_parallel_moves_its_inputs_and_prefixes_its_keys():
    model = nn.DataParallel(nn.Linear(2, 3), device_ids=[0])
    assert list(model.state_dict()) == ["module.weight", "module.bias"]
    x = pydl.ones(4, 2)
    assert_close(model(input=x), model.module(x.to(model.module.weight)))


def test_checkpoint_gives_the_same_gradients(device):
    model, x = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Tanh()).to(device), pydl.randn(3, 4, device=device)
    results = []
    for run in (lambda function, *args: function(*args), checkpoint):
        pydl.manual_seed(1)
        model.zero_grad()
        run(lambda y, scale: model(y[:, :4]) * scale, run(model, x), 2).sum().backward()
        results.append([model[0].weight.grad, pydl.rand(1, device=device)])
    assert_close(*results)


class Doubled(nn.Linear):
    def __call__(self, *args, **kwargs):
        return 2 * super().__call__(*args, **kwargs)


def test_a_call_finds_the_current_forward(monkeypatch):
    layer, x = pickle.loads(pickle.dumps(Doubled(2, 2))), pydl.ones(2)
    assert_close(layer(input=x), 2 * layer.forward(x))
    monkeypatch.setattr(Doubled, "forward", lambda self, x: x + 1)
    assert layer(x).tolist() == [4, 4]
    layer.forward = lambda x: x + 2
    assert layer(x).tolist() == [6, 6]
