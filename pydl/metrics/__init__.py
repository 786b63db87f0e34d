"""Scores of predictions against the truth."""

from pydl.metrics.alignment import alignment_scores
from pydl.metrics.bleu import bleu, bleu_by_length, bleu_scores, sentence_bleu
from pydl.metrics.classification import accuracy, confusion_matrix, f1, f1_by_class
from pydl.metrics.perplexity import perplexity
from pydl.metrics.schemes import convert_tags, entity_spans
from pydl.metrics.tagging import entity_f1, entity_scores, token_accuracy

__all__ = [
    "accuracy",
    "alignment_scores",
    "bleu",
    "bleu_by_length",
    "bleu_scores",
    "confusion_matrix",
    "convert_tags",
    "entity_f1",
    "entity_scores",
    "entity_spans",
    "f1",
    "f1_by_class",
    "perplexity",
    "sentence_bleu",
    "token_accuracy",
]
