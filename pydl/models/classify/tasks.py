"""How a text classifier is trained: sequences by the common loop, and bags by one fused kernel."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import pydl
from pydl import _C, Tensor, nn
from pydl.models.base import Record
from pydl.models.classify.lexicon import Lexicon
from pydl.models.classify.networks import SequenceNetwork, batches_by_length, padded_lengths
from pydl.models.classify.rates import row_rates
from pydl.models.classify.scoring import Scorer
from pydl.models.fused import FusedTask, texts_at_once
from pydl.models.training import NO_BATCH, Batch, Task
from pydl.text import Block

# The kernel takes this many texts at a time, after which the progress bar moves.
_TEXTS_PER_CALL = 1 << 16
_FEWEST_TEXTS = 8


class Encoded(NamedTuple):
    """The rows of each text, and the positions of its labels."""

    texts: Block
    targets: Block


@dataclass(kw_only=True)
class TextTask(Task):
    """What all encoders share."""

    scorer: Scorer
    train: Encoded
    valid: Encoded | None
    class_weights: np.ndarray | None
    epochs: int
    lr: float

    def __post_init__(self) -> None:
        self.network = self.scorer.network
        self.count = len(self.train.texts.offsets) - 1

    def placed(self, array: np.ndarray) -> Tensor:
        return pydl.from_numpy(array).to(self.scorer.network.device)

    def validate(self) -> Record:
        if self.valid is None:
            return {}
        measures, _ = self.scorer.measure(*self.valid)
        return {name: measures[name] for name in ("loss", "accuracy", "f1")}

    def merit(self, record: Record) -> tuple[float, ...]:
        # Accuracy would undo class weights, and it sees only one of several labels.
        by_f1 = self.scorer.multilabel or self.class_weights is not None
        return record["valid_f1" if by_f1 else "valid_accuracy"], -record["valid_loss"]

    def data(self) -> Iterable[Any]:
        blocks = (*self.train, *(self.valid or ()))
        return (self.scorer.classes.labels, *(array for block in blocks for array in (block.ids, block.offsets)))


@dataclass(kw_only=True)
class SequenceTask(TextTask):
    """Shuffled batches of texts of about one length."""

    batch_size: int
    word_dropout = 0.1
    weight_decay = 0.05
    clip = 5.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._weights = None if self.class_weights is None else self.placed(self.class_weights)
        self._lengths = padded_lengths(self.train.texts)
        self.steps_per_epoch = sum(1 for _ in batches_by_length(self._lengths, np.arange(self.count), self.batch_size))

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        return self.turns(rng, 0, 1)

    def turns(self, rng: np.random.Generator, rank: int, ranks: int) -> Iterator[Batch]:
        assert isinstance(self.network, SequenceNetwork)
        texts, targets = self.train
        # Words are hidden as unknown ones are, which training would otherwise never meet.
        texts = Block(texts.ids * (rng.random(len(texts.ids), np.float32) >= self.word_dropout), texts.offsets)
        batches = list(batches_by_length(self._lengths, rng.permutation(self.count), self.batch_size))
        # A step's batches are neighbours in length, so that no rank waits long for another.
        for index in rng.permutation(self.steps_among(ranks)) * ranks + rank:
            if index >= len(batches):
                yield NO_BATCH
                continue
            rows = batches[index]
            yield Batch((*self.network.inputs(texts.take(rows)), self.scorer.indicators(targets.take(rows))), len(rows))

    def loss(self, *tensors: Tensor) -> Tensor:
        *inputs, indicators = tensors
        return self.scorer.loss(self.network(*inputs), indicators, self._weights) / len(indicators)


@dataclass(kw_only=True)
class BagTask(TextTask, FusedTask):
    """Stochastic gradient descent, a text at a time and on all threads without locks."""

    lexicon: Lexicon
    merges: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        self.steps_per_epoch = -(-self.count // _TEXTS_PER_CALL)
        classes = len(self.scorer.classes.labels)
        self.untrained_loss = classes if self.scorer.multilabel else math.log(classes)
        self._arrays = [self.placed(array) for block in self.train for array in (block.ids, block.offsets)]
        rates, overlap = row_rates(*self.train, self.lexicon)
        self._rates = self.placed(rates)
        self._at_once = texts_at_once(overlap, classes, self.scorer.multilabel, self.lr)

    def layers(self) -> tuple[nn.Embedding | nn.EmbeddingBag, nn.Linear]:
        return self.scorer.network.embedding, self.scorer.network.output

    def _draw(self, rng: np.random.Generator) -> np.ndarray:
        """An epoch's texts. Heavy ones come more often, since a step that is many times as long would overshoot."""
        if self.class_weights is None:
            return np.arange(self.count)
        targets = self.train.targets
        labels = np.diff(targets.offsets)
        sums = np.bincount(targets.rows(), self.class_weights[targets.ids], self.count)
        edges = np.cumsum(np.divide(sums, labels, out=np.ones(self.count), where=labels > 0))
        return np.searchsorted(edges[:-1], (np.arange(self.count) + rng.random()) * edges[-1] / self.count, "right")

    def most_batches(self) -> int:
        return self.count // _FEWEST_TEXTS

    def turns(self, rng: np.random.Generator, rank: int, ranks: int) -> Iterator[Batch]:
        """The last of each batch's tensors lists its texts."""
        ids, offsets, *labels = self._arrays
        if dropout := self.lexicon.design.dropout:
            kept = rng.random(len(ids), np.float32) >= dropout
            ids = self.placed(self.train.texts.ids[kept])
            offsets = self.placed(np.concatenate([[0], np.cumsum(kept)])[self.train.texts.offsets])
        for order in np.array_split(rng.permutation(self._draw(rng)), ranks * self.steps_among(ranks))[rank::ranks]:
            yield Batch((ids, offsets, *labels, self.placed(order)), len(order))

    def descend(self, batch: Batch, first_lr: float, last_lr: float) -> Tensor:
        inputs, outputs = self.tables
        ids, offsets, labels, label_offsets, order = batch.tensors
        data = ids, offsets, labels, label_offsets, order, self._rates
        return _C._train_bags(inputs, outputs, *data, self.scorer.multilabel, self._at_once, first_lr, last_lr)
