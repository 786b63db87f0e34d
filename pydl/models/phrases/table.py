"""The phrase table, with the aligned corpus that its phrases are places in."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pydl import _C
from pydl.models.alignment.text import Text
from pydl.text import Block, Tokenizer, Vocabulary


class PhrasePair(NamedTuple):
    """A row of the phrase table.

    direct, inverse: the probability of the target given the source, and of the source given the target.
    lexical_direct, lexical_inverse: the same word by word.
    previous, next: the probabilities that this pair is monotone, swapped or apart, with that neighbour in the target.
    occurrences: how often the corpus has the pair.
    """

    source: str
    target: str
    direct: float
    inverse: float
    lexical_direct: float
    lexical_inverse: float
    previous: tuple[float, ...]
    next: tuple[float, ...]
    occurrences: int


class Table(NamedTuple):
    """`links` are as from `pack_links`, and `arrays` are the `PhraseArrays` of csrc/text/phrase_table.h."""

    source: Text
    target: Text
    links: Block
    arrays: Any

    @staticmethod
    def extract(source: Text, target: Text, links: Block, max_phrase: int) -> "Table":
        """The table of an aligned corpus."""
        rows: Any = [block[:2] for block in (source.block, target.block, links)]
        return Table(source, target, links, _C._PhraseDecoder.extract(rows[0], rows[1], rows[2], max_phrase))

    def pairs(self, index: int, tokenizer: Tokenizer) -> Iterator[PhrasePair]:
        """The pairs of one source phrase, commonest first."""

        def spell(text: Text, start: int, length: int) -> str:
            words = text.vocabulary.words
            return tokenizer.join([words[word] for word in text.block.ids[start : start + length].tolist()])

        sources, first, targets, scores = self.arrays
        source, own = spell(self.source, *sources[index].tolist()), slice(first[index], first[index + 1])
        rows = zip(targets[own].tolist(), np.exp(scores[own]).tolist(), strict=True)
        for (start, length, count), p in sorted(rows, key=lambda row: (-row[0][2], row[0][:2])):
            target = spell(self.target, start, length)
            yield PhrasePair(source, target, p[0], p[1], p[2], p[3], tuple(p[4:7]), tuple(p[7:]), count)

    def state(self) -> dict[str, Any]:
        """Arrays for a model file."""
        blocks = {"source": self.source.block, "target": self.target.block, "links": self.links}
        return {
            **{name: [block.ids, block.offsets] for name, block in blocks.items()},
            "words": [text.vocabulary.state() for text in (self.source, self.target)],
            "arrays": list(self.arrays),
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Table":
        """The reverse of `state`. The decoder checks `arrays`."""
        words = [Vocabulary.from_state(each) for each in state["words"]]
        source, target = (
            Text(_checked_block(state[name], (), len(known)), known)
            for name, known in zip(("source", "target"), words, strict=True)
        )
        links = _checked_block(state["links"], (2,), np.iinfo(np.int32).max)
        _require(len(source.block.offsets) == len(target.block.offsets) == len(links.offsets))
        kinds = ((np.int32, (2,)), (np.int64, ()), (np.int32, (3,)), (np.float32, (10,)))
        arrays = tuple(_checked(array, *kind) for array, kind in zip(state["arrays"], kinds, strict=True))
        return Table(source, target, links, arrays)


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError("its phrase table is damaged")


def _checked(array: Any, dtype: Any, row: tuple[int, ...]) -> np.ndarray:
    _require(isinstance(array, np.ndarray) and array.dtype == dtype and array.ndim and array.shape[1:] == row)
    return array


def _checked_block(saved: Any, row: tuple[int, ...], limit: int) -> Block:
    ids, offsets = _checked(saved[0], np.int32, row), _checked(saved[1], np.int64, ())
    _require(len(offsets) and offsets[0] == 0 and offsets[-1] == len(ids) and (offsets[1:] >= offsets[:-1]).all())
    _require(ids.min(initial=0) >= 0 and ids.max(initial=-1) < limit)
    return Block(ids, offsets)
