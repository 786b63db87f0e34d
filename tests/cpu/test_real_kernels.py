"""The floating-point kernels, at sizes that reach their blocked and threaded paths, against PyTorch in float64."""

import math

import pytest
import torch

import pydl
from tests.oracle import assert_close, to_pydl, to_torch

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("threads")]


def check(function, *inputs, tolerance=2e-6):
    """Compares function(library, *inputs) and its gradients, relative to their largest value, and repeats ours."""

    def run(library, leaves, convert):
        leaves = [leaf.requires_grad_(leaf.is_floating_point()) for leaf in leaves]
        result = function(library, *leaves)
        result.backward(convert(torch.randn(tuple(result.shape), generator=torch.Generator().manual_seed(1))))
        return [result.detach(), *(leaf.grad for leaf in leaves if leaf.requires_grad)]

    expected = run(torch, [x.double() if x.is_floating_point() else x for x in inputs], torch.Tensor.double)
    first, second = (run(pydl, map(to_pydl, inputs), to_pydl) for _ in range(2))
    for ours, again, theirs in zip(first, second, expected, strict=True):
        assert_close(ours, theirs.float(), rtol=0, atol=tolerance * theirs.nan_to_num(0, 0, 0).abs().max().item())
        assert_close(again, ours, rtol=0, atol=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda _, a, b: a * b,
        lambda _, a, b: a.transpose(1, 2) * b,
        lambda _, a, b: a[:, 1:, :3] * b[:, :1, :1],
        lambda _, a, b: a[:, ::2, ::3] + b[:1, :1, ::3],
        lambda _, a, b: (2 - a.permute(2, 0, 1)).tanh() * b[0, 0, 0],
    ],
)
def test_map_with_any_strides(function):
    check(function, torch.randn(2, 301, 301), torch.randn(2, 301, 301), tolerance=1e-5)


def test_map_writes_only_the_elements_of_a_strided_result():
    x, y = torch.randn(90, 700), torch.randn(350, 45)
    ours = to_pydl(x)
    ours[::2, 1::2] *= to_pydl(y).t()
    x[::2, 1::2] *= y.t()
    assert_close(ours, x, rtol=0, atol=0)


LANES = [(1, 300_007, 1), (3, 40_001, 1), (9000, 10, 1), (70, 1111, 1), (1, 20_011, 6), (2, 67, 4099), (999, 5, 19)]


@pytest.mark.parametrize("shape", LANES, ids=str)
@pytest.mark.parametrize(
    "function",
    [
        lambda _, x: x.mean(1),
        lambda _, x: x.amax(1),
        lambda _, x: x.amin(1),
        lambda _, x: x.norm(dim=1),
    ],
    ids=["mean", "amax", "amin", "norm"],
)
def test_reduce(function, shape):
    check(function, torch.randn(shape) + 1)


@pytest.mark.parametrize("shape", [(1, 6_000_000, 1), (1, 2_000_000, 3)], ids=str)
def test_the_error_of_a_sum_does_not_grow(shape):
    assert_close(pydl.full(shape, 0.1).mean(1), torch.full((1, shape[2]), 0.1), rtol=4e-7, atol=0)


@pytest.mark.parametrize("dim", [0, 1])
def test_reductions_keep_extreme_values(dim):
    x = torch.randn(3000, 7) * torch.tensor([1e-42, 1e-25, 1, 1e25, 1e35, 1, 1])
    x[1234, 5], x[2345, 6] = math.inf, math.nan
    x = x.t().contiguous() if dim else x
    ours = to_pydl(x)
    assert_close(ours.norm(dim=dim), x.double().norm(dim=dim).float(), rtol=1e-6, atol=1e-44)
    assert_close(ours.sum(dim)[5:], x.sum(dim)[5:])
    assert_close([ours.amax(dim), ours.amin(dim)], [x.amax(dim), x.amin(dim)], rtol=0, atol=0)


ROWS = [(3001, 1), (3001, 10), (1001, 17), (301, 100), (7, 10_007)]


@pytest.mark.parametrize("shape", ROWS[1:], ids=str)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(name, shape):
    check(lambda _, x: getattr(x, name)(1), torch.randn(shape) * 3 - 200)


@pytest.mark.parametrize("columns", [3, 37, 200])
def test_a_bad_row_does_not_reach_its_neighbours(columns):
    x = torch.randn(9, columns)
    x[1, -1], x[3, 0], x[5], x[7, 1] = math.nan, math.inf, -math.inf, -math.inf
    assert_close(to_pydl(x).softmax(1), x.softmax(1))
    assert_close(to_pydl(x).log_softmax(1), x.log_softmax(1))
    assert to_pydl(x).softmax(1)[7, 1].item() == 0


@pytest.mark.parametrize("shape", ROWS, ids=str)
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_cross_entropy(shape, smoothing):
    targets, weight = torch.randint(shape[1], shape[:1]), torch.rand(shape[1])
    targets[::3] = -100

    def loss(library, x, targets):
        weights = to_pydl(weight) if library is pydl else weight.double()
        options = {"reduction": "none", "label_smoothing": smoothing}
        return library.nn.functional.cross_entropy(x, targets, weights, **options) + x[:, 0]

    check(loss, torch.randn(shape) * 3, targets)


def test_the_first_bad_label_is_reported():
    targets = pydl.zeros(20_000, dtype=pydl.int64)
    targets[9000], targets[14_000:] = 77, 88
    with pytest.raises(IndexError, match="target 77"):
        pydl.nn.functional.cross_entropy(pydl.zeros(20_000, 10), targets)


@pytest.mark.parametrize(
    "shape", [(9, 1, 61, 61), (13, 6, 27, 27), (7, 20, 15, 15), (5, 256, 7, 7), (3, 1001)], ids=str
)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("relu", [True, False])
def test_batch_norm(shape, training, relu):
    mean, var = torch.randn(shape[1]), torch.rand(shape[1]) + 0.5

    def normalise(library, x, weight, bias):
        if library is pydl:
            function = pydl._C.nn.batch_norm_relu if relu else pydl._C.nn.batch_norm
            return function(x, to_pydl(mean), to_pydl(var), weight, bias, training, 0.1, 0.1)
        y = torch.nn.functional.batch_norm(x, mean.double(), var.double(), weight, bias, training, 0.1, 0.1)
        return y.relu() if relu else y

    check(normalise, torch.randn(shape), torch.randn(shape[1]), torch.randn(shape[1]))


def test_batch_variance_survives_a_large_mean_and_an_outlier():
    x = torch.randn(50_001, 6) + 1e5
    x[0] += 300
    mean, var = pydl.zeros(6), pydl.ones(6)
    pydl.nn.functional.batch_norm(to_pydl(x), mean, var, training=True, momentum=1.0)
    assert_close(mean, x.double().mean(0).float(), rtol=1e-7, atol=0)
    assert_close(var, x.double().var(0).float(), rtol=1e-4, atol=0)


@pytest.mark.parametrize("shape", ROWS[1:], ids=str)
def test_layer_norm(shape):
    check(
        lambda library, x, weight, bias: library.nn.functional.layer_norm(x, shape[1:], weight, bias),
        *(torch.randn(shape) + 2, torch.randn(shape[1]), torch.randn(shape[1])),
    )


POOLS = [
    ("max_pool2d", (2,), {}),
    ("max_pool2d", (3, 2, 1), {"ceil_mode": True}),
    ("max_pool2d", ((2, 4), (3, 1), 1, 2), {}),
    ("max_pool2d", (3, 1, 1), {}),
    ("max_pool2d", (4, 2, 2, 3), {}),
    ("max_pool2d", (3,), {}),
    ("avg_pool2d", (2,), {}),
    ("avg_pool2d", (3, 2, 1), {"ceil_mode": True, "count_include_pad": False}),
    ("avg_pool2d", (2, 3), {}),
    ("adaptive_max_pool2d", ((5, 31),), {}),
    ("adaptive_avg_pool2d", ((5, 31),), {}),
    ("adaptive_avg_pool2d", (1,), {}),
]


@pytest.mark.parametrize(("channels", "last"), [(1, False), (6, False), (6, True), (37, True)])
@pytest.mark.parametrize(("name", "arguments", "options"), POOLS, ids=str)
def test_pool(name, arguments, options, channels, last):
    def pool(library, x):
        return getattr(library.nn.functional, name)(x.permute(0, 3, 1, 2) if last else x, *arguments, **options)

    x = torch.randn((3, 67, 43, channels) if last else (3, channels, 67, 43))
    check(pool, x.round(decimals=1))  # with ties


@pytest.mark.parametrize("width", [12, 32, 67])
@pytest.mark.parametrize("kernel", [2, 3, 4])
def test_max_pool_with_nan_and_infinities(kernel, width):
    x = torch.tensor([0, 1, 2, 3, math.inf, -math.inf, -math.inf, math.nan])[torch.randint(8, (2, 19, 12, width))]
    assert_close(
        pydl.nn.functional.max_pool2d(to_pydl(x), kernel, 2, return_indices=True),
        torch.nn.functional.max_pool2d(x, kernel, 2, return_indices=True),
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [("SGD", {"momentum": 0.9}), ("Adam", {"amsgrad": True}), ("RMSprop", {"centered": True, "momentum": 0.5})],
)
def test_optimizer_shares_parameters_among_threads(name, options):
    theirs = [torch.randn(size, requires_grad=True) for size in (1, 40_001, 17, 16, 9999)]
    ours = [to_pydl(parameter) for parameter in theirs]
    optimizers = [getattr(library.optim, name)(p, lr=0.01, **options) for library, p in ((pydl, ours), (torch, theirs))]
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            b.grad = torch.randn_like(b)
            a.grad = to_pydl(b.grad)
        for optimizer in optimizers:
            optimizer.step()
    assert_close(ours, theirs)


def philox(counters, seed):
    """Philox4x32-10 from its definition, as four arrays of words."""
    words, keys, low = [counters, *[counters * 0] * 3], [seed & 0xFFFFFFFF, seed >> 32], 0xFFFFFFFF
    for _ in range(10):
        a, b = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57  # wraps around in int64
        words = [(b >> 32) & low ^ words[1] ^ keys[0], b & low, (a >> 32) & low ^ words[3] ^ keys[1], a & low]
        keys = [(keys[0] + 0x9E3779B9) & low, (keys[1] + 0xBB67AE85) & low]
    return torch.stack(words)


@pytest.mark.parametrize("dtype", [pydl.float32, pydl.float64], ids=str)
def test_uniform_numbers_are_the_philox_stream(dtype):
    assert philox(torch.tensor(0), 0).tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # published
    seed, count = 2**40 + 12345, 64_000 - 27
    words = philox(torch.arange(16_000).view(-1, 16), seed).transpose(0, 1).flatten()[:count]
    ours = pydl.rand(count, dtype=dtype, generator=pydl.Generator().manual_seed(seed))
    assert torch.equal(to_torch(ours).double(), (words >> 8).double() / 2**24)
