import math
from collections import Counter

import numpy as np
import pytest

from pydl.models import NGramLM, RecurrentLM
from tests.sentences import chain

pytestmark = pytest.mark.filterwarnings("ignore:the counts of")


def ratios(seed=0):
    return NGramLM(2, smoothing=None, seed=seed).fit(["a"] * 6 + ["b"] * 3 + ["c"] + ["<unk>"] * 10)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [6, 3, 1]),
        ({"temperature": 0.5}, [36, 9, 1]),
        ({"top_k": 2}, [6, 3, 0]),
        ({"temperature": 1e-9}, [1, 0, 0]),
        ({"temperature": 0}, [1, 0, 0]),
    ],
)
def test_samples_follow_the_distribution_without_the_unknown_word(options, weights):
    model, draws = ratios(), 1500
    counts = Counter(model.generate(**options) for _ in range(draws))
    assert counts.keys() <= {"a", "b", "c"}
    chances = np.divide(weights, sum(weights))
    deviations = np.sqrt(draws * chances * (1 - chances))
    assert np.all(abs([counts[word] for word in "abc"] - draws * chances) <= 4 * deviations)


def test_seeds_prompts_and_limits():
    samples = [[model.generate() for _ in range(30)] for model in (ratios(), ratios(), ratios(1))]
    assert samples[0] == samples[1] != samples[2]
    model = NGramLM(2, smoothing=None).fit(chain(50))
    assert model.generate(seed=5) == model.generate(seed=5)
    assert model.generate("never w1", max_tokens=2, top_k=1) == "never w1 w2 w3"
    for name, value in {"temperature": -1, "top_k": 0, "max_tokens": None, "seed": -1}.items():
        with pytest.raises(ValueError, match=name):
            model.generate(**{name: value})


@pytest.fixture
def parts():
    recurrent = RecurrentLM(hidden=16, epochs=2, batch_size=4, lr=0.02).fit([*chain(100), "neural"])
    return recurrent, NGramLM(3).fit([*chain(30, seed=1), "counted"])


def test_a_mixture_is_a_distribution_over_the_words_of_both(parts):
    mixture = parts[0].interpolate(parts[1], 0.25)
    first, second, mixed = (dict(model.next_words("counted neural w1", None)) for model in (*parts, mixture))
    assert mixed == pytest.approx(
        {word: 0.75 * first.get(word, 0) + 0.25 * second.get(word, 0) for word in first | second}
    )
    assert sum(mixed.values()) == pytest.approx(1, rel=1e-5)
    words = ["w1", "counted", "neural", "<unk>", "</s>"]
    product = math.prod(dict(mixture.next_words(words[:i], None))[word] for i, word in enumerate(words))
    assert mixture.score("w1 counted neural never") == pytest.approx(math.log10(product), rel=1e-5)
    assert mixture.generate("w1", temperature=0, max_tokens=2) == "w1 w2 w3"
    text = chain(20, seed=2)
    for weight, part in enumerate(parts):
        assert parts[0].interpolate(parts[1], weight).evaluate(text) == pytest.approx(part.evaluate(text))


def test_the_weight_is_chosen_on_validation_text(parts):
    text = chain(60, seed=2)
    best = parts[0].interpolate(parts[1], valid=text).evaluate(text)["perplexity"]
    others = [parts[0].interpolate(parts[1], weight).evaluate(text)["perplexity"] for weight in np.linspace(0, 1, 11)]
    assert best <= min(others) * (1 + 1e-6)


def test_what_cannot_be_mixed(parts):
    recurrent, counted = parts
    with pytest.raises(ValueError, match="weight"):
        recurrent.interpolate(counted, 1.5)
    with pytest.raises(ValueError, match="split text differently"):
        recurrent.interpolate(NGramLM(unit="char").fit(["a"]))
    with pytest.raises(TypeError, match="only language models"):
        recurrent.interpolate("model.arpa")
    mixture = recurrent.interpolate(counted)
    counted.fit(["other words"])
    with pytest.raises(ValueError, match="interpolate again"):
        mixture.score("w1")
