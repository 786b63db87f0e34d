"""A batch of sentences as one list of tokens, step after step, so that no layer computes on padding."""

from collections.abc import Iterator

import numpy as np

_PADDED_TOKENS = 1 << 12


class Packing:
    """The order is that of a `PackedSequence`. No sentence may be empty.

    sentences: (N,), from the longest to the shortest.
    tokens: (T,), where each token lies among all those that `offsets` divides.
    mask, places: (N, longest): whether a sentence has such a step, and where it lies in `tokens`.
    """

    def __init__(self, offsets: np.ndarray, sentences: np.ndarray) -> None:
        lengths = offsets[sentences + 1] - offsets[sentences]
        order = (-lengths).argsort(kind="stable")
        self.sentences, self.lengths = sentences[order], lengths[order]
        self.mask = np.arange(self.lengths[0]) < self.lengths[:, None]
        self._steps, self._ranks = self.mask.T.nonzero()
        self.tokens = offsets[self.sentences][self._ranks] + self._steps
        self.places = np.zeros(self.mask.shape, np.int64)
        self.places[self._ranks, self._steps] = np.arange(len(self.tokens))

    def batch_sizes(self) -> np.ndarray:
        return np.bincount(self._steps)

    def windows(self, width: int) -> np.ndarray:
        """(T, width): the places of the tokens around each. Beyond the sentence it is T."""
        sentences, longest = self.mask.shape
        padded = np.full((sentences, longest + width - 1), len(self.tokens))
        padded[self._ranks, self._steps + width // 2] = np.arange(len(self.tokens))
        return padded.take((self._ranks * padded.shape[1] + self._steps)[:, None] + np.arange(width))


def by_length(offsets: np.ndarray) -> Iterator[Packing]:
    """All sentences that are not empty, in batches of about one length and of bounded size."""
    lengths = offsets[1:] - offsets[:-1]
    order = (-lengths).argsort(kind="stable")[: np.count_nonzero(lengths)]
    while len(order):
        count = max(1, _PADDED_TOKENS // lengths[order[0]])
        yield Packing(offsets, order[:count])
        order = order[count:]
