"""How a translator is trained, and the options that suit its data."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import pydl
from pydl import Tensor
from pydl.metrics.perplexity import perplexity
from pydl.models.base import Record
from pydl.models.training import Batch, Task
from pydl.models.translation.network import TranslatorNetwork
from pydl.models.translation.words import Packed, batches_by_length
from pydl.text import Block

# Pairs are sorted by the length of their longer side times a random factor, whose logarithm has this deviation.
_LENGTH_NOISE = 0.05
_VALID_TOKENS, _VALID_SENTENCES = 8192, 256

# A run reads about this many target tokens, within these numbers of epochs.
_TOKENS = 2_000_000
_FEWEST_EPOCHS, _MOST_EPOCHS = 4, 30
# A few pairs get more, for the sake of this many steps.
_FEWEST_STEPS, _MOST_TINY_EPOCHS = 600, 100
# A small set gets small batches, and so about this many steps in an epoch.
_STEPS_PER_EPOCH, _SMALLEST_BATCH, _LARGEST_BATCH = 100, 8, 64
_RATE = 0.064  # over the root of the width
_DROPOUT_PER_DOUBLING, _MOST_DROPOUT = 0.11, 0.4
# A trained network would forget what it knows under the full rate, and needs less time.
_FURTHER_DIVISOR = 4


class Pairs(NamedTuple):
    """The ids of both sides."""

    source: Block
    target: Block

    def lengths(self) -> np.ndarray:
        return np.diff(self.source.offsets) + np.diff(self.target.offsets)

    def packed(self, rows: np.ndarray, device: str | pydl.device) -> tuple[Packed, Packed]:
        return Packed.of(self.source.take(rows), device), Packed.of(self.target.take(rows), device)


class Recipe(NamedTuple):
    """What the options left at None stand for."""

    batch_size: int
    epochs: int
    lr: float
    dropout: float


def choose_recipe(target: Block, hidden: int, batch_size: int | None, epochs: int | None, further: bool) -> Recipe:
    """For a run on these sentences, with the user's `batch_size` and `epochs` if there are any."""
    count, divisor = len(target.offsets) - 1, _FURTHER_DIVISOR if further else 1
    batch_size = int(batch_size or np.clip(count // _STEPS_PER_EPOCH, _SMALLEST_BATCH, _LARGEST_BATCH))
    usual = max(
        int(np.clip(round(_TOKENS / len(target.ids)), _FEWEST_EPOCHS, _MOST_EPOCHS)),
        min(_FEWEST_STEPS // math.ceil(count / batch_size), _MOST_TINY_EPOCHS),
    )
    epochs = int(epochs or max(usual // divisor, 1))
    # Pairs are learnt by heart only if they are seen often, by a network that is large for their number.
    room = min(hidden / 256, 1) * min(_TOKENS / _FEWEST_EPOCHS / len(target.ids), 1)
    dropout = min(_DROPOUT_PER_DOUBLING * math.log2(epochs), _MOST_DROPOUT) * math.sqrt(room)
    # Small batches are noisier.
    lr = _RATE / math.sqrt(hidden) * min(batch_size / _LARGEST_BATCH, 1) ** 0.25
    return Recipe(batch_size, epochs, lr / divisor, dropout)


@dataclass(kw_only=True)
class TranslationTask(Task):
    """Batches of pairs of similar lengths, each with about as many tokens as `batch_size` average pairs."""

    network: TranslatorNetwork
    train: Pairs
    valid: Pairs | None
    valid_bleu: Callable[[], float]
    words: list[list[str]]
    epochs: int
    batch_size: int
    lr: float
    smoothing: float
    weight_decay: float
    clip: float | None = 1.0
    warm_up: float = 0.1
    replayable: bool = False  # the host reads the sizes of packed steps

    def __post_init__(self) -> None:
        lengths = self.train.lengths()
        # A pair as long as a batch stays alone, or its neighbours would be padded to its length.
        alone = lengths > lengths.mean() * self.batch_size
        self._alone, self._rows, self._lengths = np.flatnonzero(alone), np.flatnonzero(~alone), lengths[~alone]
        self._keys = np.log(np.maximum(*(np.diff(side.offsets) for side in self.train)))[self._rows]
        # No share of the tokens is smaller than a pair, so no batch is empty.
        self._shares = min(math.ceil(len(self._rows) / self.batch_size), self._lengths.sum() // self._lengths.max())
        self.steps_per_epoch = int(self._shares + len(self._alone))

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        order = np.argsort(self._keys + _LENGTH_NOISE * rng.standard_normal(len(self._keys)))
        before = np.cumsum(self._lengths[order]) - self._lengths[order]
        cuts = np.flatnonzero(np.diff(before * self._shares // self._lengths.sum())) + 1
        batches = [*np.split(self._rows[order], cuts), *self._alone[:, None]]
        for index in rng.permutation(len(batches)):
            source, target = self.train.packed(batches[index], self.network.device)
            yield Batch((*source, *target), len(target.ids))

    def loss(self, *tensors: Tensor) -> Tensor:
        half = len(tensors) // 2
        return self.network.loss(Packed(*tensors[:half]), Packed(*tensors[half:]), self.smoothing)

    def validate(self) -> Record:
        if self.valid is None:
            return {}
        total = 0.0
        with pydl.no_grad():
            for rows in batches_by_length(self.valid.lengths(), _VALID_TOKENS, _VALID_SENTENCES):
                total += float(self.network.loss(*self.valid.packed(rows, self.network.device), reduction="sum"))
        loss = total / len(self.valid.target.ids)
        return {"loss": loss, "perplexity": perplexity([-loss]), "bleu": self.valid_bleu()}

    def merit(self, record: Record) -> tuple[float, ...]:
        return record["valid_bleu"], -record["valid_loss"]

    def data(self) -> Iterable[Any]:
        return self.words, *(side.ids for side in (*self.train, *(self.valid or ())))
