"""Which row of the embedding table each word and n-gram has."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from pydl import _C, Tensor
from pydl._cached import cached_property
from pydl.models.classify.design import Design
from pydl.text import Block, Corpus, Vocabulary, hash_ngrams
from pydl.text.features import check_ngrams
from pydl.text.tokenizer import FunctionTokenizer

# The word of row 0, which is never a token. It ends every text, so no text is empty and a bag has a bias.
# In a sequence it also stands for unknown words and for padding.
_END = ""


def numbered(values: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The different values in their order, and each value's position among them. It takes no sorting."""
    table = np.empty(limit, np.min_scalar_type(len(values)))
    positions = np.arange(len(values), dtype=table.dtype)
    table[values[::-1]] = positions[::-1]
    different = values[table[values] == positions]
    table[different] = positions[: len(different)]
    return different, table[values]


def _nothing() -> np.ndarray:
    return np.empty(0, np.int32)


@dataclass(frozen=True)
class Lexicon:
    """The first rows are the words of `vocabulary`. In a bag, rows of n-grams follow, and last a row of zeros.

    trained: how many of the words were in training texts. The rest come from pretrained vectors.
    hashes, slots: the buckets that training met, and the position of each one's row among those of the n-grams.
    """

    design: Design
    vocabulary: Vocabulary = field(default_factory=lambda: Vocabulary([_END]))
    trained: int = 1
    hashes: np.ndarray = field(default_factory=_nothing)
    slots: np.ndarray = field(default_factory=_nothing)

    @cached_property
    def rows(self) -> int:
        return len(self.vocabulary) + int(self.slots.max(initial=-1)) + 1 + self.design.is_bag

    def sharers(self) -> np.ndarray:
        """For each row, how many words or buckets have it."""
        return np.maximum(np.bincount(len(self.vocabulary) + self.slots, minlength=self.rows), 1)

    @cached_property
    def _row_of(self) -> np.ndarray:
        """For each id of `hash_ngrams`."""
        buckets, words = self.design.buckets or 0, len(self.vocabulary)
        table = np.full(buckets + words, self.rows - 1, np.int32)
        table[buckets:] = np.arange(words)
        table[self.hashes] = words + self.slots
        return table

    @cached_property
    def _reader(self) -> _C._BagReader:
        design = self.design
        assert design.ngrams and design.buckets
        shortest, longest = check_ngrams(design.ngrams, design.char_ngrams, design.buckets)
        alphabet, table = design.tokenizer._alphabet(), self.vocabulary._table
        return _C._BagReader(alphabet, table, design.ngrams, shortest, longest, design.buckets, self._row_of)

    def __getstate__(self) -> dict[str, Any]:
        """Without the cached tables."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def likeliest(self, text: str, embedding: Tensor, output: Tensor) -> int:
        """The best class of one text under the weights of a bag network, by the shortest way."""
        return self._reader.likeliest(self.design.tokenizer._pack_many((text,)), embedding, output)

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
        return Block(self._row_of[block.ids], block.offsets) if self.design.is_bag else block

    def encode(self, texts: Any) -> Block:
        """The rows of each text."""
        return self._as_rows(self._ids(Corpus(texts, self.design.tokenizer), self.vocabulary))

    def grown(self, texts: Any, min_count: int) -> tuple["Lexicon", np.ndarray, Block]:
        """A lexicon that also covers `texts`; for each of its rows the row here, or -1; and the texts' rows in it."""
        tokenizer = self.design.tokenizer
        # Of an iterator the tokens are kept, so a user's function runs once for the two passes.
        corpus = Corpus(iter(texts) if isinstance(tokenizer, FunctionTokenizer) else texts, tokenizer)
        seen = self.vocabulary.take(np.arange(self.trained)).merged(corpus.count().prune(min_count))
        vocabulary = seen.merged(self.vocabulary.take(np.arange(self.trained, len(self.vocabulary))))
        block = self._ids(corpus, vocabulary)
        buckets = () if self.design.buckets is None else self._grown_buckets(block, self.design.buckets)
        lexicon = Lexicon(self.design, vocabulary, len(seen), *buckets)
        source = np.full(lexicon.rows, -1)
        source[: len(vocabulary)] = self.vocabulary.ids(vocabulary)
        source[len(vocabulary) + lexicon.slots[: len(self.slots)]] = len(self.vocabulary) + self.slots
        return lexicon, source, lexicon._as_rows(block)

    def _grown_buckets(self, block: Block, buckets: int) -> tuple[np.ndarray, np.ndarray]:
        """`hashes` and `slots` that also cover `block`.

        Most n-grams occur once. Those of one text would take the very same steps, so one row stands for them all.
        """
        old, hashed = len(self.hashes), block.ids < buckets
        hashes, positions = numbered(np.concatenate([self.hashes, block.ids[hashed]]), buckets)
        positions, own = positions[old:], np.arange(len(hashes))
        counts, text = np.zeros(len(hashes), np.int64), np.zeros(len(hashes), np.int32)
        np.add.at(counts, positions, 1)
        text[positions] = np.repeat(np.arange(len(block.offsets) - 1, dtype=np.int32), np.diff(block.offsets))[hashed]
        groups = np.where(counts == 1, len(hashes) + old + text, own)
        groups[:old] = np.where(counts[:old], own[:old], len(hashes) + self.slots)
        return hashes, numbered(groups, int(groups.max(initial=0)) + 1)[1].astype(np.int32)

    def state(self) -> dict[str, Any]:
        return {
            "vocabulary": self.vocabulary.state(),
            "trained": self.trained,
            "hashes": self.hashes,
            "slots": self.slots,
        }

    @classmethod
    def from_state(cls, design: Design, state: dict[str, Any]) -> Self:
        return cls(design, **{**state, "vocabulary": Vocabulary.from_state(state["vocabulary"])})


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
