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

    def __init__(self, labels: Iterable[Label], fewest: int = 2) -> None:
        self.labels = distinct(labels)
        if len(self.labels) < fewest:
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

    def _name_unknown(self, labels: Sequence[Label], positions: np.ndarray, rows: np.ndarray | None) -> str:
        first = int(positions.argmin())
        row = first if rows is None else rows[first]
        shown = ", ".join(map(repr, self.labels[:10])) + (", ..." if len(self.labels) > 10 else "")
        return f"the label {labels[first]!r} in row {row} is not among the model's classes ({shown})"

    def encode(self, labels: Sequence[Label], rows: np.ndarray | None = None) -> np.ndarray:
        """The position of each label. An unknown one is an error. If rows have several labels, `rows` gives each's."""
        positions = self.find(labels)
        if UNKNOWN in positions:
            raise ValueError(self._name_unknown(labels, positions, rows))
        return positions

    def encode_truth(self, labels: Sequence[Label], rows: np.ndarray | None = None) -> np.ndarray:
        """Positions to score against. An unknown label draws a warning, or an error if all are."""
        positions = self.find(labels)
        if unknown := np.count_nonzero(positions == UNKNOWN):
            first = self._name_unknown(labels, positions, rows)
            if unknown == len(positions):
                raise ValueError(f"{first}, nor is any other")
            warnings.warn(f"{first}; {unknown} such rows count as wrong", stacklevel=3)
        return positions

    def confusion(self, truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
        """The entry "confusion" of a report, unless there are too many classes."""
        if len(self.labels) > _LARGEST_CONFUSION_MATRIX:
            return {}
        return {"confusion": metrics.confusion_matrix(truth, predicted, range(len(self.labels))).tolist()}

    def report(self, truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
        """The scores of predicted positions against true ones, as plain values."""
        by_class = metrics.f1_by_class(truth, predicted, range(len(self.labels)))
        return {
            "accuracy": metrics.accuracy(truth, predicted),
            "f1": metrics.f1(truth, predicted),
            "f1_by_class": dict(zip(self.labels, by_class.values(), strict=True)),
            **self.confusion(truth, predicted),
        }


def classifier_tags() -> Any:
    """The answer to `__sklearn_tags__`. Only scikit-learn asks, so it is already imported."""
    from sklearn.utils import ClassifierTags, Tags, TargetTags

    return Tags(estimator_type="classifier", target_tags=TargetTags(required=True), classifier_tags=ClassifierTags())
