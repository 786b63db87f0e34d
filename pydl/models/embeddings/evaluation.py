"""The standard tests of word vectors: analogy questions, and pairs of words that people have scored."""

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

import pydl
from pydl._files import StrPath
from pydl.models.checks import check_integer
from pydl.models.embeddings.geometry import unit
from pydl.text.corpus import as_rows, is_path
from pydl.text.files import name_of, open_text
from pydl.text.tables import read_columns

_SCORES_AT_ONCE = 1 << 22
_FEWEST_QUESTIONS_AT_ONCE = 128  # fewer would not repay the product's pass over the table
_GUESSES = 5  # gensim looks among so many for a word that is not the question's own in another case


def _lines(path: StrPath, encoding: str | None, comment: str) -> Iterator[tuple[str, str]]:
    """Each line that is neither blank nor a comment, after its place for messages."""
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if line.strip(",;\t \n") and not line.startswith(comment):
                yield f"{name_of(path)}, line {number}", line.strip()


def _items(rows: Iterable[Any]) -> Iterator[tuple[str, list[Any]]]:
    for number, row in enumerate(rows.to_numpy() if hasattr(rows, "to_numpy") else rows):
        yield f"row {number}", row.split() if isinstance(row, str) else list(row)


def read_analogies(source: Any, encoding: str | None) -> dict[str, list[list[str]]]:
    """The questions of each section. In a file, a line that starts with a colon names those after it."""
    rows = _items(source)
    if is_path(source):
        rows = ((place, line.split()) for place, line in _lines(source, encoding, "# "))  # "#word" may be a hashtag
    sections: dict[str, list[list[str]]] = {}
    name = "all"
    for place, words in rows:
        if not all(isinstance(word, str) for word in words):
            raise ValueError(f"{place}: an analogy is four words, not {words!r}")
        if words and (words[0] == ":" or (words[0].startswith(":") and len(words) == 1)):
            name = " ".join(words)[1:].strip()
        elif len(words) == 4:
            sections.setdefault(name, []).append(words)
        else:
            raise ValueError(f"{place}: an analogy is four words between spaces, not {' '.join(words)[:80]!r}")
    return sections


def _cells(line: str) -> list[str] | None:
    """A row's cells, between the first of these that gives three: tabs, semicolons, commas or bars."""
    for separator in "\t;,|":
        cells = [cell.strip() for cell in next(csv.reader([line.rstrip(separator)], delimiter=separator))]
        if len(cells) >= 3:
            return cells
    return None


def _number(cell: Any) -> float | None:
    try:
        return float(cell.replace(",", ".") if isinstance(cell, str) else cell)
    except (ValueError, TypeError):
        return None


def _below_header(path: StrPath, encoding: str | None) -> Iterator[tuple[str, list[str]]]:
    """The rows from the first that has a score, or from below the first that has cells."""
    begun = False
    for place, line in _lines(path, encoding, "#"):
        cells = _cells(line)
        row = cells or line.split()
        scored = len(row) == 3 and _number(row[2]) is not None
        if begun or scored:
            yield place, row
        begun = begun or scored or cells is not None


def _pair_rows(source: Any, columns: Sequence[str] | None, encoding: str | None) -> Iterator[tuple[str, list[Any]]]:
    if columns is None:
        return _below_header(source, encoding) if is_path(source) else _items(source)
    if isinstance(columns, str) or len(columns) != 3:
        raise ValueError(f"columns must name the two words' columns and the score's, got {columns!r}")
    if is_path(source):
        rows = read_columns(source, columns, encoding=encoding)
        return ((name_of(source), [cell.strip() for cell in cells]) for cells in rows)
    return _items(zip(*(as_rows(source, name) for name in columns), strict=True))


def read_pairs(source: Any, columns: Sequence[str] | None, encoding: str | None) -> list[tuple[str, str, float]]:
    """Rows of two words and a score. A file may have a title and a header above them."""
    pairs: list[tuple[str, str, float]] = []
    for place, cells in _pair_rows(source, columns, encoding):
        score = _number(cells[2]) if len(cells) == 3 else None
        if score is None or not math.isfinite(score) or not all(isinstance(word, str) and word for word in cells[:2]):
            hint = "; name three of the columns to use" if len(cells) > 3 else ""
            raise ValueError(f"{place}: expected two words and a score, got {cells!r:.100}{hint}")
        pairs.append((cells[0], cells[1], score))
    if not pairs:
        raise ValueError(f"{name_of(source) if is_path(source) else 'pairs'} has no row of two words and a score")
    return pairs


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[groups]


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float((unit(a - a.mean()) * unit(b - b.mean())).sum())


def _tally(correct: int, asked: int, listed: int) -> dict[str, Any]:
    accuracy = correct / asked if asked else None
    return {"accuracy": accuracy, "correct": correct, "questions": asked, "skipped": listed - asked}


class Judge:
    """Scores the first `restrict_vocab` words. Where case does not count, a word's first spelling stands for it."""

    def __init__(
        self, words: list[str], vectors: np.ndarray, restrict_vocab: int | None, case_insensitive: bool
    ) -> None:
        check_integer("restrict_vocab", restrict_vocab)
        self._fold = str.upper if case_insensitive else str
        self._vectors = vectors[:restrict_vocab]
        self._rows: dict[str, int] = {}
        spellings = enumerate(map(self._fold, words[:restrict_vocab]))
        self._first_spelling = np.array([self._rows.setdefault(word, row) for row, word in spellings], np.int64)

    def _find(self, groups: Sequence[Sequence[str]], size: int) -> np.ndarray:
        """The rows (N, size) of groups of words, with -1 for an unknown word."""
        rows = [self._rows.get(self._fold(word), -1) for group in groups for word in group[:size]]
        return np.array(rows, np.int64).reshape(-1, size)

    def _unknown(self, what: str, known: int, listed: int) -> ValueError:
        return ValueError(
            f"too few {what} to evaluate on: {known} of {listed} have all their words among the "
            f"{len(self._vectors)} of the vocabulary"
        )

    def _answer(self, given: np.ndarray) -> np.ndarray:
        """The answers (N,) to questions (N, 3), as rows, with -1 where there is none."""
        table = pydl.from_numpy(unit(self._vectors))
        step = max(_SCORES_AT_ONCE // len(table), _FEWEST_QUESTIONS_AT_ONCE)
        best = []
        for start in range(0, len(given), step):
            a, b, c = table[pydl.tensor(given[start : start + step].T)]
            best.append(((b - a + c) @ table.T).topk(min(_GUESSES + 3, len(table))).indices.numpy())
        rows = np.concatenate(best)
        guessed = (rows[:, :, None] != given[:, None]).all(axis=2)
        guessed &= guessed.cumsum(axis=1) <= _GUESSES
        words = self._first_spelling[rows]
        new = guessed & (words[:, :, None] != given[:, None]).all(axis=2)
        return np.where(new.any(axis=1), words[np.arange(len(words)), new.argmax(axis=1)], -1)

    def analogies(self, sections: dict[str, list[list[str]]]) -> dict[str, Any]:
        """The tally of all questions, and of each section. A section with no known question has no accuracy."""
        rows = self._find([question for questions in sections.values() for question in questions], 4)
        known = rows.min(axis=1) >= 0
        if not known.any():
            raise self._unknown("analogies", 0, len(rows))
        correct = np.zeros(len(rows), bool)
        correct[known] = self._answer(rows[known, :3]) == rows[known, 3]
        tallies, end = {}, 0
        for name, questions in sections.items():
            part = slice(end, end := end + len(questions))
            tallies[name] = _tally(int(correct[part].sum()), int(known[part].sum()), len(questions))
        return _tally(int(correct.sum()), int(known.sum()), len(rows)) | {"sections": tallies}

    def similarity(self, pairs: list[tuple[str, str, float]]) -> dict[str, Any]:
        """The correlations of the pairs' scores with their cosines."""
        rows = self._find([pair[:2] for pair in pairs], 2)
        known = rows.min(axis=1) >= 0
        if (count := int(known.sum())) < 2:
            raise self._unknown("pairs", count, len(pairs))
        scores = np.array([score for _, _, score in pairs])[known]
        cosines = unit(self._vectors[rows[known]].astype(np.float64)).prod(axis=1).sum(axis=1)
        if np.ptp(scores) == 0 or np.ptp(cosines) == 0:
            raise ValueError("the pairs all have the same score or the same cosine, so there is no correlation")
        return {
            "spearman": _correlation(_ranks(scores), _ranks(cosines)),
            "pearson": _correlation(scores, cosines),
            "pairs": count,
            "skipped": len(pairs) - count,
        }
