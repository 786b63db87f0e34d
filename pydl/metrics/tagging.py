"""Scores for one tag a token. Both arguments hold a list of tags for each sentence."""

from collections import Counter
from collections.abc import Iterable, Sized
from itertools import chain
from typing import Any

from pydl.metrics.labels import Label, as_labels, is_missing
from pydl.metrics.schemes import Span, convert_tags, entity_spans

_STRICT_SCHEMES = ("IOB1", "IOB2", "BIOES", "BILOU")


def as_tag_lists(rows: Any) -> list[list[Label]]:
    """Plain tags for each row, which is a sequence of them or a string to split at white space."""
    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        raise TypeError(f"tags must be a sequence with a list of tags for each sentence, got {type(rows).__name__}")
    lists: list[list[Any]] = []
    for row, tags in enumerate(rows):
        if isinstance(tags, str):
            lists.append(tags.split())
        elif isinstance(tags, list) and set(map(type, tags)) == {str} and all(tags):
            lists.append(tags)
        elif is_missing(tags):
            raise ValueError(f"the tags in row {row} are missing")
        else:
            try:
                lists.append(as_labels(tags))
            except (TypeError, ValueError) as error:
                raise type(error)(f"row {row} must hold a string or a number for each token: {tags!r:.80}") from None
    return lists


def _aligned(truth: Any, predicted: Any) -> tuple[list[list[Any]], list[list[Any]]]:
    truth, predicted = as_tag_lists(truth), as_tag_lists(predicted)
    if len(truth) != len(predicted):
        raise ValueError(f"cannot score {len(predicted)} predicted sentences against {len(truth)} true ones")
    for row, (true, guess) in enumerate(zip(truth, predicted, strict=True)):
        if len(true) != len(guess):
            raise ValueError(f"row {row} has {len(true)} true tags and {len(guess)} predicted ones")
    if not any(truth):
        raise ValueError("there are no tags to score")
    return truth, predicted


def token_accuracy(truth: Any, predicted: Any) -> float:
    """The share of tokens whose tag is right."""
    truth, predicted = _aligned(truth, predicted)
    pairs = zip(chain.from_iterable(truth), chain.from_iterable(predicted), strict=True)
    return sum(true == guess for true, guess in pairs) / sum(map(len, truth))


def _entities(sentences: list[list[str]], strict: str | None) -> set[tuple[int, Span]]:
    found = set()
    for row, tags in enumerate(sentences):
        try:
            spans = entity_spans(tags)
        except ValueError as error:
            raise ValueError(f"in row {row}, {error}; score plain tags with token_accuracy") from None
        proper = tags if strict is None else convert_tags(tags, strict)
        found |= {(row, span) for span in spans if tags[span.start : span.end] == proper[span.start : span.end]}
    return found


def _is_flat(rows: Any) -> bool:
    """Whether these are the tags of one sentence, each of which would pass for a sentence."""
    several = isinstance(rows, Sized) and isinstance(rows, Iterable) and not isinstance(rows, str) and len(rows) > 1
    return several and all(isinstance(row, str) and len(row.split()) == 1 for row in rows)


def _rates(right: int, true: int, guessed: int) -> dict[str, Any]:
    return {
        "precision": right / max(1, guessed),
        "recall": right / max(1, true),
        "f1": 2 * right / max(1, true + guessed),
        "entities": true,
    }


def entity_scores(truth: Any, predicted: Any, strict: str | None = None) -> dict[str, Any]:
    """`precision`, `recall`, `f1` and the number of true `entities`; the same `by_type`; and the `mode`.

    An entity is right if its type and both its ends are. By default tags are read as conlleval reads them, in any
    scheme. With `strict`, which is "IOB1", "IOB2", "BIOES" or "BILOU", only entities well formed in it count.
    """
    if strict not in (None, *_STRICT_SCHEMES):
        raise ValueError(f"strict must be None or one of {', '.join(map(repr, _STRICT_SCHEMES))}; got {strict!r}")
    if _is_flat(truth):
        raise TypeError("entities need a list of tags for each sentence; put one sentence's tags in another list")
    true, guessed = (_entities(sentences, strict) for sentences in _aligned(truth, predicted))
    counts = [Counter(span.type for _, span in each) for each in (true & guessed, true, guessed)]
    return {
        **_rates(*(count.total() for count in counts)),
        "by_type": {kind: _rates(*(count[kind] for count in counts)) for kind in sorted(counts[1] | counts[2])},
        "mode": "conlleval" if strict is None else f"strict {strict}",
    }


def entity_f1(truth: Any, predicted: Any, strict: str | None = None) -> float:
    """The `f1` of `entity_scores`."""
    return entity_scores(truth, predicted, strict)["f1"]
