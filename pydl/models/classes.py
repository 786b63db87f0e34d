"""The labels of a classifier, and its scores."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pydl import metrics
from pydl.metrics.labels import Label, distinct

UNKNOWN = -1
_LARGEST_CONFUSION_MATRIX = 1000


class Classes:
    """The sorted labels of a classifier, to and from their positions."""

    def __init__(self, labels: Iterable[Label]) -> None:
        self.labels = distinct(labels)
        if len(self.labels) < 2:
            raise ValueError(f"a classifier needs at least two classes, but the labels are {self.labels}")
        # A folder named 7 is class 7 of a model trained on integers, and the reverse.
        self._position: dict[Label, int] = {str(label): index for index, label in enumerate(self.labels)}
        self._position |= {label: index for index, label in enumerate(self.labels)}
        mixed = len({type(label) for label in self.labels}) > 1
        self.array = np.array(self.labels, dtype=object if mixed else None)

    def find(self, labels: Sequence[Label]) -> np.ndarray:
        """The position of each label, or `UNKNOWN`."""
        known = {label: self._position.get(label, self._position.get(str(label), UNKNOWN)) for label in set(labels)}
        return np.array([known[label] for label in labels], np.int64)

    def _name_unknown(self, labels: Sequence[Label], positions: np.ndarray) -> str:
        row = int(positions.argmin())
        shown = ", ".join(map(repr, self.labels[:10])) + (", ..." if len(self.labels) > 10 else "")
        return f"the label {labels[row]!r} in row {row} is not among the model's classes ({shown})"

    def encode(self, labels: Sequence[Label]) -> np.ndarray:
        """The position of each label. An unknown one is an error."""
        positions = self.find(labels)
        if UNKNOWN in positions:
            raise ValueError(self._name_unknown(labels, positions))
        return positions

    def encode_truth(self, labels: Sequence[Label]) -> np.ndarray:
        """Positions to score against. An unknown label draws a warning, or an error if all are."""
        positions = self.find(labels)
        if (positions == UNKNOWN).all():
            raise ValueError(f"{self._name_unknown(labels, positions)}, nor is any other")
        if unknown := np.count_nonzero(positions == UNKNOWN):
            warnings.warn(f"{self._name_unknown(labels, positions)}; {unknown} such rows count as wrong", stacklevel=3)
        return positions

    def report(self, truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
        """The scores of predicted positions against true ones, as plain values."""
        positions = range(len(self.labels))
        scores = {
            "accuracy": metrics.accuracy(truth, predicted),
            "f1": metrics.f1(truth, predicted),
            "f1_by_class": dict(
                zip(self.labels, metrics.f1_by_class(truth, predicted, positions).values(), strict=True)
            ),
        }
        if len(positions) <= _LARGEST_CONFUSION_MATRIX:
            scores["confusion"] = metrics.confusion_matrix(truth, predicted, positions).tolist()
        return scores


def classifier_tags() -> Any:
    """The answer to `__sklearn_tags__`. Only scikit-learn asks, so it is already imported."""
    from sklearn.utils import ClassifierTags, Tags, TargetTags

    return Tags(estimator_type="classifier", target_tags=TargetTags(required=True), classifier_tags=ClassifierTags())
