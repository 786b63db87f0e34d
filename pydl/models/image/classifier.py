"""`ImageClassifier`."""

from collections.abc import Sequence
from dataclasses import asdict
from numbers import Real
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np

import pydl
from pydl import Tensor, nn
from pydl._files import StrPath
from pydl.metrics.labels import Label, as_labels
from pydl.models.base import plain
from pydl.models.checks import check_choice, check_integer, check_number
from pydl.models.classes import Classes, classifier_tags
from pydl.models.image import architectures, augment, transfer
from pydl.models.image.inputs import (
    Images,
    Labelled,
    Normalizer,
    PixelFormat,
    as_labelled,
    as_size,
    is_path,
    to_device,
)
from pydl.models.image.task import Examples, ImageTask, Scorer, compare
from pydl.models.neural import NeuralModel, RunOptions
from pydl.models.seeding import Stream, hold_out, seeded
from pydl.vision.folders import find_splits

# A trained network would forget what it knows under the full rate, and needs less time.
_FURTHER_DIVISOR = 4
# A network from ImageNet shrinks its input 32 times, and sees little in an image that leaves it under 3x3 places.
_LEAST_SIDE = 96


class ImageClassifier(NeuralModel):
    """Gives each image one label. An option left at None is chosen to suit the architecture and the data.

    arch: "cnn", "softmax", "mlp", "lenet", "alexnet", "vgg", "resnet18", or a module from (N, C, H, W) to scores, of
        which a copy is trained. A pretrained module is fine-tuned, with a new last layer for the classes.
    weights: for "resnet18" or "alexnet", a file of ImageNet weights to fine-tune, or "DEFAULT" to download them.
    augment: True for random crops and flips, "crop", "flip" or False. "auto" crops for the convolutional networks.
    image_size: a side or (height, width) that every image is resized to.
    hidden, layers, dropout: the width (or a list of widths), number and dropout of the hidden dense layers.
    lr: the peak of the learning rate, which rises and then falls to zero.
    """

    kind = "ImageClassifier"
    _origin: transfer.Origin

    def __init__(
        self,
        arch: str | nn.Module = "cnn",
        *,
        weights: StrPath | None = None,
        augment: bool | str = "auto",
        image_size: int | Sequence[int] | None = None,
        hidden: int | Sequence[int] | None = None,
        layers: int | None = None,
        dropout: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        weight_decay: float = 0.05,
        seed: int | None = 0,
        device: str | pydl.device = "cpu",
    ) -> None:
        self.arch = arch
        self.weights = weights
        self.augment = augment
        self.image_size = image_size
        self.hidden = hidden
        self.layers = layers
        self.dropout = dropout
        self.epochs = epochs
        self.batch_size = batch_size
        self.lr = lr
        self.weight_decay = weight_decay
        self.seed = seed
        self.device = device
        super().__init__()

    def _check_options(self) -> None:
        super()._check_options()
        transfer.check_source("arch", self.arch, self.weights, architectures.ARCHITECTURES)
        if isinstance(self.arch, nn.Module) and not list(self.arch.parameters()):
            raise ValueError("arch is a module without parameters to train")
        check_choice("augment", self.augment, augment.CHOICES)
        check_integer("layers", self.layers, least=0)
        check_number("dropout", self.dropout, below=1)
        check_number("weight_decay", self.weight_decay)
        as_size(self.image_size)
        hidden = plain(self.hidden)
        for width in hidden if isinstance(hidden, list) else [hidden]:
            check_integer("hidden", width)
        if isinstance(hidden, list) and self.layers not in (None, len(hidden)):
            raise ValueError(f"hidden lists {len(hidden)} widths, but layers is {self.layers}")
        if self._is_ready_made() or self.arch == "softmax":
            for name in ("hidden", "layers", "dropout"):
                if plain(getattr(self, name)):
                    which = f"arch={self.arch!r}" if isinstance(self.arch, str) else "a module given as arch"
                    raise ValueError(f"{name} does not apply to {which}{' with weights' if self.weights else ''}")

    def _is_ready_made(self) -> bool:
        """Whether the network's layers are given, and not laid out for the data."""
        return self.weights is not None or self.arch not in list(architectures.ARCHITECTURES)

    def _starts_pretrained(self) -> bool:
        return self._origin.pretrained

    @property
    def classes(self) -> list[Label]:
        """The labels, in the order of the columns of `predict_proba`."""
        return list(self._scorer().classes.labels)

    @property
    def classes_(self) -> np.ndarray:
        """`classes` as scikit-learn expects it."""
        return self._scorer().classes.array

    def __sklearn_tags__(self) -> Any:
        return classifier_tags()

    def fit(self, images: Any, labels: Any = None, valid: Any = None, **run: Unpack[RunOptions]) -> Self:
        """Train from scratch on the path of a data set, or on images and their labels.

        images: a uint8 or float array (N, H, W), (N, C, H, W) or (N, H, W, C), or a sequence of files or PIL images.
        valid: a fraction to hold out, a path, or `(images, labels)`; by default the `val` split of a path that has
            one. The epoch that does best on it is kept.
        callbacks: functions of `(model, record)`, called after each epoch; one that returns True ends the run.
        checkpoint: a file written after each epoch, from which the same call resumes.
        patience: end the run after this many epochs without a better validation score.
        verbose: whether to show progress; by default only on a terminal.
        """
        return self._fit(images, labels, valid, run, further=False)

    def partial_fit(
        self,
        images: Any,
        labels: Any = None,
        valid: Any = None,
        *,
        classes: Any = None,
        epochs: int | None = None,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train further, for `epochs` if given. On a new model, `classes` names labels that only later calls bring."""
        check_integer("epochs", epochs)
        return self._fit(images, labels, valid, run, further=self._fitted, classes=classes, epochs=epochs)

    def _fit(
        self,
        images: Any,
        labels: Any,
        valid: Any,
        run: RunOptions,
        *,
        further: bool,
        classes: Any = None,
        epochs: int | None = None,
    ) -> Self:
        with self._fitting(run, further=further) as seed:
            data = as_labelled(images, labels, "train")
            if valid is None and is_path(images) and "val" in find_splits(Path(images)):
                valid = images
            promised = [] if classes is None else as_labels(classes)
            if further:
                self._classes.encode(promised)
                pixels = self._format.convert(data.images)
            else:
                pixels = self._start(data, promised, seed)
            train, held = self._split(Examples(pixels, self._classes.encode(data.labels)), valid, seed)
            task = self._task(train, held, epochs, further)
            if self._origin.pretrained and not further:
                with seeded(seed, Stream.WEIGHTS, 1, self.device) as rng:
                    transfer.train_head(task, rng)
            self._train(task, seed, validated=held is not None, **run)
        return self

    def _start(self, data: Labelled, promised: list[Label], seed: int) -> np.ndarray:
        """Set up an untrained network for the data, and return the data's pixels."""
        self._classes = Classes(promised or data.labels)
        size = as_size(self.image_size)
        if self._is_ready_made():
            self._design = None
            self._adopt(self._take_over, seed)
            self._format, pixels = transfer.learn_format(
                self._network, self._origin.pretrained, data.images, size, _LEAST_SIDE
            )
        else:
            # Options may change later, but the file must still describe the network that was trained.
            self._design = {name: plain(getattr(self, name)) for name in ("arch", "hidden", "layers", "dropout")}
            self._origin = transfer.Origin()
            self._format, pixels = PixelFormat.learn(data.images, size)
            self._adopt(self._build, seed)
        # A module that does not fit the data fails here, with the shapes, and not somewhere in the loss.
        next(Scorer(self._network, self._format, self._classes).log_probabilities([pixels[:2]]))
        return pixels

    def _take_over(self) -> nn.Module:
        """A network of the options `arch` and `weights` that scores this model's classes."""
        network = transfer.source_network(self.arch, self.weights)
        pretrained = self.weights is not None or transfer.is_pretrained(network)
        if pretrained or transfer.is_imagenet_network(network):
            transfer.replace_head(network, len(self._classes.labels))
        if not any(parameter.requires_grad for parameter in network.parameters()):
            raise ValueError("arch is a module without parameters to train")
        self._origin = transfer.Origin.of(network, pretrained)
        return network

    def _build(self) -> nn.Module:
        """A network with the layers of this model's."""
        classes = len(self._classes.labels)
        if self._design is not None:
            return architectures.build(shape=self._format.shape, classes=classes, **self._design)
        network = transfer.saved_network("arch", self.arch, self._origin.name)
        if self._origin.pretrained or transfer.is_imagenet_network(network):
            transfer.replace_head(network, classes)
        return network

    def _split(self, examples: Examples, valid: Any, seed: int) -> tuple[Examples, Examples | None]:
        if valid is None:
            return examples, None
        if isinstance(valid, Real):
            held = hold_out(valid, examples.targets, seed)
            return examples.take(~held), examples.take(held)
        if not is_path(valid) and not (isinstance(valid, tuple | list) and len(valid) == 2):
            raise TypeError(f"valid must be a fraction, a path or (images, labels), got {type(valid).__name__}")
        images, labels = (valid, None) if is_path(valid) else valid
        data = as_labelled(images, labels, "val")
        return examples, Examples(self._format.convert(data.images), self._classes.encode_truth(data.labels))

    def _recipe(self) -> architectures.Architecture:
        if self._design is not None:
            return architectures.ARCHITECTURES[self._design["arch"]]
        return architectures.FINE_TUNED if self._origin.pretrained else architectures.OWN_MODULE

    def _task(self, train: Examples, valid: Examples | None, epochs: int | None, further: bool) -> ImageTask:
        count = len(train.targets)
        design = self._recipe()
        divisor = _FURTHER_DIVISOR if further else 1
        usual_epochs = int(np.clip(round(design.images / count), *design.epochs))
        epochs = int(epochs or self.epochs or max(1, usual_epochs // divisor))
        # A small set gets small batches, and so enough steps.
        usual_size = min(design.largest_batch, 128 if count >= 8192 else 64 if count >= 2048 else 32)
        batch_size = int(min(count, self.batch_size or usual_size))
        if batch_size == 1 and any(isinstance(layer, nn.BatchNorm1d) for layer in self._network.modules()):
            raise ValueError("this network's batch norm needs at least two images, and a batch_size of at least 2")
        return ImageTask(
            scorer=Scorer(self._network, self._format, self._classes),
            train=train,
            valid=valid,
            augmentation=augment.Augmentation.choose(
                self.augment,
                self._format.shape[1:],
                epochs,
                design.convolutional or transfer.is_imagenet_network(self._network),
            ),
            epochs=epochs,
            batch_size=batch_size,
            lr=design.lr / divisor if self.lr is None else float(self.lr),
            weight_decay=float(self.weight_decay),
            smoothing=design.smoothing,
            from_scratch=not (further or self._origin.pretrained),
            pretrained=self._origin.pretrained,
        )

    def _scorer(self) -> Scorer:
        return Scorer(self.network, self._format, self._classes)

    def _unlabelled(self, images: Any) -> tuple[Images, bool]:
        """The images to predict, and whether they are one image given alone."""
        self._check_fitted()
        return self._format.unlabelled(images)

    def predict(self, images: Any) -> Any:
        """An array with the likeliest label of each image; a lone image or image file gives just its label.

        A folder gives its images in the order of their paths, and a data set those of its test split.
        """
        images, alone = self._unlabelled(images)
        best = np.concatenate([np.empty(0, np.int64), *(chunk.argmax(1) for chunk in self._scorer().of_images(images))])
        return self._classes.labels[best[0]] if alone else self._classes.array[best]

    def predict_proba(self, images: Any) -> np.ndarray:
        """Probabilities (N, classes), or (classes,) for a lone image."""
        images, alone = self._unlabelled(images)
        nothing = np.empty((0, len(self._classes.labels)), np.float32)
        probabilities = np.concatenate([nothing, *map(np.exp, self._scorer().of_images(images))])
        return probabilities[0] if alone else probabilities

    def prepare(self, images: Any) -> Tensor:
        """Images as `network` takes them: normalised floats (N, C, H, W) on its device."""
        device = self._scorer().device
        pixels = self._format.convert(self._unlabelled(images)[0])
        return Normalizer(self._format, device)(to_device(pixels, device))

    def evaluate(self, images: Any, labels: Any = None) -> dict[str, Any]:
        """`accuracy`, `loss`, macro `f1`, `f1_by_class` and `confusion`, on labelled images or a path's test split."""
        scorer = self._scorer()
        data = as_labelled(images, labels, "test", "val")
        truth = self._classes.encode_truth(data.labels)
        predicted, loss = compare(scorer.of_images(data.images), truth)
        return {**self._classes.report(truth, predicted), "loss": loss}

    def score(self, images: Any, labels: Any = None) -> float:
        """The accuracy."""
        return self.evaluate(images, labels)["accuracy"]

    def _saved_options(self) -> dict[str, Any]:
        return transfer.saved_options(super()._saved_options(), "arch", self._origin)

    def _state(self) -> dict[str, Any]:
        return {
            **super()._state(),
            "design": self._design,
            "origin": self._origin._asdict(),
            "classes": self._classes.labels,
            "format": asdict(self._format),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._design = state["design"]
        self._origin = transfer.Origin(**state.get("origin", {}))
        self._classes = Classes(state["classes"])
        self._format = PixelFormat(**state["format"])
        self._adopt(self._build)
        self._network.load_state_dict(state["network"])
        transfer.freeze(self._network, self._origin.frozen)
