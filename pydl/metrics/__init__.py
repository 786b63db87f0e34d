"""Scores of predictions against the truth."""

from pydl.metrics.classification import accuracy, confusion_matrix, f1, f1_by_class
from pydl.metrics.perplexity import perplexity

__all__ = ["accuracy", "confusion_matrix", "f1", "f1_by_class", "perplexity"]
