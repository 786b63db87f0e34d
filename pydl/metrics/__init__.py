"""Scores of predictions against the truth."""

from pydl.metrics.classification import accuracy, confusion_matrix, f1, f1_by_class

__all__ = ["accuracy", "confusion_matrix", "f1", "f1_by_class"]
