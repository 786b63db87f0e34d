"""From tokens to ids and back, and batches of sentences in which no layer computes on padding."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

import pydl
from pydl import Tensor
from pydl.models.tagging.packing import Packing
from pydl.text import Block, Corpus, Vocabulary

# They have no spelling in the vocabulary, so no word of a text is ever taken for one of them.
END, UNKNOWN = 0, 1
_MARKERS = ("</s>", "<unk>")


class Words:
    """The ids of one language: END, UNKNOWN, and then the words of `vocabulary`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.names = [*_MARKERS, *vocabulary.words]

    def __len__(self) -> int:
        return len(self.names)

    @staticmethod
    def learn(
        sentences: Sequence[list[str]], min_count: int, max_size: int | None, earlier: "Words | None" = None
    ) -> "Words":
        """The commonest tokens, whatever the order of the sentences. `earlier` words keep their ids."""
        known = Vocabulary() if earlier is None else earlier.vocabulary
        limit = None if max_size is None else max(max_size, len(known))
        counted = Corpus(sentences).count()
        counted = counted.take(sorted(range(len(counted)), key=counted.words.__getitem__))
        return Words(known.merged(counted.prune(min_count, limit, first=known.words)))

    def encode(self, sentences: Sequence[list[str]]) -> Block:
        """The ids of lists of tokens, each followed by END."""
        ids = self.vocabulary.ids(list(chain.from_iterable(sentences)), UNKNOWN - len(_MARKERS)) + len(_MARKERS)
        return ended(ids, list(map(len, sentences)))

    def counts(self, tokens: list[str]) -> np.ndarray:
        """How often training saw each token. An unknown one counts as seen once."""
        ids = self.vocabulary.ids(tokens)
        return np.where(ids < 0, 1, self.vocabulary.counts[ids])

    def decode(self, ids: Iterable[int]) -> list[str]:
        """The tokens of some ids."""
        return [self.names[i] for i in ids]

    def state(self) -> dict[str, Any]:
        """Arrays for a model file."""
        return self.vocabulary.state()

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Words":
        """The reverse of `state`."""
        return Words(Vocabulary.from_state(state))


def ended(ids: Any, lengths: Sequence[int]) -> Block:
    """Sentences of these `lengths`, whose `ids` follow one another, with END after each."""
    offsets = np.cumsum([0, *lengths])
    return Block(np.insert(np.asarray(ids, np.int32), offsets[1:], END), offsets + np.arange(len(offsets)))


def batches_by_length(lengths: np.ndarray, most_tokens: int, most_sentences: int) -> Iterator[np.ndarray]:
    """All rows, in batches of similar `lengths` that stay within the limits even when padded, or else are one row."""
    order = (-lengths).argsort(kind="stable")
    while len(order):
        count = min(max(most_tokens // lengths[order[0]], 1), most_sentences)
        yield order[:count]
        order = order[count:]


class Packed(NamedTuple):
    """B sentences of T tokens in all, step after step and within a step from the longest sentence on."""

    ids: Tensor  # (T,)
    before: Tensor  # (T,): the id before each, which for the first of a sentence is END
    sizes: Tensor  # (longest,), on the CPU: the number of tokens of each step
    order: Tensor  # (B,): the sentences from the longest to the shortest
    mask: Tensor  # (B, longest): whether a sentence has such a step
    places: Tensor  # (B * longest,): which of the T tokens that is
    rows: Tensor  # (T,): the reverse, where each token is among the B * longest

    @staticmethod
    def of(sentences: Block, device: str | pydl.device) -> "Packed":
        """A batch of sentences that end in END, on `device`."""
        count = len(sentences.offsets) - 1
        packing = Packing(sentences.offsets, np.arange(count))
        ranks = packing.sentences.argsort()
        mask, places = packing.mask[ranks], packing.places[ranks]
        rows = np.empty(len(packing.tokens), np.int64)
        rows[places[mask]] = np.flatnonzero(mask)
        ids = sentences.ids.astype(np.int64)
        # Before the first token comes the last, which is an END like that before every other sentence.
        arrays = ids[packing.tokens], ids[packing.tokens - 1], packing.sentences, mask, places.ravel(), rows
        tokens, before, *rest = (pydl.from_numpy(array).to(device) for array in arrays)
        return Packed(tokens, before, pydl.from_numpy(packing.batch_sizes()), *rest)
