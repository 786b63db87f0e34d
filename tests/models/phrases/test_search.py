"""The decoder against a search through every derivation."""

import math
from functools import cache

import numpy as np
import pytest

from pydl.models import PhraseTranslator

TURNS = ("monotone", "swap", "apart")


def tiny_model(seed, order):
    rng, rows = np.random.default_rng(seed), []
    for length in rng.integers(1, 4, 7):
        source, places = rng.integers(4, size=length), rng.permutation(length)
        target = [f"t{source[i] + rng.integers(2)}" for i in places]
        rows.append(([f"s{word}" for word in source], target, [(i, j) for j, i in enumerate(places)]))
    sources, targets, links = zip(*rows, strict=True)
    model = PhraseTranslator(order=order, beam=1000).fit(sources, targets, alignments=links)
    model.weights = {name: weight + rng.normal(0, 0.2) for name, weight in model.weights.items()}
    return model


def exhaustive(model, sentence):
    """The best score of each translation."""
    weights, size, best = model.weights, len(sentence), {}
    limit = size if model.distortion_limit is None else model.distortion_limit
    language = cache(model.language_model.score)

    @cache
    def options(begin, end):
        found = []
        for pair in model.phrases(sentence[begin:end]):
            own = sum(weights[name] * math.log(getattr(pair, name)) for name in pair._fields[2:6])
            found.append((pair.target, own + weights["rarity"] / pair.occurrences, pair.previous, pair.next))
        return found or [(sentence[begin], weights["copies"], [1 / 3] * 3, [1 / 3] * 3)] * (end == begin + 1)

    def turn(side, probabilities, how):
        return weights[f"{side}_{TURNS[how]}"] * math.log(probabilities[how]) if probabilities else 0

    def extend(left, span, onward, words, score):
        if not left:
            score += turn("next", onward, 0 if span[1] == size else 2) + weights["words"] * len(words)
            score += weights["language_model"] * language(text := " ".join(words)) * math.log(10)
            best[text] = max(score, best.get(text, -math.inf))
        for begin in left:
            for end in range(begin + 1, size + 1):
                jump = abs(begin - span[1])
                if end - 1 not in left or jump > limit or (begin > min(left) and end - min(left) > limit):
                    break
                how = 0 if begin == span[1] else 1 if end == span[0] else 2
                for target, own, previous, after in options(begin, end):
                    step = own + weights["phrases"] + weights["distortion"] * jump
                    step += turn("previous", previous, how) + turn("next", onward, how)
                    extend(left - {*range(begin, end)}, (begin, end), after, [*words, *target.split()], score + step)

    extend({*range(size)}, (-1, 0), None, [], 0)
    return best


@pytest.mark.parametrize(("limit", "order"), [(0, 3), (1, 1), (2, 2), (3, 3), (None, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_the_best_translations_and_their_scores(seed, limit, order):
    model = tiny_model(seed, order).set_params(distortion_limit=limit)
    rng = np.random.default_rng(seed)
    for length in (1, 2, 4, 5):
        # The last two are passed through, and the language model knows one of them.
        sentence = rng.choice(["s0", "s1", "s2", "s3", "t1", "new"], length).tolist()
        expected = exhaustive(model, sentence)
        (found,) = model.nbest([sentence], 12)
        assert [score for _, score in found] == pytest.approx(sorted(expected.values(), reverse=True)[:12], abs=1e-3)
        assert len(dict(found)) == len(found)
        assert dict(found) == pytest.approx({text: expected[text] for text, _ in found}, abs=1e-3)
        assert expected[model.predict([sentence])[0]] == pytest.approx(max(expected.values()), abs=1e-3)


def test_the_narrowest_search_still_translates_every_word():
    model = tiny_model(0, 2).set_params(beam=1, table_limit=1)
    model.weights["distortion"] = 5
    words = [f"w{at}" for at in range(100)]
    for limit in (2, 6, None):
        translation = model.set_params(distortion_limit=limit).predict([words])[0].split()
        assert sorted(translation) == sorted(words) and translation != words
