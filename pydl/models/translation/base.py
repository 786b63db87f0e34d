"""What the models that write sentences share: reading their data, and scoring them against references."""

from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from pydl import metrics
from pydl.models.seeding import hold_out
from pydl.text import Parallel, Tokenizer, read_parallel, read_sentences
from pydl.text.corpus import is_frame, is_path
from pydl.text.parallel import Sentence, check_counts

Result = TypeVar("Result")

_SAMPLE = 1000  # rows, which are enough to tell the form of all


def split(sentences: Iterable[Sentence], tokenizer: Tokenizer) -> list[list[str]]:
    """The tokens of each sentence. Lists of tokens are only put in lower case, if the tokenizer does that."""
    return [
        tokenizer(sentence)
        if isinstance(sentence, str)
        else [t.lower() if tokenizer.lowercase else t for t in sentence]
        for sentence in sentences
    ]


def for_each(sentences: Any, tokenizer: Tokenizer, work: Callable[[list[list[str]]], Sequence[Result]]) -> Any:
    """`work` on the tokens of a sequence or of the lines of a `Path`. A lone string gives a lone result."""
    lone = isinstance(sentences, str)
    results = work(split(read_sentences([sentences] if lone else sentences), tokenizer))
    return results[0] if lone else results


def are_alternatives(rows: Iterable[Any], tokenizer: Tokenizer) -> bool:
    """Whether the lists among `rows` hold sentences and not tokens. A few tokens may split further, as "U.S." does."""
    items = [item for row in rows if isinstance(row, list) for item in row]
    sentences = sum(not isinstance(item, str) or len(tokenizer(item)) > 1 for item in items)
    return 3 * sentences >= len(items) > 0


def _with_one_target(pairs: Parallel) -> Parallel:
    """`pairs`, unless they have several references as `evaluate` takes them, which would be read as tokens."""
    if are_alternatives(pairs.target[:_SAMPLE], Tokenizer()):
        example = next(row for row in pairs.target if isinstance(row, list))
        raise ValueError(
            f"training and validation take one target for each source, but {example!r:.80} looks like several; "
            "repeat the source for each"
        )
    return pairs


def read_training(
    source: Any, target: Any, valid: Any, seed: int, columns: Sequence[str] | None = None, encoding: str | None = None
) -> tuple[Parallel, Parallel | None]:
    """The training and the validation pairs. `valid` is (source, target), one source of both, a fraction or None."""
    pairs = _with_one_target(read_parallel(source, target, columns=columns, encoding=encoding))
    if valid is None:
        return pairs, None
    if isinstance(valid, Real):
        held = hold_out(valid, np.zeros(len(pairs.source), np.int8), seed)
        train, rest = (Parallel(*([side[i] for i in np.flatnonzero(mask)] for side in pairs)) for mask in (~held, held))
        return train, rest
    sides = (valid,) if is_path(valid) or is_frame(valid) else valid
    if sides is valid and not (isinstance(valid, tuple | list) and len(valid) == 2):
        raise ValueError(f"valid must be (source, target), a file of pairs or a fraction, got {valid!r:.80}")
    named = is_path(sides[0]) or is_frame(sides[0])
    validation = read_parallel(*sides, columns=columns if named else None, encoding=encoding)
    if not validation.source:
        raise ValueError("valid has no sentences")
    return pairs, _with_one_target(validation)


def read_references(references: Any, tokenizer: Tokenizer, encoding: str | None = None) -> list[list[str]]:
    """For each row its alternatives, as tokens joined by spaces.

    references: a path, a list of `Path`s, or a sequence with a sentence or a list of alternatives in each row. Lists of
        strings are told from lists of tokens by `are_alternatives`.
    """
    rows: list[Any]
    if isinstance(references, tuple | list) and references and all(map(_names_a_file, references)):
        files = [read_sentences(path, encoding=encoding) for path in references]
        for path, lines in zip(references, files, strict=True):
            check_counts(references[0], len(files[0]), path, len(lines))
        rows = list(zip(*files, strict=True))
    else:
        rows = read_sentences(references, encoding=encoding)
        several = are_alternatives(rows, tokenizer)
        rows = [row if several and not isinstance(row, str) else [row] for row in rows]
    return [[" ".join(tokens) for tokens in split(row, tokenizer)] for row in rows]


def _names_a_file(item: Any) -> bool:
    return is_path(item) and not isinstance(item, str)


def score(
    outputs: Iterable[Sentence], references: list[list[str]], tokenizer: Tokenizer, lengths: Any = None
) -> dict[str, Any]:
    """`metrics.bleu_scores` against the result of `read_references`; with `lengths`, also `by_length`."""
    hypotheses = [" ".join(tokens) for tokens in split(outputs, tokenizer)]
    scores = {**metrics.bleu_scores(hypotheses, references), "sentences": len(hypotheses)}
    return (
        scores if lengths is None else {**scores, "by_length": metrics.bleu_by_length(hypotheses, references, lengths)}
    )


def evaluate_translations(
    translate: Callable[[list[list[str]]], Iterable[Sentence]],
    tokenizer: Tokenizer,
    source: Any,
    references: Any,
    columns: Sequence[str] | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """The body of a translator's `evaluate`. With no `references`, `source` holds both sides."""
    if references is None or columns is not None:
        source, references = read_parallel(source, references, columns=columns, encoding=encoding)
    sentences = split(read_sentences(source, encoding=encoding), tokenizer)
    alternatives = read_references(references, tokenizer, encoding)
    check_counts(source, len(sentences), references, len(alternatives), "reference")
    return score(translate(sentences), alternatives, tokenizer, list(map(len, sentences)))
