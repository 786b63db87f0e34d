"""The three encoders. Each gives a score (T, states) to the T tokens of a `Packing`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import TypeAlias

import numpy as np

import pydl
from pydl import Tensor, nn
from pydl.models.tagging.lexicon import ATTRIBUTES, LETTERS_PER_WINDOW, Encoded, Lexicon
from pydl.models.tagging.packing import Packing
from pydl.models.tagging.words import feature_offsets
from pydl.nn import functional as F
from pydl.nn.utils.rnn import PackedSequence
from pydl.text import Block

_ATTRIBUTE_DIM = 16
_LETTER_DIM = 16
_LETTER_FILTERS = 96
_WORD_INIT = 0.1

# Turns some of the ids (tokens, columns) into that of the unknown row.
Hide: TypeAlias = Callable[[np.ndarray], np.ndarray]


def placed(arrays: Iterable[np.ndarray], device: pydl.device) -> list[Tensor]:
    return [pydl.from_numpy(array).to(device) for array in arrays]


class Encoder(nn.Module, ABC):
    @abstractmethod
    def inputs(self, data: Encoded, packing: Packing, hide: Hide | None = None) -> list[Tensor]:
        """The arguments of `forward`. In training, `hide` makes some of the tokens' rows (T, columns) unknown."""


class FeatureEncoder(Encoder):
    """A linear model: the sum of the rows of a token's features."""

    def __init__(self, lexicon: Lexicon, states: int) -> None:
        super().__init__()
        shape = len(lexicon.tables["features"]), states
        self.features = nn.EmbeddingBag(*shape, mode="sum", sparse=True, padding_idx=0, _weight=pydl.zeros(shape))
        self.window = lexicon.design.window
        self._neighbour = np.array(feature_offsets(self.window)) + self.window // 2

    def inputs(self, data: Encoded, packing: Packing, hide: Hide | None = None) -> list[Tensor]:
        words = np.append(data.tokens.ids[packing.tokens], len(data.rows) - 1)[packing.windows(self.window)]
        columns = data.rows.shape[1]
        rows = data.rows.take((words * columns)[:, self._neighbour] + np.arange(columns))
        arrays = [hide(rows) if hide else rows]
        if len(data.values):
            extra = data.extra.take(packing.tokens)
            arrays += [extra.ids, extra.offsets[:-1], Block(data.values, data.extra.offsets).take(packing.tokens).ids]
        return placed(arrays, self.features.weight.device)

    def forward(self, rows: Tensor, *extra: Tensor) -> Tensor:
        scores = self.features(rows)
        return scores + self.features(*extra) if extra else scores


class NeuralEncoder(Encoder):
    """Starts from an embedding of each attribute of a token.

    Pretrained vectors stay as they are, so that they also serve the words that training lacked; what is learnt for a
    word is added to its vector.
    """

    pretrained: Tensor | None
    output: nn.Linear

    def __init__(self, lexicon: Lexicon) -> None:
        super().__init__()
        design, tables = lexicon.design, lexicon.tables
        dims = {name: design.dim if name == "word" else _ATTRIBUTE_DIM for name in ATTRIBUTES[design.encoder]}
        self.embeddings = nn.ModuleDict({name: nn.Embedding(len(tables[name]), dim) for name, dim in dims.items()})
        for weight in self.embeddings.parameters():
            weight.detach().mul_(_WORD_INIT)
        vectors = pydl.zeros(len(tables["pretrained"]), design.dim) if "pretrained" in tables else None
        self.register_buffer("pretrained", vectors)
        self.dropout = nn.Dropout(design.dropout)
        self.width = sum(dims.values())

    def attributes(self, data: Encoded, words: np.ndarray, hide: Hide | None) -> np.ndarray:
        """(columns, T): the rows in each of `embeddings`, and then in `pretrained`."""
        rows = (hide(data.rows[words]) if hide else data.rows[words]).T
        return np.array(rows if self.pretrained is None else [*rows, data.pretrained[words]], np.int64, order="C")

    def embed(self, attributes: Tensor) -> list[Tensor]:
        rows = attributes.unbind()
        parts = [table(ids) for table, ids in zip(self.embeddings.values(), rows, strict=False)]
        if self.pretrained is not None:
            parts[0] = parts[0] + F.embedding(rows[-1], self.pretrained)
        return parts


class WindowEncoder(NeuralEncoder):
    """A feed-forward network on the embeddings of the tokens around each (Collobert et al., 2011)."""

    def __init__(self, lexicon: Lexicon, states: int) -> None:
        super().__init__(lexicon)
        design = lexicon.design
        self.window = design.window
        self.edge = nn.Parameter(pydl.zeros(1, self.width))
        widths = [design.window * self.width, *[design.hidden] * design.layers]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.output = nn.Linear(design.hidden, states)

    def inputs(self, data: Encoded, packing: Packing, hide: Hide | None = None) -> list[Tensor]:
        attributes = self.attributes(data, data.tokens.ids[packing.tokens], hide)
        return placed([attributes, packing.windows(self.window)], self.edge.device)

    def forward(self, attributes: Tensor, windows: Tensor) -> Tensor:
        tokens = self.dropout(pydl.cat(self.embed(attributes), 1))
        x = F.embedding(windows, pydl.cat([tokens, self.edge])).flatten(1)
        for layer in self.layers:
            x = self.dropout(layer(x).relu())
        return self.output(x)


class LSTMEncoder(NeuralEncoder):
    """A bidirectional LSTM. A word's characters reach it as the largest answer of each filter that slides over them."""

    def __init__(self, lexicon: Lexicon, states: int) -> None:
        super().__init__(lexicon)
        design = lexicon.design
        self.letters = nn.Embedding(len(lexicon.tables["letters"]), _LETTER_DIM, padding_idx=0)
        self.filters = nn.Linear(LETTERS_PER_WINDOW * _LETTER_DIM, _LETTER_FILTERS)
        between = design.dropout if design.layers > 1 else 0
        width = self.width + _LETTER_FILTERS
        self.lstm = nn.LSTM(width, design.hidden, design.layers, dropout=between, bidirectional=True)
        self.output = nn.Linear(2 * design.hidden, states)

    def inputs(self, data: Encoded, packing: Packing, hide: Hide | None = None) -> list[Tensor]:
        words = data.tokens.ids[packing.tokens]
        # The filters run once over each different word of the batch.
        if len(words) == len(data.tokens.ids):
            letters, spellings = data.letters, words
        else:
            different, spellings = np.unique(words, return_inverse=True)
            letters = data.letters.take(different)
        arrays = self.attributes(data, words, hide), letters.ids, letters.offsets[:-1], spellings
        return [*placed(arrays, self.output.weight.device), pydl.from_numpy(packing.batch_sizes())]

    def forward(
        self, attributes: Tensor, letters: Tensor, starts: Tensor, spellings: Tensor, batch_sizes: Tensor
    ) -> Tensor:
        answers = self.filters(self.letters(letters).flatten(1))
        words = F.embedding_bag(pydl.arange(len(answers), device=answers.device), answers, starts, mode="max")
        x = self.dropout(pydl.cat([*self.embed(attributes), F.embedding(spellings, words)], 1))
        return self.output(self.dropout(self.lstm(PackedSequence(x, batch_sizes))[0].data))
