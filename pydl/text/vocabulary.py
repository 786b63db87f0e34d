"""Words, their ids and their counts."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from pydl import _C
from pydl._cached import cached_property


class Vocabulary:
    """Different words, numbered from 0, with how often each was seen. It never changes."""

    def __init__(self, words: Iterable[str] = (), counts: Any = None) -> None:
        if isinstance(words, str):
            raise TypeError(
                "words must be a sequence of strings; to count the words of a file, use Corpus(path).count()"
            )
        self._adopt(_C._WordTable(list(words)), counts)

    def _adopt(self, table: _C._WordTable, counts: Any) -> None:
        self._table = table
        self.counts = np.zeros(len(table), np.int64) if counts is None else np.array(counts, np.int64)
        if self.counts.shape != (len(table),):
            raise ValueError(f"there are {len(table)} words, but counts has the shape {self.counts.shape}")
        self.counts.flags.writeable = False

    @staticmethod
    def _of(table: _C._WordTable, counts: Any) -> "Vocabulary":
        vocabulary = Vocabulary()
        vocabulary._adopt(table, counts)
        return vocabulary

    @cached_property
    def words(self) -> list[str]:
        """The words in the order of their ids."""
        return self._table.words()

    def __len__(self) -> int:
        return len(self.counts)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: object) -> bool:
        return self.get(word) is not None

    def __getitem__(self, word: str) -> int:
        if (found := self.get(word)) is None:
            raise KeyError(word)
        return found

    def __repr__(self) -> str:
        return f"Vocabulary({len(self)} words)"

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary.from_state, (self.state(),)

    def get(self, word: object, default: Any = None) -> Any:
        """The id of `word`, or `default`."""
        return found if isinstance(word, str) and (found := self._table.find(word)) >= 0 else default

    def ids(self, tokens: Iterable[str], unknown: int = -1) -> np.ndarray:
        """The id of each token, or of each word of another Vocabulary, as int32."""
        if isinstance(tokens, str):
            raise TypeError("ids takes a list of tokens, not one string; split it with a Tokenizer")
        ids = self._table.find_table(tokens._table) if isinstance(tokens, Vocabulary) else self._table.find_each(tokens)
        ids[ids < 0] = unknown
        return ids

    def take(self, ids: Any) -> "Vocabulary":
        """The words of these ids, in that order."""
        ids = np.asarray(ids, np.int64)
        return self._of(self._table.take(ids), self.counts[ids])

    def prune(self, min_count: int = 1, max_size: int | None = None, first: Iterable[str] = ()) -> "Vocabulary":
        """The words seen at least `min_count` times, commonest first; equals keep their order.

        first: special words that get the ids from 0, whatever their counts. `max_size` includes them.
        """
        special = Vocabulary(first)
        if max_size is not None and max_size < len(special):
            raise ValueError(f"max_size must be at least {len(special)}, got {max_size}")
        whole = special.merged(self) if len(special) else self
        kept = len(special) + np.flatnonzero(whole.counts[len(special) :] >= min_count)
        order = kept[np.argsort(-whole.counts[kept], kind="stable")]
        return whole.take(np.concatenate([np.arange(len(special)), order])[:max_size])

    def merged(self, other: "Vocabulary") -> "Vocabulary":
        """These words under the same ids, and then the new ones of `other`. Counts add up."""
        table = self._table.copy()
        table.extend(other._table)
        counts = np.zeros(len(table), np.int64)
        counts[: len(self)] = self.counts
        counts[table.find_table(other._table)] += other.counts
        return self._of(table, counts)

    def state(self) -> dict[str, np.ndarray]:
        """Arrays for a model file."""
        return {"text": self._table.text(), "starts": self._table.starts(), "counts": self.counts.copy()}

    @staticmethod
    def from_state(state: Mapping[str, Any]) -> "Vocabulary":
        """The reverse of `state`."""
        table = _C._WordTable.unpack(np.asarray(state["text"]).tobytes(), np.asarray(state["starts"]))
        return Vocabulary._of(table, np.asarray(state["counts"]))


class WordCounter:
    """Stands in for a vocabulary in `Corpus.blocks`, so that one pass gives both the ids and the counts."""

    def __init__(self) -> None:
        self._table = _C._WordTable([])

    def vocabulary(self) -> Vocabulary:
        """The words so far, in the order in which they first appeared."""
        return Vocabulary._of(self._table.copy(), self._table.counts())
