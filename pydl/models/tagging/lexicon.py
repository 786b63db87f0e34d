"""From tokens to rows of the network's tables. Each different word is analysed once."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from pydl.models.tagging.design import Design
from pydl.models.tagging.words import FeatureFunction, normal, shape, user_features, word_features
from pydl.text import Block, Vocabulary

# The name of row 0 in each table, which stands for all that training did not see.
_UNKNOWN = ""
LETTERS_PER_WINDOW = 5
# What has an embedding of its own, from a normal word.
ATTRIBUTES: dict[str, dict[str, Callable[[str], str]]] = {
    "window": {
        "word": str.lower,
        "shape": shape,
        "suffix2": lambda word: word[-2:].lower(),
        "suffix3": lambda word: word[-3:].lower(),
    },
    "lstm": {"word": str.lower, "shape": shape},
}
_NOTHING = Block(np.empty(0, np.int32), np.zeros(1, np.int64))
_PRETRAINED_SIZE = 0.5

Lookup: TypeAlias = Callable[[str, list[str]], np.ndarray]


class Encoded(NamedTuple):
    """Sentences as a network reads them."""

    tokens: Block  # for each sentence, its tokens as positions among the different words
    rows: np.ndarray  # (words, columns): each word's attributes, or its features and then those of the edge
    pretrained: np.ndarray = _NOTHING.ids  # (words,)
    letters: Block = _NOTHING  # for each word, the window (LETTERS_PER_WINDOW,) around each of its characters
    extra: Block = _NOTHING  # for each token, the rows of the user's features
    values: np.ndarray = _NOTHING.ids  # of `extra`

    def arrays(self) -> list[np.ndarray]:
        return [array for part in self for array in (part[:2] if isinstance(part, Block) else [part])]


@dataclass(frozen=True)
class Lexicon:
    """The names of the rows of each table. "pretrained" is the one table that training does not add to."""

    design: Design
    tables: dict[str, Vocabulary] = field(default_factory=dict)

    def encode(self, sentences: list[list[str]], function: FeatureFunction | None) -> Encoded:
        return self._encode(sentences, function, lambda table, names: self.tables[table].ids(names, 0))

    def grown(self, sentences: list[list[str]], function: FeatureFunction | None) -> tuple["Lexicon", Encoded]:
        """A lexicon that also covers `sentences`, in which the old names keep their rows; and the sentences in it."""
        tables = dict(self.tables)

        def add(table: str, names: list[str]) -> np.ndarray:
            tables[table] = tables.get(table, Vocabulary([_UNKNOWN])).merged(Vocabulary(dict.fromkeys(names)))
            return tables[table].ids(names)

        encoded = self._encode(sentences, function, add)
        return replace(self, tables=tables), encoded

    def _encode(self, sentences: list[list[str]], function: FeatureFunction | None, look_up: Lookup) -> Encoded:
        design = self.design
        positions: dict[str, int] = {}
        ids = [positions.setdefault(token, len(positions)) for token in chain.from_iterable(sentences)]
        tokens = Block(np.array(ids, np.int64), np.array([0, *map(len, sentences)]).cumsum())
        words = list(map(normal, positions))
        if design.encoder == "features":
            names = [name for word in [*words, ""] for name in word_features(word, design.window)]
            encoded = Encoded(tokens, look_up("features", names).reshape(len(words) + 1, -1))
            return encoded if function is None else _with_user_features(encoded, sentences, function, look_up)
        columns = [look_up(table, list(map(get, words))) for table, get in ATTRIBUTES[design.encoder].items()]
        letters = _letters(words, look_up) if design.encoder == "lstm" else _NOTHING
        return Encoded(tokens, np.array(columns).T, self._pretrained(list(positions)), letters)

    def _pretrained(self, words: list[str]) -> np.ndarray:
        if (table := self.tables.get("pretrained")) is None:
            return _NOTHING.ids
        cased = table.ids(words, 0)
        return np.where(cased, cased, table.ids(map(str.lower, words), 0))

    def state(self) -> dict[str, Any]:
        return {"design": self.design._asdict(), "tables": {name: table.state() for name, table in self.tables.items()}}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        tables = {name: Vocabulary.from_state(table) for name, table in state["tables"].items()}
        return cls(Design(**state["design"]), tables)


def _letters(words: list[str], look_up: Lookup) -> Block:
    gap = " " * (LETTERS_PER_WINDOW // 2)
    ids = look_up("letters", list(gap.join(["", *words, ""])))
    lengths = np.array([0, *map(len, words)])
    offsets = lengths.cumsum()
    starts = np.arange(offsets[-1]) + (np.arange(len(words)) * len(gap)).repeat(lengths[1:])
    return Block(ids[starts[:, None] + np.arange(LETTERS_PER_WINDOW)], offsets)


def _with_user_features(
    encoded: Encoded, sentences: list[list[str]], function: FeatureFunction, look_up: Lookup
) -> Encoded:
    positions: dict[str, int] = {}
    ids, values, offsets = [], [], [0]
    for tokens in sentences:
        for position in range(len(tokens)):
            for name, value in user_features(function, tokens, position):
                ids.append(positions.setdefault(name, len(positions)))
                values.append(value)
            offsets.append(len(ids))
    rows = look_up("features", list(positions))[np.array(ids, np.int64)]
    return encoded._replace(extra=Block(rows, np.array(offsets)), values=np.array(values, np.float32))


def pretrained(design: Design, embeddings: Any) -> tuple[Lexicon, np.ndarray]:
    """A lexicon of the words of `embeddings`, and their vectors, centred and brought to one overall size."""
    words = Vocabulary([_UNKNOWN]).merged(Vocabulary(embeddings.words))
    vectors = np.zeros((len(words), embeddings.dim), np.float32)
    vectors[words.ids(embeddings.words)] = embeddings.vectors
    vectors -= embeddings.vectors.mean(0, dtype=np.float64)
    vectors[0] = 0
    vectors *= _PRETRAINED_SIZE / (np.sqrt(np.einsum("ij,ij->i", vectors, vectors).mean() / embeddings.dim) or 1)
    return Lexicon(design, {"pretrained": words}), vectors
