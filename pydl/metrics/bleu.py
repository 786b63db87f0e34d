"""BLEU from 0 to 100, as sacreBLEU computes it."""

from collections.abc import Iterable, Sequence
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np

_LENGTH_BOUNDS = (10, 15, 20, 30, 40, 50)


def _rows(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a sequence with an item for each sentence, got {type(values).__name__}")
    return list(values)


def _paired(hypotheses: Any, references: Any, tokenize: str) -> tuple[list[str], list[list[str]]]:
    hypotheses, references = _rows("hypotheses", hypotheses), _rows("references", references)
    if len(hypotheses) != len(references):
        raise ValueError(
            f"there are {len(hypotheses)} hypotheses, but references for {len(references)}; give each hypothesis "
            "one string, or one list of its alternatives"
        )
    if not hypotheses:
        raise ValueError("BLEU needs at least one sentence")
    choices = [list(row) if isinstance(row, Iterable) and not isinstance(row, str) else [row] for row in references]
    for row, (hypothesis, alternatives) in enumerate(zip(hypotheses, choices, strict=True)):
        if not alternatives:
            raise ValueError(f"row {row} has no reference")
        for text in (hypothesis, *alternatives):
            if not isinstance(text, str):
                raise TypeError(f"BLEU compares strings, but row {row} holds {text!r:.80}; join tokens with spaces")
    # Alternatives of one word each could not score, so these are tokens that would be compared one at a time.
    lists = [row for row in choices if len(row) > 1 and tokenize not in ("char", "zh")]
    if lists and all(len(text.split()) == 1 for row in lists for text in row) and any(" " in h for h in hypotheses):
        raise TypeError(f"the references look like lists of tokens, such as {lists[0]!r:.60}; join tokens with spaces")
    return hypotheses, choices


def _score(hypotheses: list[str], references: list[list[str]], tokenize: str, lowercase: bool, short: bool) -> Any:
    from sacrebleu.metrics.bleu import BLEU

    if tokenize not in (choices := ("none", "13a", "intl", "char", "zh")):
        raise ValueError(f"tokenize must be one of {', '.join(map(repr, choices))}; got {tokenize!r}")
    metric = BLEU(lowercase=lowercase, force=True, tokenize=tokenize, effective_order=short)
    return metric.corpus_score(hypotheses, list(zip_longest(*references)))


def _capped(score: float) -> float:
    """Rounding takes a perfect score a hair above 100."""
    return min(float(score), 100.0)


def bleu_scores(hypotheses: Any, references: Any, *, tokenize: str = "none", lowercase: bool = False) -> dict[str, Any]:
    """`bleu` with its parts: the `precisions` of 1- to 4-grams, the `brevity_penalty` and the `length_ratio`."""
    score = _score(*_paired(hypotheses, references, tokenize), tokenize, lowercase, short=False)
    return {
        "bleu": _capped(score.score),
        "precisions": list(score.precisions),
        "brevity_penalty": float(score.bp),
        "length_ratio": float(score.ratio),
    }


def bleu(hypotheses: Any, references: Any, *, tokenize: str = "none", lowercase: bool = False) -> float:
    """The BLEU of a corpus. `references` has for each hypothesis a string, or a list of alternatives of any length.

    tokenize: "none" scores the tokens as given, between white space. For raw text name one of sacreBLEU's tokenizers:
        "13a", "intl", "char" or "zh".
    """
    return bleu_scores(hypotheses, references, tokenize=tokenize, lowercase=lowercase)["bleu"]


def sentence_bleu(hypothesis: str, references: Any, *, tokenize: str = "none", lowercase: bool = False) -> float:
    """The BLEU of one sentence against a string or a list of them. Orders that it is too short for do not count."""
    return _capped(_score(*_paired([hypothesis], [references], tokenize), tokenize, lowercase, short=True).score)


def bleu_by_length(
    hypotheses: Any,
    references: Any,
    lengths: Any,
    bounds: Sequence[int] = _LENGTH_BOUNDS,
    *,
    tokenize: str = "none",
    lowercase: bool = False,
) -> list[dict[str, Any]]:
    """`bleu` for each group of sentences that is not empty, with its `shortest` and `longest` and its `sentences`.

    lengths: a number for each sentence, usually that of its source's tokens.
    bounds: the greatest length of each group but the last.
    """
    hypotheses, references = _paired(hypotheses, references, tokenize)
    lengths = np.asarray(lengths)
    if lengths.shape != (len(hypotheses),):
        raise ValueError(f"there are {len(hypotheses)} hypotheses, but lengths has the shape {lengths.shape}")
    if any(first >= second for first, second in pairwise(bounds)):
        raise ValueError(f"bounds must rise, got {bounds!r}")
    groups, results = np.searchsorted(bounds, lengths), []
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        score = _score([hypotheses[i] for i in rows], [references[i] for i in rows], tokenize, lowercase, short=False)
        span = {"shortest": int(lengths[rows].min()), "longest": int(lengths[rows].max())}
        results.append({**span, "sentences": len(rows), "bleu": _capped(score.score)})
    return results
