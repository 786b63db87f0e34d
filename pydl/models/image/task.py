"""How an image classifier is trained and scored."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

import pydl
from pydl import Tensor, nn
from pydl.models.base import Record
from pydl.models.classes import UNKNOWN, Classes
from pydl.models.image.augment import Augmentation
from pydl.models.image.inputs import Images, Normalizer, PixelFormat, to_device
from pydl.models.training import Batch, Task
from pydl.nn import functional as F

_STEPS_TO_SETTLE = 64
_SETTLING_BATCHES = 8


class Examples(NamedTuple):
    """Pixels (N, C, H, W) and class positions (N,)."""

    pixels: np.ndarray
    targets: np.ndarray

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(self.pixels[rows], self.targets[rows])


class Scorer(NamedTuple):
    """A network with what it takes to run it on images."""

    network: nn.Module
    pixel_format: PixelFormat
    classes: Classes

    @property
    def device(self) -> pydl.device:
        """Where the weights are, also after the user has moved them."""
        return next(iter(self.network.parameters())).device

    def log_probabilities(self, chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """An array (N, classes) for each chunk of pixels."""
        device = self.device
        normalize = Normalizer(self.pixel_format, device)
        self.network.eval()
        for pixels in chunks:
            with pydl.no_grad():
                scores = self.network(normalize(to_device(pixels, device)))
            expected = (len(pixels), len(self.classes.labels))
            if not isinstance(scores, Tensor) or tuple(scores.shape) != expected:
                got = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
                raise ValueError(f"the network must give a score for each image and class, {expected}, but gave {got}")
            yield scores.log_softmax(1).numpy(force=True)

    def of_images(self, images: Images) -> Iterator[np.ndarray]:
        """`log_probabilities` of images in any form."""
        return self.log_probabilities(self.pixel_format.chunks(images, self.pixel_format.rows))


def compare(log_probabilities: Iterable[np.ndarray], truth: np.ndarray) -> tuple[np.ndarray, float]:
    """The predicted positions, and the mean cross-entropy over the rows whose class is known."""
    predicted, loss, start = [], 0.0, 0
    for chunk in log_probabilities:
        targets = truth[start : start + len(chunk)]
        known = targets != UNKNOWN
        loss -= float(chunk[known, targets[known]].sum(dtype=np.float64))
        predicted.append(chunk.argmax(1))
        start += len(chunk)
    return np.concatenate(predicted), loss / int(np.count_nonzero(truth != UNKNOWN))


def _norms(network: nn.Module) -> list[nn.BatchNorm1d | nn.BatchNorm2d]:
    return [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]


def keep_statistics(network: nn.Module) -> None:
    """Have pretrained batch norm go on with its statistics. Those of new images would spoil the features."""
    for norm in _norms(network):
        norm.eval()


def settle_statistics(task: Task, steps: int, rng: np.random.Generator) -> None:
    """After few steps, batch norm's running statistics are still near their initial values: measure them anew."""
    norms = _norms(task.network)
    if not norms or steps >= _STEPS_TO_SETTLE:
        return
    usual = [norm.momentum for norm in norms]
    for seen, batch in enumerate(islice(task.batches(rng), _SETTLING_BATCHES), 1):
        for norm in norms:
            norm.momentum = 1 / seen
        with pydl.no_grad():
            task.loss(*batch.tensors)
    for norm, momentum in zip(norms, usual, strict=True):
        norm.momentum = momentum


@dataclass(kw_only=True)
class ImageTask(Task):
    """Cross-entropy with label smoothing, on shuffled and augmented batches of one size."""

    scorer: Scorer
    train: Examples
    valid: Examples | None
    augmentation: Augmentation
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    smoothing: float
    from_scratch: bool
    pretrained: bool

    def __post_init__(self) -> None:
        self.network = self.scorer.network
        self.steps_per_epoch = -(-len(self.train.targets) // self.batch_size)
        self._device = self.scorer.device
        self._normalize = Normalizer(self.scorer.pixel_format, self._device)

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        return self.turns(rng, 0, 1)

    def turns(self, rng: np.random.Generator, rank: int, ranks: int) -> Iterator[Batch]:
        if self.pretrained:
            keep_statistics(self.network)
        # The last batch is filled up from the first: one shape suits a graph, and batch norm never sees a lone image.
        order = np.resize(rng.permutation(len(self.train.targets)), (self.steps_among(ranks), ranks, self.batch_size))
        for rows in order[:, rank]:
            pixels, targets = self.train.take(rows)
            pixels = self.augmentation(pixels, rng)
            yield Batch((to_device(pixels, self._device), pydl.from_numpy(targets).to(self._device)), len(rows))

    def loss(self, *tensors: Tensor) -> Tensor:
        pixels, targets = tensors
        return F.cross_entropy(self.network(self._normalize(pixels)), targets, label_smoothing=self.smoothing)

    def finish_epoch(self, steps: int, rng: np.random.Generator) -> None:
        if self.from_scratch:
            settle_statistics(self, steps, rng)

    def validate(self) -> Record:
        if self.valid is None:
            return {}
        pixels, truth = self.valid
        rows = self.scorer.pixel_format.rows
        chunks = (pixels[start : start + rows] for start in range(0, len(pixels), rows))
        predicted, loss = compare(self.scorer.log_probabilities(chunks), truth)
        return {"loss": loss, "accuracy": float(np.mean(predicted == truth))}

    def merit(self, record: Record) -> tuple[float, ...]:
        return record["valid_accuracy"], -record["valid_loss"]

    def data(self) -> Iterable[Any]:
        return (self.scorer.classes.labels, *self.train, *(self.valid or ()))
