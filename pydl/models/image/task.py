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

# Prediction takes batches of this many pixels: enough for the kernels, and few enough for the cache.
_PREDICTION_PIXELS = 1 << 17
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

    @property
    def rows(self) -> int:
        """The number of images to score at a time."""
        return max(1, min(1024, _PREDICTION_PIXELS // (self.pixel_format.shape[1] * self.pixel_format.shape[2])))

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
        return self.log_probabilities(self.pixel_format.chunks(images, self.rows))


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

    def __post_init__(self) -> None:
        self.network = self.scorer.network
        self.steps_per_epoch = -(-len(self.train.targets) // self.batch_size)
        self._device = self.scorer.device
        self._normalize = Normalizer(self.scorer.pixel_format, self._device)

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        # The last batch is filled up from the first: one shape suits a graph, and batch norm never sees a lone image.
        order = np.resize(rng.permutation(len(self.train.targets)), (self.steps_per_epoch, self.batch_size))
        for rows in order:
            pixels, targets = self.train.take(rows)
            pixels = self.augmentation(pixels, rng)
            yield Batch((to_device(pixels, self._device), pydl.from_numpy(targets).to(self._device)), len(rows))

    def loss(self, *tensors: Tensor) -> Tensor:
        pixels, targets = tensors
        return F.cross_entropy(self.network(self._normalize(pixels)), targets, label_smoothing=self.smoothing)

    def finish_epoch(self, steps: int, rng: np.random.Generator) -> None:
        """After few steps, batch norm's running statistics are still near their initial values: measure them anew."""
        norms = [layer for layer in self.network.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]
        if not (norms and self.from_scratch and steps < _STEPS_TO_SETTLE):
            return
        usual = [norm.momentum for norm in norms]
        for seen, batch in enumerate(islice(self.batches(rng), _SETTLING_BATCHES), 1):
            for norm in norms:
                norm.momentum = 1 / seen
            with pydl.no_grad():
                self.loss(*batch.tensors)
        for norm, momentum in zip(norms, usual, strict=True):
            norm.momentum = momentum

    def validate(self) -> Record:
        if self.valid is None:
            return {}
        pixels, truth = self.valid
        chunks = (pixels[start : start + self.scorer.rows] for start in range(0, len(pixels), self.scorer.rows))
        predicted, loss = compare(self.scorer.log_probabilities(chunks), truth)
        return {"loss": loss, "accuracy": float(np.mean(predicted == truth))}

    def merit(self, record: Record) -> tuple[float, ...]:
        return record["valid_accuracy"], -record["valid_loss"]

    def data(self) -> Iterable[Any]:
        return (self.scorer.classes.labels, *self.train, *(self.valid or ()))
