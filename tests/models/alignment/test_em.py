"""The rounds of EM against the same model in plain Python, with whole matrices of transitions."""

import math
from collections import defaultdict

import numpy as np
import pytest

from pydl import _C
from pydl.models.alignment.aligner import _no_counts, _with_room

REACH, UNALIGNED, PRIOR, BOOST = 7, 0.1, 0.1, 1000
WORDS = 7  # of each side, with the unknown one


def model1(emitted, none, jumps):
    joint = emitted / emitted.shape[1]
    totals = joint.sum(axis=1) + none
    return joint / totals[:, None], none / totals, np.zeros_like(jumps), np.log(totals).sum()


def hmm(emitted, none, jumps):
    """Och and Ney's states: the start and each position, and a twin of each for unaligned words; then the end."""
    words, size = emitted.shape
    places = [*range(-1, size), *range(-1, size), size]
    kinds = np.zeros((len(jumps), len(places), len(places)))
    for a, here in enumerate(places[:-1]):
        for b in [*range(1, size + 1), -1]:
            kinds[-1, a, b] = jumps[-1] / (size + 1)
            if abs(places[b] - here) <= REACH:
                kinds[places[b] - here + REACH, a, b] = jumps[places[b] - here + REACH]
        kinds[:, a] /= kinds[:, a].sum()
    moves = kinds.sum(axis=0)
    for a, here in enumerate(places[:-1]):
        moves[a, size + 2 + here] = 1
    emissions = [np.array([0, *emitted[j], *[none[j]] * (size + 1), 0]) for j in range(words)]
    emissions.append(np.eye(len(places))[-1])
    forward, backward = [np.eye(len(places))[0]], [np.ones(len(places))]
    for emission in emissions:
        forward.append(forward[-1] @ moves * emission)
    for emission in reversed(emissions):
        backward.insert(0, moves @ (emission * backward[0]))
    total = forward[-1].sum()
    posterior = (np.array(forward) * backward)[1:-1] / total
    counts = sum(forward[j] @ kinds @ (emissions[j] * backward[j + 1]) for j in range(words + 1)) / total
    return posterior[:, 1 : size + 1], posterior[:, size + 1 :].sum(axis=1), counts, math.log(total)


def expectation(pairs, counts, positions, alike):
    links, largest = counts["links"], counts["largest"]
    novel = [largest.sum(axis=1) + PRIOR, largest.sum(axis=0) + PRIOR]
    totals = np.array([links.sum(axis=1), links.sum(axis=0)]) + counts["unaligned"] + PRIOR
    first_jumps = 10 * np.array([*(0.5 ** abs(jump - 1) for jump in range(-REACH, REACH + 1)), 0.5])
    new, likelihood = blank(), 0
    for pair in pairs:
        resemblance = BOOST ** (alike - alike[np.ix_(*pair)].mean())
        weights, posteriors = links - largest + np.outer(*novel) / novel[0].sum() * resemblance, []
        for side, table in enumerate((weights, weights.T)):
            observed, states = pair[side], pair[1 - side]
            none, jumps = counts["unaligned"][side] + novel[side], counts["jumps"][side] + first_jumps
            emitted = (1 - UNALIGNED) * table[np.ix_(observed, states)] / totals[1 - side][states]
            linked, alone, jumped, own = positions(
                emitted, UNALIGNED * none[observed] / none.sum(), jumps / jumps.sum()
            )
            np.add.at(new["unaligned"][side], observed, alone)
            new["jumps"][side] += jumped
            likelihood += own
            posteriors.append(linked)
        np.add.at(new["links"], np.ix_(*pair), posteriors[0] * posteriors[1].T)
        np.maximum.at(new["largest"], np.ix_(*pair), posteriors[0] * posteriors[1].T)
    return new, -likelihood / sum(len(side) for pair in pairs for side in pair)


def blank():
    square = {name: np.zeros((WORDS, WORDS)) for name in ("links", "largest")}
    return {**square, "unaligned": np.zeros((2, WORDS)), "jumps": np.zeros((2, 2 * REACH + 2))}


@pytest.mark.parametrize("rounds", [[False] * 3, [True] * 3, [False, False, True, True]])
def test_counts_and_losses(rounds):
    rng = np.random.default_rng(1)
    lengths = [(1, 1), (1, 5), (3, 4), (4, 3), (7, 8), (8, 8), (12, 9), (2, 2), (17, 20), (5, 1)]
    pairs = [[rng.integers(1, WORDS, length) for length in pair] for pair in lengths]
    # Only the words 2 are spelt alike.
    spellings = [["same" if word == 2 else other for word in range(WORDS)] for other in ("a", "b")]
    sides = [
        (
            (np.concatenate(side, dtype=np.int32), np.cumsum([0, *map(len, side)])),
            np.arange(WORDS, dtype=np.int32),
            spelt,
        )
        for side, spelt in zip(zip(*pairs, strict=True), spellings, strict=True)
    ]
    losses = []
    empty = _with_room(_no_counts(), [range(WORDS - 1)] * 2)
    ours = _C._Aligner.train(empty, sides, rounds, False, lambda loss, counts: losses.append(loss))

    counts, expected_losses = blank(), []
    for is_hmm in rounds:
        counts, loss = expectation(pairs, counts, hmm if is_hmm else model1, np.equal.outer(*spellings))
        expected_losses.append(loss)
    # Posteriors below 1e-5 are not counted.
    close = {"rel": 1e-3, "abs": 1e-3}
    assert losses == pytest.approx(expected_losses, rel=1e-4)
    for name in ("links", "largest"):
        listed = defaultdict(float)
        sources = np.repeat(np.arange(WORDS), np.diff(ours["first"]))
        listed.update(zip(zip(sources.tolist(), ours["partners"].tolist(), strict=True), ours[name], strict=True))
        expected = np.where(counts["links"] >= 0.01, counts[name], 0)
        assert [listed[cell] for cell in np.ndindex(WORDS, WORDS)] == pytest.approx(expected.ravel(), **close)
    for side, name in enumerate(("source", "target")):
        unlisted = np.where(counts["links"] < 0.01, counts["links"], 0).sum(axis=1 - side)
        assert ours[f"{name}_unlisted"] == pytest.approx(unlisted, **close)
        assert ours[f"{name}_unaligned"] == pytest.approx(counts["unaligned"][side], **close)
        assert ours[f"{name}_jumps"] == pytest.approx(counts["jumps"][side], **close)
