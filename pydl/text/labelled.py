"""Files of texts with their labels: `__label__` lines, and tables."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO

from pydl._files import StrPath
from pydl.text.files import is_pipe, name_of, open_text
from pydl.text.tables import is_table, read_columns

PREFIX = "__label__"
_LEADING_LABELS = re.compile(rf"\s*((?:{PREFIX}\S*\s*)*)(.*)", re.DOTALL)


class Labelled(NamedTuple):
    """Texts, and a list of labels for each."""

    texts: list[str]
    labels: list[list[str]]


def split_line(line: str) -> tuple[str, list[str]]:
    """A line's text, and its labels without their prefix. They may stand anywhere in it."""
    head, _, text = line.partition(" ")
    if head.startswith(PREFIX) and head.isprintable() and PREFIX not in text:  # the usual line, which needs no pattern
        return text.strip(), [head[len(PREFIX) :]]
    head, text = _LEADING_LABELS.match(line).groups()  # type: ignore[union-attr]
    labels = head.split()
    if PREFIX in text:
        words = text.split()
        labels += [word for word in words if word.startswith(PREFIX)]
        text = " ".join(word for word in words if not word.startswith(PREFIX))
    return text.rstrip(), [label[len(PREFIX) :] for label in dict.fromkeys(labels)]


def _read_lines(file: TextIO, where: str) -> Iterator[tuple[str, list[str]]]:
    for number, line in enumerate(file, 1):
        text, labels = split_line(line)
        if text and not labels:
            raise ValueError(
                f"{where}, line {number} has no word that starts with {PREFIX}: {text!r:.60}. "
                "If the file is a table, name its text and label columns"
            )
        if "" in labels:
            raise ValueError(f"{where}, line {number}: the label must follow {PREFIX} without a space")
        if labels:
            yield text, labels


def split_cell(cell: str, separator: str) -> list[str]:
    """The labels in one cell. Each character of `separator` divides them."""
    return list(dict.fromkeys(filter(None, map(str.strip, re.split(f"[{re.escape(separator)}]", cell)))))


def flagged(columns: Sequence[str], cells: Iterable[object], where: str) -> list[str]:
    """The names of those label columns whose cells are set."""
    labels = []
    for column, cell in zip(columns, cells, strict=True):
        flag = str(cell).strip().lower().removesuffix(".0")
        if flag not in ("0", "1", "false", "true"):
            raise ValueError(f"{where}: with several label columns each cell is 0 or 1, but {column!r} holds {cell!r}")
        if flag in ("1", "true"):
            labels.append(column)
    return labels


def holds_table(path: StrPath, encoding: str | None) -> bool:
    """Whether a file for which no column was named is a table. `__label__` lines are often saved as .csv."""
    if not is_table(path) or is_pipe(path):
        return is_table(path)
    with open_text(path, encoding) as file:
        return not next((line for line in file if line.strip()), "").lstrip().startswith(PREFIX)


def read_labelled(
    path: StrPath,
    *,
    text: str | None = None,
    label: str | Sequence[str] | None = None,
    separator: str | None = None,
    encoding: str | None = None,
) -> Labelled:
    """Read lines such as `__label__spam buy now`, or a table.

    text, label: the table's columns; by default those called "text" and "label". `label` can also be a list of
        columns of 0 and 1, whose names are the labels.
    separator: characters that divide the labels in a cell, which may then be empty. Without it a cell is one label.
    """
    where = name_of(path)
    if text is None and label is None and not holds_table(path, encoding):
        if separator is not None:
            raise ValueError(f"separator applies to a table, but no column of {where} is named")
        with open_text(path, encoding) as file:
            pairs = list(_read_lines(file, where))
    elif label is None or isinstance(label, str):
        columns = [text or "text", label or "label"]
        rows = read_columns(path, columns, optional=columns[1:] if separator else (), encoding=encoding)
        pairs = [(body, split_cell(cell, separator) if separator else [cell.strip()]) for body, cell in rows]
    else:
        rows = read_columns(path, [text or "text", *label], encoding=encoding)
        pairs = [(body, flagged(label, cells, where)) for body, *cells in rows]
    if not pairs:
        raise ValueError(f"{where} has no examples")
    texts, labels = zip(*pairs, strict=True)
    return Labelled(list(texts), list(labels))
