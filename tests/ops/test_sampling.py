import pickle
from collections import Counter

import pytest
from scipy import stats

import pydl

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


@pytest.mark.parametrize("n", [0, 1, 1000])
def test_randperm_is_a_permutation(n, device):
    assert sorted(pydl.randperm(n, device=device).tolist()) == list(range(n))


def test_randperm_gives_every_order_equally_often():
    counts = Counter(tuple(pydl.randperm(4).tolist()) for _ in range(4800))
    assert len(counts) == 24
    assert stats.chisquare(list(counts.values())).pvalue > LEVEL


@pytest.mark.kernels
@pytest.mark.parametrize("high", [1, 2, 3, 1000, 2**32, 2**62 + 12345, 2**63 - 1])
def test_integers_do_not_depend_on_the_device(high, device):
    ours, theirs = (
        pydl.randint(high, (777,), device=place, generator=pydl.Generator(place).manual_seed(3))
        for place in ("cpu", device)
    )
    assert ours.tolist() == theirs.tolist()
    assert 0 <= ours.min() <= ours.max() < high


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
