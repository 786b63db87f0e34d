import itertools
import math

import numpy as np
import pytest

import pydl
from pydl.models.beam import beam_search

END = 0


class Scripted:
    """A model given as a function from an input's number and the words so far to probabilities."""

    def __init__(self, function, device="cpu"):
        self.function, self.device, self.prefixes, self.rows = function, device, None, 0

    def __call__(self, frontier):
        rows = zip(frontier.parents, frontier.words, strict=True)
        first = self.prefixes is None
        self.prefixes = [() if first else (*self.prefixes[parent], int(word)) for parent, word in rows]
        self.rows += len(self.prefixes)
        table = [self.function(int(i), prefix) for i, prefix in zip(frontier.inputs, self.prefixes, strict=True)]
        return pydl.tensor(np.array(table, np.float32), device=self.device)


def random_model(seed, words=3):
    return lambda i, prefix: np.random.default_rng([seed, i, len(prefix), *prefix]).dirichlet(np.ones(words))


def total(model, i, words):
    return sum(math.log(model(i, words[:step])[word]) for step, word in enumerate(words))


def everything(model, i, limit, penalty):
    ended = [(*body, END) for length in range(limit) for body in itertools.product((1, 2), repeat=length)]
    scored = [(total(model, i, w) / len(w) ** penalty, w) for w in [*ended, *itertools.product((1, 2), repeat=limit)]]
    return [([word for word in words if word != END], score) for score, words in sorted(scored, reverse=True)]


def plain_search(model, i, limit, beam, penalty):
    live, done = [()], []
    while live:
        longer = [(*words, word) for words in live for word in range(len(model(i, words)))]
        kept = sorted(longer, key=lambda words: -total(model, i, words))[: beam - len(done)]
        live = [words for words in kept if words[-1] != END and len(words) < limit]
        done += [words for words in kept if words not in live]
    scored = sorted(((total(model, i, words) / len(words) ** penalty, words) for words in done), reverse=True)
    return [([word for word in words if word != END], score) for score, words in scored]


def assert_same(found, expected):
    assert [words for words, _ in found] == [words for words, _ in expected]
    assert [score for _, score in found] == pytest.approx([score for _, score in expected], abs=1e-5)


@pytest.mark.parametrize("penalty", [0, 0.6, 1, 2])
@pytest.mark.parametrize("n", [1, 4, 40])
def test_a_beam_that_holds_everything_is_exhaustive(device, penalty, n):
    model, limits = random_model(1), np.array([4, 1, 3, 4])
    found = beam_search([Scripted(model, device)], limits, END, 40, n=n, length_penalty=penalty)
    for i, limit in enumerate(limits):
        assert_same(found[i], everything(model, i, limit, penalty)[:n])


@pytest.mark.parametrize(("beam", "n"), [(1, 1), (2, 1), (3, 3), (7, 2)])
@pytest.mark.parametrize("penalty", [0, 1])
def test_each_input_of_a_batch_gets_what_a_plain_search_gives_it_alone(beam, n, penalty):
    model, limits = random_model(2, words=5), np.array([2, 7, 5, 1, 6, 7])
    found = beam_search([Scripted(model)], limits, END, beam, n=n, length_penalty=penalty)
    for i, limit in enumerate(limits):
        assert_same(found[i], plain_search(model, i, limit, beam, penalty)[:n])


def test_an_ensemble_searches_on_the_mean_probabilities(device):
    first, second = random_model(3), random_model(4)
    (found,) = beam_search([Scripted(first), Scripted(second, device)], np.array([3]), END, 20, n=20)
    assert_same(found, everything(lambda *at: (first(*at) + second(*at)) / 2, 0, 3, 1))


@pytest.mark.parametrize("beam", [2, 5])
def test_an_early_end_does_not_stop_the_search(device, beam):
    model = Scripted(lambda _, prefix: [[0.6, 0.4], [0, 1], [1, 0]][len(prefix)], device)
    (found,) = beam_search([model], np.array([10]), END, beam, n=beam)
    assert_same(found, [([1, 1], math.log(0.4) / 3), ([], math.log(0.6))])


def test_hopeless_hypotheses_are_not_followed_to_the_limit():
    model = Scripted(lambda _, prefix: [0, 0.5, 0.5] if prefix else [0.99, 0.01, 0])
    (found,) = beam_search([model], np.array([50]), END, 3)
    assert (found[0].words, model.rows) == ([], 1)


def test_no_inputs():
    assert beam_search([Scripted(random_model(0))], np.zeros(0, int), END, 3) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [({"beam": 0}, "beam"), ({"beam": 2, "n": 3}, "widen"), ({"beam": 2, "length_penalty": -1}, "length_penalty")],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        beam_search([Scripted(random_model(0))], np.array([3]), END, **options)
