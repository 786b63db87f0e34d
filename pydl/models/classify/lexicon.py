"""Which row of the embedding table each word and n-gram has."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from pydl.models.classify.design import Design
from pydl.text import Block, Corpus, Vocabulary, hash_ngrams

# The word of row 0, which is never a token. It ends every text, so no text is empty and a bag has a bias.
# In a sequence it also stands for unknown words and for padding.
_END = ""


def _first_appearances(values: np.ndarray, limit: int) -> np.ndarray:
    """The different values, in their order. Rows that only one text uses then lie side by side in memory."""
    positions = np.arange(len(values), dtype=np.min_scalar_type(len(values)))
    first = np.empty(limit, positions.dtype)
    first[values[::-1]] = positions[::-1]
    return values[first[values] == positions]


@dataclass(frozen=True)
class Lexicon:
    """The rows are the words of `vocabulary`; in a bag, then the buckets in `hashes`, and zeros for all others.

    The first `trained` words were in training texts, and the rest come from pretrained vectors.
    """

    design: Design
    vocabulary: Vocabulary = field(default_factory=lambda: Vocabulary([_END]))
    trained: int = 1
    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))

    @property
    def rows(self) -> int:
        return len(self.vocabulary) + len(self.hashes) + self.design.is_bag

    @cached_property
    def _row_of(self) -> np.ndarray:
        """For each id of `hash_ngrams`."""
        buckets, words = self.design.buckets or 0, len(self.vocabulary)
        table = np.full(buckets + words, self.rows - 1, np.int32)
        table[buckets:] = np.arange(words)
        table[self.hashes] = np.arange(words, self.rows - 1)
        return table

    def _ids(self, corpus: Corpus, vocabulary: Vocabulary) -> Block:
        design = self.design
        if design.ngrams is None or design.buckets is None:
            return corpus.encode(vocabulary, unknown=0, end=0)
        return hash_ngrams(
            corpus,
            ngrams=design.ngrams,
            char_ngrams=design.char_ngrams,
            buckets=design.buckets,
            vocabulary=vocabulary,
            end=design.buckets,
        )

    def _as_rows(self, block: Block) -> Block:
        return Block(self._row_of.take(block.ids), block.offsets) if self.design.is_bag else block

    def encode(self, texts: Any) -> Block:
        """The rows of each text."""
        return self._as_rows(self._ids(Corpus(texts, self.design.tokenizer), self.vocabulary))

    def grown(self, texts: Any, min_count: int) -> tuple["Lexicon", np.ndarray, Block]:
        """A lexicon that also covers `texts`; for each of its rows the row here, or -1; and the texts' rows in it."""
        corpus = Corpus(texts, self.design.tokenizer)
        seen = self.vocabulary.take(np.arange(self.trained)).merged(corpus.count().prune(min_count))
        vocabulary = seen.merged(self.vocabulary.take(np.arange(self.trained, len(self.vocabulary))))
        block, hashes = self._ids(corpus, vocabulary), self.hashes
        if (buckets := self.design.buckets) is not None:
            hashes = _first_appearances(np.concatenate([hashes, block.ids[block.ids < buckets]]), buckets)
        lexicon = Lexicon(self.design, vocabulary, len(seen), hashes)
        source = np.full(lexicon.rows, -1)
        source[: len(vocabulary)] = self.vocabulary.ids(vocabulary)
        source[len(vocabulary) :][: len(self.hashes)] = len(self.vocabulary) + np.arange(len(self.hashes))
        return lexicon, source, lexicon._as_rows(block)

    def state(self) -> dict[str, Any]:
        return {"vocabulary": self.vocabulary.state(), "trained": self.trained, "hashes": self.hashes}

    @classmethod
    def from_state(cls, design: Design, state: dict[str, Any]) -> Self:
        return cls(design, Vocabulary.from_state(state["vocabulary"]), state["trained"], np.asarray(state["hashes"]))


def pretrained(design: Design, embeddings: Any) -> tuple[Lexicon, np.ndarray]:
    """A lexicon of the words of `embeddings`, and its rows, scaled to a mean length of 1."""
    rows = {_END: 0}
    # Of words that differ only in case, the first is the commonest.
    for row, word in enumerate(embeddings.words):
        rows.setdefault(word.lower() if design.tokenizer.lowercase else word, row)
    vectors = embeddings.vectors[list(rows.values())]
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors[1:], vectors[1:])).mean() or 1
    vectors[0] = 0
    return Lexicon(design, Vocabulary(rows)), vectors
