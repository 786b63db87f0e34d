"""Scores of word alignments."""

from collections.abc import Sequence
from typing import Any


def alignment_scores(predicted: Sequence[Any], gold: Sequence[Any]) -> dict[str, float]:
    """Och and Ney's alignment error rate `aer`, with `precision`, `recall` and `f1`, over all links of a corpus.

    Each row is a list of links (i, j), a line in Pharaoh's form, or an `Alignment` of sure and possible links.
    Precision is against the possible links, and recall against the sure ones.
    """
    # pydl.text imports this package.
    from pydl.text.pharaoh import as_alignment

    if len(predicted) != len(gold):
        raise ValueError(f"there are {len(predicted)} predicted alignments, but {len(gold)} gold ones")
    made = wanted = among_sure = among_possible = 0
    for ours, truth in zip(map(as_alignment, predicted), map(as_alignment, gold), strict=True):
        links = set(ours.possible)
        made += len(links)
        wanted += len(truth.sure)
        among_sure += len(links.intersection(truth.sure))
        among_possible += len(links.intersection(truth.possible))
    if not wanted:
        raise ValueError("the gold alignments have no sure link to score against")
    precision, recall = among_possible / max(made, 1), among_sure / wanted
    return {
        "aer": 1 - (among_sure + among_possible) / (made + wanted),
        "precision": precision,
        "recall": recall,
        "f1": 2 * precision * recall / (precision + recall) if among_possible else 0.0,
    }
