"""Scores for one label a row. Labels are strings or numbers, in any kind of sequence."""

from collections import Counter
from typing import Any

import numpy as np

from pydl.metrics.labels import Label, as_labels, distinct


def _pairs(truth: Any, predicted: Any) -> list[tuple[Label, Label]]:
    truth, predicted = as_labels(truth), as_labels(predicted)
    if len(truth) != len(predicted) or not truth:
        raise ValueError(f"cannot score {len(predicted)} predictions against {len(truth)} true labels")
    return list(zip(truth, predicted, strict=True))


def _classes(pairs: list[tuple[Label, Label]], classes: Any) -> list[Label]:
    return distinct(label for pair in pairs for label in pair) if classes is None else as_labels(classes)


def accuracy(truth: Any, predicted: Any) -> float:
    """The share of predictions that are right."""
    pairs = _pairs(truth, predicted)
    return sum(true == guess for true, guess in pairs) / len(pairs)


def confusion_matrix(truth: Any, predicted: Any, classes: Any = None) -> np.ndarray:
    """Counts (K, K) with a row for each true class and a column for each predicted one.

    `classes` gives their order, and leaves out the others. The default is every label that occurs, sorted.
    """
    pairs = _pairs(truth, predicted)
    position = {label: index for index, label in enumerate(_classes(pairs, classes))}
    matrix = np.zeros((len(position), len(position)), np.int64)
    for (true, guess), count in Counter(pairs).items():
        if true in position and guess in position:
            matrix[position[true], position[guess]] = count
    return matrix


def f1_by_class(truth: Any, predicted: Any, classes: Any = None) -> dict[Label, float]:
    """The harmonic mean of each class's precision and recall; 0 for a class that never occurs."""
    pairs = _pairs(truth, predicted)
    right = Counter(true for true, guess in pairs if true == guess)
    mentions = Counter(label for pair in pairs for label in pair)
    return {label: 2 * right[label] / max(1, mentions[label]) for label in _classes(pairs, classes)}


def f1(truth: Any, predicted: Any, classes: Any = None) -> float:
    """The unweighted mean of `f1_by_class`, known as macro F1."""
    return float(np.mean(list(f1_by_class(truth, predicted, classes).values())))
