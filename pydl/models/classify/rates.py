"""How fast each row of a bag learns.

At equal rates a bag fits its texts with whatever is rare in them, and common words that say nothing add noise.
"""

from collections.abc import Iterator

import numpy as np

from pydl.models.classify.lexicon import Lexicon, numbered
from pydl.text import Block

# These were chosen on held-out parts of five public training sets.
_PRIOR_COUNT = 2
_LEAST_LIFT = 1e-3
_NGRAM_RATE = 0.5
_MEAN_STEP = 0.03
_LARGEST_STEP = 0.5
# Fewer texts make fewer steps, so theirs are up to four times as long.
_MANY_TEXTS = 1000

# Sums go over about this many ids at a time, which bounds NumPy's temporary arrays.
_IDS_PER_PART = 1 << 18


def _texts_per_part(texts: Block) -> int:
    return _IDS_PER_PART * (len(texts.offsets) - 1) // len(texts.ids) + 1


def _lifts(texts: Block, targets: Block, counts: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """For each row, the mean log of how much likelier an occurrence makes its text's label; of several, the first."""
    labels = np.where(np.diff(targets.offsets), np.append(targets.ids, 0)[targets.offsets[:-1]], -1)
    order, size = np.argsort(labels, kind="stable"), _texts_per_part(texts)
    lifts, in_class = np.zeros(len(counts)), np.zeros(len(counts))
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        met = []
        for start in range(0, len(members), size):
            rows, positions = numbered(texts.take(members[start : start + size]).ids, len(counts))
            met.append(rows[in_class[rows] == 0])
            in_class[rows] += np.bincount(positions)
        rows = np.concatenate(met)
        found, in_class[rows] = in_class[rows], 0
        share = found.sum() / len(texts.ids)
        lifts[rows] += found * np.log((found / share + prior[rows]) / (counts[rows] + prior[rows]))
    return np.maximum(lifts, 0) / np.maximum(counts, 1)


def _with_lengths(texts: Block) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Parts of the ids, and for each id the length of its text."""
    size = _texts_per_part(texts)
    for start in range(0, len(texts.offsets) - 1, size):
        part = texts.part(start, start + size)
        lengths = np.diff(part.offsets)
        yield part.ids, np.repeat(lengths.astype(np.float64), lengths)


def row_rates(texts: Block, targets: Block, lexicon: Lexicon) -> tuple[np.ndarray, float]:
    """A factor on each row's steps that follows what it tells about the labels; and `texts_at_once`'s overlap."""
    count, sharers = len(texts.offsets) - 1, lexicon.sharers()
    counts, shares = np.zeros(lexicon.rows), np.zeros(lexicon.rows)
    for ids, lengths in _with_lengths(texts):
        np.add.at(counts, ids, 1.0)
        np.add.at(shares, ids, 1 / (count * lengths))
    rates = _lifts(texts, targets, counts, _PRIOR_COUNT * sharers) + _LEAST_LIFT
    rates[len(lexicon.vocabulary) :] *= _NGRAM_RATE
    # A step moves a text's mean by the sum of its rates over the square of its length. That is held to the same
    # average for long and short texts, and below a limit for each, past which the two layers drive each other apart.
    moved = sum((rates[ids] / lengths**2).sum() for ids, lengths in _with_lengths(texts)) / count
    rates *= _MEAN_STEP * min(max(_MANY_TEXTS / count, 1), 4) / moved
    for ids, lengths in _with_lengths(texts):
        np.minimum.at(rates, ids, _LARGEST_STEP * lengths)
    # A row that several buckets share is stepped once for each.
    rates /= sharers
    return rates.astype(np.float32), float((rates * shares**2).sum())
