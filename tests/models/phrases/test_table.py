"""The phrase table against its definition, applied to every pair of spans."""

import math
from collections import Counter, defaultdict
from itertools import combinations, product

import numpy as np
import pytest

from pydl.models import PhraseTranslator
from tests.aligned import threads


def corpus(count, seed, words=4):
    rng, rows = np.random.default_rng(seed), []
    for _ in range(count):
        source, target = ([f"{side}{word}" for word in rng.integers(words, size=rng.integers(8))] for side in "st")
        cells = product(range(len(source)), range(len(target)))
        rows.append((source, target, [(i, j) for i, j in cells if rng.random() < (0.5 if i == j else 0.08)]))
    return rows


def word_probabilities(rows):
    """For each row, each target word's mean probability given its partners, or given none."""
    partners = [[[s[i] for i, j in links if j == at] or [None] for at in range(len(t))] for s, t, links in rows]
    events = [
        (a, b)
        for row, (_, t, _) in zip(partners, rows, strict=True)
        for b, own in zip(t, row, strict=True)
        for a in own
    ]
    together, given = Counter(events), Counter(a for a, _ in events)
    return [
        [np.mean([together[a, b] / given[a] for a in own]) for b, own in zip(t, row, strict=True)]
        for row, (_, t, _) in zip(partners, rows, strict=True)
    ]


def brute_force(rows, longest):
    direct = word_probabilities(rows)
    inverse = word_probabilities([(t, s, [(j, i) for i, j in links]) for s, t, links in rows])
    found = defaultdict(list)
    for row, (source, target, links) in enumerate(rows):
        corners = {*links, (-1, -1), (len(source), len(target))}

        def orientation(monotone, swap, corners=corners):
            return {(True, False): 0, (False, True): 1}.get((monotone in corners, swap in corners), 2)

        for (a, b), (c, d) in product(*(combinations(range(len(side) + 1), 2) for side in (source, target))):
            inside = [(a <= i < b, c <= j < d) for i, j in links]
            if max(b - a, d - c) <= longest and (True, True) in inside and all(x == y for x, y in inside):
                turns = np.eye(3)[[orientation((a - 1, c - 1), (b, c - 1)), orientation((b, d), (a - 1, d))]].ravel()
                lexical = math.prod(direct[row][c:d]), math.prod(inverse[row][a:b])
                found[" ".join(source[a:b]), " ".join(target[c:d])].append([*lexical, *turns])
    everything = np.concatenate(list(found.values()))
    prior = 1.5 * (everything[:, 2:].sum(axis=0) + 1) / (len(everything) + 3)
    totals = [Counter(pair[side] for pair, seen in found.items() for _ in seen) for side in (0, 1)]
    return {
        pair: [
            *(len(seen) / totals[side][pair[side]] for side in (0, 1)),
            *np.max(seen, axis=0)[:2],
            *(np.sum(seen, axis=0)[2:] + prior) / (len(seen) + 1.5),
            len(seen),
        ]
        for pair, seen in found.items()
    }


def fitted(rows, **options):
    sources, targets, links = zip(*rows, strict=True)
    return PhraseTranslator(order=2, **options).fit(sources, targets, alignments=links)


@pytest.mark.parametrize("longest", [1, 3, 7])
def test_pairs_and_scores(longest):
    rows = corpus(120, seed=longest)
    model, expected = fitted(rows, max_phrase=longest), brute_force(rows, longest)
    table = {pair[:2]: [*pair[2:6], *pair.previous, *pair.next, pair.occurrences] for pair in model.phrases()}
    assert table.keys() == expected.keys() and model.size == len(table)
    np.testing.assert_allclose([table[pair] for pair in expected], list(expected.values()), rtol=1e-5)
    listed = list(model.phrases("s1"))
    assert {pair[:2] for pair in listed} == {pair for pair in expected if pair[0] == "s1"}
    assert [pair.direct for pair in listed] == sorted((pair.direct for pair in listed), reverse=True)
    assert not [*model.phrases("s1 other"), *model.phrases("")]


def test_a_table_of_several_shards_is_the_same_on_any_threads():
    rows = corpus(120, seed=0, words=9)
    small = {pair[:2]: (pair.direct, pair.inverse, 200 * pair.occurrences) for pair in fitted(rows).phrases()}
    tables = []
    for count in (1, 3):
        with threads(count):
            tables.append(list(fitted(rows * 200).phrases()))
    assert tables[0] == tables[1]
    assert sum(pair.occurrences for pair in tables[0]) > 2**17
    assert {pair[:2]: (pair.direct, pair.inverse, pair.occurrences) for pair in tables[0]} == small
