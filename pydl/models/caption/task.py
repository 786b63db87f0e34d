"""How a captioner is trained."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

import pydl
from pydl import Tensor
from pydl.metrics.perplexity import perplexity
from pydl.models.base import Record
from pydl.models.caption.network import CaptionNetwork
from pydl.models.image.augment import Augmentation
from pydl.models.image.inputs import to_device
from pydl.models.image.task import keep_statistics, settle_statistics
from pydl.models.training import Batch, Task
from pydl.models.translation.decoder import Memory
from pydl.models.translation.words import Packed, Words
from pydl.text import Block

_VALID_IMAGES = 64


class Examples:
    """What the network reads of each image, pixels or a frozen encoder's features, and the ids of its captions."""

    def __init__(
        self, pixels: np.ndarray, features: np.ndarray | None, captions: list[list[list[str]]], words: Words
    ) -> None:
        self.pixels, self.inputs = pixels, pixels if features is None else features
        self.captions = words.encode(list(chain.from_iterable(captions)))
        self.starts = np.cumsum([0, *map(len, captions)])

    def packed(self, rows: np.ndarray, device: str | pydl.device) -> Packed:
        """All the captions of some images."""
        spans = [np.arange(self.starts[row], self.starts[row + 1]) for row in rows]
        return shared(self.captions.take(np.concatenate(spans)), list(map(len, spans)), device)


def shared(captions: Block, counts: list[int], device: str | pydl.device) -> Packed:
    """Captions for a memory with a row for each image, which has `counts` of them in turn.

    The words of all of an image's captions are one row of queries, so its features are not repeated.
    """
    packed = Packed.of(captions, "cpu")
    owners = np.repeat(np.arange(len(counts)), counts)
    bounds = captions.offsets[np.cumsum([0, *counts])]
    widest = np.diff(bounds).max()
    caption, step = np.divmod(packed.rows.numpy(), packed.mask.shape[1])
    rows = owners[caption] * widest + captions.offsets[caption] - bounds[owners[caption]] + step
    places = np.zeros(len(counts) * widest, np.int64)
    places[rows] = np.arange(len(rows))
    changes = {"order": owners[packed.order.numpy()], "places": places, "rows": rows}
    packed = packed._replace(**{name: pydl.from_numpy(array) for name, array in changes.items()})
    return Packed(*(part.to(device) for part in packed))._replace(sizes=packed.sizes)


class Recipe(NamedTuple):
    """What the options left at None stand for."""

    batch_size: int
    epochs: int
    lr: float
    dropout: float


# A run reads about this many words, within these numbers of epochs. A few images get more, for the sake of some steps.
_TOKENS, _EPOCHS = 3_000_000, (3, 30)
_FEWEST_STEPS, _MOST_TINY_EPOCHS = 400, 100
# A small set gets small batches, and so about this many steps in an epoch.
_STEPS_PER_EPOCH, _BATCHES = 200, (8, 32)
_RATE = 0.05  # over the root of the width
# A trained network would forget what it knows under the full rate, and needs less time.
_FURTHER_DIVISOR = 4


def choose_recipe(train: Examples, hidden: int, batch_size: int | None, epochs: int | None, further: bool) -> Recipe:
    """For a run on these examples, with the user's `batch_size` and `epochs` if there are any."""
    count, divisor = len(train.inputs), _FURTHER_DIVISOR if further else 1
    batch_size = int(min(count, batch_size or np.clip(count // _STEPS_PER_EPOCH, *_BATCHES)))
    by_words = int(np.clip(round(_TOKENS / len(train.captions.ids)), *_EPOCHS))
    by_steps = min(_FEWEST_STEPS // math.ceil(count / batch_size), _MOST_TINY_EPOCHS)
    epochs = int(epochs or max(max(by_words, by_steps) // divisor, 1))
    return Recipe(batch_size, epochs, _RATE / math.sqrt(hidden) / divisor, min(0.05 * math.log2(epochs), 0.25))


@dataclass(kw_only=True)
class CaptionTask(Task):
    """Batches of images, each with all its captions."""

    network: CaptionNetwork
    read: Callable[[Tensor], Memory]  # from a batch of the examples' inputs
    train: Examples
    valid: Examples | None
    valid_bleu: Callable[[], float]
    words: list[str]
    augmentation: Augmentation
    epochs: int
    batch_size: int
    lr: float
    smoothing: float
    weight_decay: float
    from_scratch: bool  # both of the encoder
    pretrained: bool
    clip: float | None = 1.0
    warm_up: float = 0.1
    replayable: bool = False  # the host reads the sizes of packed steps

    def __post_init__(self) -> None:
        self.steps_per_epoch = -(-len(self.train.inputs) // self.batch_size)

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        device = self.network.device
        if self.pretrained:
            keep_statistics(self.network)
        # The last batch is filled up from the first, so that batch norm never sees a lone image.
        for rows in np.resize(rng.permutation(len(self.train.inputs)), (self.steps_per_epoch, self.batch_size)):
            inputs, captions = self.augmentation(self.train.inputs[rows], rng), self.train.packed(rows, device)
            yield Batch((to_device(inputs, device), *captions), len(captions.ids))

    def loss(self, *tensors: Tensor) -> Tensor:
        return self.network.decoder.loss(self.read(tensors[0]), Packed(*tensors[1:]), self.smoothing)

    def finish_epoch(self, steps: int, rng: np.random.Generator) -> None:
        if self.from_scratch:
            settle_statistics(self, steps, rng)

    def validate(self) -> Record:
        if self.valid is None:
            return {}
        total, count, device = 0.0, len(self.valid.inputs), self.network.device
        with pydl.no_grad():
            for rows in np.split(np.arange(count), range(_VALID_IMAGES, count, _VALID_IMAGES)):
                memory = self.read(to_device(self.valid.inputs[rows], device))
                total += float(self.network.decoder.loss(memory, self.valid.packed(rows, device), reduction="sum"))
        loss = total / len(self.valid.captions.ids)
        return {"loss": loss, "perplexity": perplexity([-loss]), "bleu": self.valid_bleu()}

    def merit(self, record: Record) -> tuple[float, ...]:
        return record["valid_bleu"], -record["valid_loss"]

    def data(self) -> Iterable[Any]:
        yield self.words
        for part in filter(None, (self.train, self.valid)):
            yield from (part.pixels, part.captions.ids, part.starts)
