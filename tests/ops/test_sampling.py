import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats

import pydl
from pydl.nn import functional as F
from tests.cpu.test_real_kernels import philox

pytestmark = pytest.mark.kernels

N = 20_000
# The seeds are fixed, so a correct sampler passes or fails for good: it fails with this probability.
LEVEL = 1e-4


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda x: pydl.rand(N, device=x.device), stats.uniform()),
        (lambda x: pydl.randn(N, device=x.device), stats.norm()),
        (lambda x: pydl.randn(N, dtype=pydl.float64), stats.norm()),
        (pydl.rand_like, stats.uniform()),
        (pydl.randn_like, stats.norm()),
        (lambda x: x.uniform_(-2, 3), stats.uniform(-2, 5)),
        (lambda x: x[::2].normal_(1, 3), stats.norm(1, 3)),
        (lambda x: pydl.normal(1, 3, (N,), device=x.device), stats.norm(1, 3)),
        (lambda x: pydl.normal(x + 1, 3), stats.norm(1, 3)),
        (lambda x: pydl.normal(1, x + 3), stats.norm(1, 3)),
        (lambda x: x.exponential_(4), stats.expon(scale=0.25)),
        (lambda x: x.log_normal_(0, 0.5), stats.lognorm(0.5)),
        (lambda x: x.cauchy_(1, 2), stats.cauchy(1, 2)),
        (lambda x: pydl.empty(N, dtype=pydl.float64).exponential_(), stats.expon()),
        (lambda x: pydl.empty(N, dtype=pydl.float64).cauchy_(), stats.cauchy()),
    ],
)
def test_continuous(draw, distribution, device):
    assert stats.kstest(draw(pydl.zeros(N, device=device)).tolist(), distribution.cdf).pvalue > LEVEL


@pytest.mark.parametrize(
    ("draw", "probabilities"),
    [
        (lambda x: pydl.randint(3, (N,), device=x.device), [1 / 3] * 3),
        (lambda x: pydl.randint(-2, 2, size=(N,), device=x.device) + 2, [1 / 4] * 4),
        (lambda x: pydl.randint(high=2, size=(N,), device=x.device), [1 / 2] * 2),
        (lambda x: pydl.randint_like(x, 5), [1 / 5] * 5),
        (lambda x: x.random_(3), [1 / 3] * 3),
        (lambda x: x.bernoulli_(0.2), [0.8, 0.2]),
        (lambda x: pydl.bernoulli(x + 0.7), [0.3, 0.7]),
        (lambda x: x.bool().bernoulli_(x.new_tensor([0.4])), [0.6, 0.4]),
        (lambda x: x.int().bernoulli(0.9), [0.1, 0.9]),
        (lambda x: x.geometric_(0.5).clamp(max=4) - 1, [1 / 2, 1 / 4, 1 / 8, 1 / 8]),
        (lambda x: x.long()[::2].geometric_(0.2).clamp(max=3) - 1, [0.2, 0.16, 0.64]),
        (lambda x: x.new_tensor(range(1, 51)).multinomial(N, True), [n / 1275 for n in range(1, 51)]),
        (lambda x: pydl.tensor([1e308, 1.5e308], dtype=pydl.float64).multinomial(N, True), [0.4, 0.6]),
        (lambda x: x.new_tensor([2e38, 3e38]).multinomial(N, True), [0.4, 0.6]),
        (lambda x: x.new_tensor([1, 6, 3]).multinomial(N, True), [0.1, 0.6, 0.3]),
        (lambda x: x.new_tensor([1, 6, 3]).expand(N, 3).multinomial(1)[:, 0], [0.1, 0.6, 0.3]),
        (lambda x: x.new_tensor([1, 6, 3]).expand(N, 3).multinomial(2)[:, 0], [0.1, 0.6, 0.3]),
        (lambda x: x.new_tensor([2, 1, 1]).expand(N, 3).multinomial(2)[:, 1], [1 / 3] * 3),
        (lambda x: pydl.stack([pydl.randperm(4, device=x.device)[0] for _ in range(400)]), [1 / 4] * 4),
    ],
)
def test_discrete(draw, probabilities, device):
    counts = draw(pydl.zeros(N, device=device)).long().bincount().tolist()
    assert stats.chisquare(counts, [p * sum(counts) for p in probabilities]).pvalue > LEVEL


def test_multinomial_never_draws_a_weight_of_zero(device):
    weights = pydl.tensor([0, 1e-30, 0, 0, 3e-30, 0], device=device)
    assert weights.multinomial(N, True).unique().tolist() == [1, 4]
    assert weights.expand(500, 6).multinomial(2).sort().values.unique(dim=0).tolist() == [[1, 4]]


@pytest.mark.parametrize("count", [1, 15, 16, 17, 100, 1000])
def test_multinomial_inverts_the_running_totals(count, device):
    weights = np.random.default_rng(0).integers(0, 3, (3, count))
    weights[:, count // 2] += 1
    first, second = (pydl.Generator(device).manual_seed(1) for _ in range(2))
    drawn = pydl.tensor(weights.T, dtype=pydl.float32, device=device).T.multinomial(70, True, generator=first)
    units = pydl.randint(2**53, (3, 70), device=device, generator=second).cpu().numpy() / 2**53
    rows = zip(weights.cumsum(1), units, strict=True)
    assert drawn.tolist() == [np.searchsorted(totals, unit * totals[-1], "right").tolist() for totals, unit in rows]


def test_certain_outcomes_and_empty_tensors(device):
    x = pydl.tensor([0.0, 1] * 200, device=device, requires_grad=True)
    assert x.bernoulli().equal(x) and not x.bernoulli().requires_grad
    assert x.bernoulli(1).all() and not x.bernoulli(0).any()
    assert pydl.normal(x, x * 0).equal(x)
    assert x[:0].bernoulli().shape == pydl.normal(x[:0], x[:0]).shape == (0,)
    assert x[:0].view(0, 5).multinomial(2).shape == (0, 2)


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("(x * 1.5).bernoulli()", ValueError, r"\[0, 1\], got 1\.5"),
        ("x.bernoulli_(x * nan)", ValueError, r"\[0, 1\], got -?nan"),
        ("x.bernoulli_(-0.1)", ValueError, r"\[0, 1\], got -0\.1"),
        ("x[0].bernoulli_(x)", ValueError, "broadcast"),
        ("pydl.normal(x, -x)", ValueError, "std must not be negative, got -1"),
        ("pydl.normal(x, -2)", ValueError, "std must not be negative, got -2"),
        ("x.log_normal_(0, -1)", ValueError, "log_normal_: std"),
        ("x.exponential_(0)", ValueError, "lambd must be positive"),
        ("x.long().exponential_()", TypeError, "floating-point"),
        ("x.geometric_(1)", ValueError, "between 0 and 1"),
        ("x.cauchy_(0, 0)", ValueError, "sigma must be positive"),
        ("(x / 0).multinomial(1)", ValueError, "finite"),
        ("(x * nan).multinomial(2)", ValueError, "finite"),
        ("x.triu(2).multinomial(1)", ValueError, "at least 1 positive"),
        ("x.triu().multinomial(3)", ValueError, "at least 3 positive"),
        ("x[:, :0].multinomial(1)", ValueError, "at least 1 positive"),
        ("x.multinomial(0)", ValueError, "num_samples"),
        ("x[0, 0].multinomial(1)", ValueError, "1-D or 2-D"),
        ("pydl.randint(size=(2,))", TypeError, "`high` is missing"),
        ("pydl.randint(0, 2.5, (2,))", TypeError, "integer"),
        ("pydl.randint_like(x)", TypeError, "`high` is missing"),
    ],
)
def test_errors(expression, error, message, device):
    with pytest.raises(error, match=message):
        eval(expression, {"pydl": pydl, "x": pydl.ones(2, 3, device=device), "nan": np.nan}).tolist()


DRAWS = [
    lambda x: x.bernoulli(),
    lambda x: x.clone().bernoulli_(0.3),
    lambda x: x.clone().exponential_(),
    lambda x: x.clone().cauchy_(),
    lambda x: x.clone().geometric_(0.1),
    lambda x: pydl.normal(x, x),
    lambda x: pydl.randint_like(x, 100),
    lambda x: x.multinomial(x.shape[1], True),
    lambda x: x.multinomial(3),
    lambda x: F.alpha_dropout(x, 0.5, True),
    lambda x: F.dropout1d(x),
]


@pytest.mark.parametrize("draw", DRAWS)
def test_draws_do_not_depend_on_the_threads(draw):
    x, before, results = pydl.rand(301, 211), pydl.get_num_threads(), []
    try:
        for threads in (1, 3):
            pydl.set_num_threads(threads)
            pydl.manual_seed(1)
            results.append(draw(x))
    finally:
        pydl.set_num_threads(before)
    assert results[0].equal(results[1])


@pytest.mark.gpu
@pytest.mark.parametrize("draw", DRAWS)
def test_a_replayed_graph_goes_on_with_the_cpus_stream(draw):
    x, graph = pydl.rand(20, 7), pydl.cuda.CUDAGraph()
    pydl.cuda.manual_seed(0)
    on_gpu = x.cuda()
    with pydl.cuda.graph(graph):
        result = draw(on_gpu)
    pydl.manual_seed(1)
    for _ in range(2):
        graph.replay()
        np.testing.assert_allclose(result.cpu(), draw(x), 1e-5, 1e-6)


@pytest.mark.parametrize("n", [0, 1, 1000])
def test_randperm_is_a_permutation(n, device):
    assert sorted(pydl.randperm(n, device=device).tolist()) == list(range(n))


def test_randperm_gives_every_order_equally_often():
    counts = Counter(tuple(pydl.randperm(4).tolist()) for _ in range(4800))
    assert len(counts) == 24
    assert stats.chisquare(list(counts.values())).pvalue > LEVEL


@pytest.mark.kernels
@pytest.mark.parametrize("high", [1, 2, 3, 1000, 2**20 - 1, 2**20 + 1, 2**32, 2**62 + 12345, 2**63 - 1])
def test_integers_do_not_depend_on_the_device(high, device):
    ours, theirs = (
        pydl.randint(high, (777,), device=place, generator=pydl.Generator(place).manual_seed(3))
        for place in ("cpu", device)
    )
    assert ours.tolist() == theirs.tolist()
    assert 0 <= ours.min() <= ours.max() < high


@pytest.mark.parametrize("high", [1, 3, 1000, 2**20 - 1, 2**20 + 1, 2**40 + 7])
def test_integers_are_remainders_of_the_philox_stream(high):
    words = philox(torch.arange(5000), 9).numpy().astype(np.uint64)
    # Each 16 counters give 16 numbers from their first two words, and then 16 from the other two.
    pairs = (words[1::2] << np.uint64(32) | words[::2])[:, :2560].reshape(2, -1, 16)
    expected = pairs.swapaxes(0, 1).ravel()[:5000] % np.uint64(high)
    for dtype in (pydl.int64, pydl.float64):
        ours = pydl.randint(-5, high - 5, (5000,), dtype=dtype, generator=pydl.Generator().manual_seed(9))
        assert (ours + 5).tolist() == expected.tolist()


def test_pin_memory_is_accepted_as_a_hint():
    x, hint = pydl.eye(1, pin_memory=True), {"pin_memory": True}
    made = [
        pydl.randperm(1, **hint),
        pydl.randint(1, (1,), **hint),
        x.new_zeros(1, **hint),
        x.new_full((1,), 0, **hint),
    ]
    assert [tensor.tolist() for tensor in (*made, x.new_tensor([0], **hint))] == [[0]] * 5


def test_seeds_and_states_repeat_the_stream():
    pydl.manual_seed(5)
    first, state, second = pydl.randn(9), pydl.get_rng_state(), pydl.randn(9)
    assert pydl.initial_seed() == 5
    assert not first.equal(second)
    pydl.set_rng_state(state)
    assert pydl.randn(9).equal(second)
    pydl.random.manual_seed(5)
    assert pydl.randn(9).equal(first)
    assert pydl.seed() == pydl.initial_seed() != 5


def test_a_generator_has_its_own_stream():
    def draws(generator):
        return [
            pydl.rand(3, generator=generator).tolist(),
            pydl.randperm(9, generator=generator).tolist(),
            pydl.ones(9).multinomial(4, generator=generator).tolist(),
            pydl.normal(pydl.zeros(2), 1, generator=generator).tolist(),
        ]

    state, generator = pydl.get_rng_state(), pydl.Generator().manual_seed(1)
    assert draws(generator) == draws(pydl.Generator().manual_seed(1))
    assert draws(pickle.loads(pickle.dumps(generator))) == draws(generator)
    assert pydl.get_rng_state().equal(state)
