"""Parallel text: sentences and their translations, line by line."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from pydl._files import StrPath
from pydl.text.corpus import as_rows, check_rows, is_frame, is_path
from pydl.text.files import name_of, open_text
from pydl.text.tables import MissingColumnError, is_table, read_column, read_columns

Sentence: TypeAlias = str | list[str]

_BARS = "|||"


class Parallel(NamedTuple):
    """As many targets as sources. A sentence is a string or a list of tokens, and may be empty."""

    source: list[Sentence]
    target: list[Sentence]


def _read_lines(path: StrPath, encoding: str | None) -> list[str]:
    # Corpora hold stray carriage returns and Unicode's line separators. Ending a line there would shift the pairs.
    with open_text(path, encoding, newline="\n") as file:
        lines = [line.removesuffix("\n").removesuffix("\r") for line in file]
    if len(lines) == 1 and "\r" in lines[0]:
        raise ValueError(f"{name_of(path)} ends its lines with carriage returns alone; save it with LF or CRLF")
    return lines


def read_sentences(data: Any, *, column: str | None = None, encoding: str | None = None) -> list[Sentence]:
    """The lines of a file, the `column` ("text") of a table or data frame, or the items of a sequence.

    Only a line feed ends a line, and empty lines are kept.
    """
    if is_path(data) and column is None and not is_table(data):
        return list(_read_lines(data, encoding))
    if is_path(data):
        return list(read_column(data, column or "text", encoding))
    rows = list(as_rows(data, column))
    check_rows(rows)
    return [row if isinstance(row, str) else list(row) for row in rows]


def check_counts(source: Any, sources: int, target: Any, targets: int, role: str = "target") -> None:
    """Raise unless the two sides, which are paths or data in memory, have equally many sentences."""

    def side(data: Any, name: str, count: int) -> str:
        return f"{name_of(data)} has {count} lines" if is_path(data) else f"the {name} has {count} sentences"

    if sources != targets:
        raise ValueError(f"{side(source, 'source', sources)}, but {side(target, role, targets)}; they must pair up")


def _split_lines(path: StrPath, encoding: str | None) -> list[list[str]]:
    lines = _read_lines(path, encoding)
    separator = _BARS if _BARS in next((line for line in lines if line.strip()), "") else "\t"
    pairs = [[side.strip() for side in line.split(separator)] if line.strip() else ["", ""] for line in lines]
    for number, pair in enumerate(pairs, 1):
        if len(pair) < 2 or any(pair[2:]):
            raise ValueError(
                f"{name_of(path)}, line {number} is not a source and a target with one {_BARS} or one tab between "
                f"them: {lines[number - 1]!r:.60}. If the targets are in another file, name that too"
            )
    return pairs


def _read_table(path: StrPath, names: list[str], encoding: str | None) -> list[list[str]]:
    try:
        return list(read_columns(path, names, optional=names, encoding=encoding))
    except MissingColumnError as error:
        raise ValueError(
            f"{error}. Name two of them with columns= or --columns, or if that row is a pair and no header, "
            f"put the names {names[0]} and {names[1]} above it"
        ) from None


def read_parallel(
    source: Any, target: Any = None, *, columns: Sequence[str] | None = None, encoding: str | None = None
) -> Parallel:
    """Read two files or sequences of equal length, or with no `target` one source that holds both sides.

    That is a file of lines `source ||| target` or `source<TAB>target`, a table with a header, or a data frame.
    columns: the two columns of a table; by default those called "source" and "target".
    """
    if columns is not None and (isinstance(columns, str) or len(columns) != 2):
        raise ValueError(f"columns must be the names of the source's and the target's column, got {columns!r}")
    if target is not None:
        first, second = columns or (None, None)
        sources = read_sentences(source, column=first, encoding=encoding)
        targets = read_sentences(target, column=second, encoding=encoding)
        check_counts(source, len(sources), target, len(targets))
        return Parallel(sources, targets)
    names = list(columns or Parallel._fields)
    if is_frame(source):
        return read_parallel(source, source, columns=names)
    if not is_path(source):
        raise ValueError("the targets are missing: pass two sequences, or one file or data frame that has both sides")
    if columns is None and not is_table(source):
        pairs = _split_lines(source, encoding)
    else:
        pairs = _read_table(source, names, encoding)
    return Parallel([pair[0] for pair in pairs], [pair[1] for pair in pairs])
