"""Handwritten digits, and the training loop that the examples about them share."""

from typing import NamedTuple

from _lesson import Lesson

import pydl
from pydl import Tensor, nn
from pydl.nn import functional as F
from pydl.utils.data import DataLoader, TensorDataset

HELP = "a folder with the IDX files of MNIST or Fashion-MNIST (default: scikit-learn's 8x8 digits)"


class Digits(NamedTuple):
    images: Tensor  # (N, 1, H, W), from 0 to 1
    labels: Tensor  # (N,)

    @property
    def rows(self) -> Tensor:
        """The images as (N, H * W)."""
        return self.images.flatten(1)

    def first(self, count: int) -> "Digits":
        return Digits(self.images[:count], self.labels[:count])


def load(lesson: Lesson) -> tuple[Digits, Digits]:
    """The training set and the test set."""
    if lesson.data:
        parts = (pydl.vision.datasets.MNIST(lesson.data, train=train) for train in (True, False))
        train, test = (Digits(part.data[:, None] / 255, part.targets) for part in parts)
        return (train.first(1500), test.first(500)) if lesson.quick else (train, test)

    from sklearn.datasets import load_digits

    digits = load_digits()
    images, labels = pydl.tensor(digits.images[:, None] / 16).float(), pydl.tensor(digits.target)
    held = pydl.arange(len(labels)) % 3 == 0
    return Digits(images[~held], labels[~held]), Digits(images[held], labels[held])


def epoch(network: nn.Module, optimizer: pydl.optim.Optimizer, data: Digits) -> None:
    """Train on every image once, in shuffled batches."""
    network.train()
    for images, labels in DataLoader(TensorDataset(*data), batch_size=50, shuffle=True):
        optimizer.zero_grad()
        F.cross_entropy(network(images), labels).backward()
        optimizer.step()


@pydl.no_grad()
def logits(network: nn.Module, data: Digits) -> Tensor:
    """The scores (N, 10) of the classes, with dropout off."""
    network.eval()
    return pydl.cat([network(batch) for batch in data.images.split(500)])


def accuracy(scores: Tensor, data: Digits) -> float:
    return float((scores.argmax(1) == data.labels).float().mean())
