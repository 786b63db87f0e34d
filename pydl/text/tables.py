"""CSV and TSV files as spreadsheets save them."""

import csv
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TextIO

from pydl._files import StrPath, format_suffix
from pydl.text.files import name_of, open_rewindable

_SEPARATORS = "\t;,|"
# The separator of a table with one column, whose cells may hold any of the others unquoted.
_NO_SEPARATOR = "\x1f"
_LINES_ABOVE_HEADER = 100
_LONGEST_CELL = 2**31 - 1


class MissingColumnError(ValueError):
    """A table lacks a column that was asked for."""


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def is_table(path: StrPath) -> bool:
    """Whether the file's name says that it is a table."""
    return format_suffix(path) in (".csv", ".tsv", ".tab")


def _plain_name(name: Any) -> str:
    return " ".join(str(name).split()).casefold()


def _matches(names: Sequence[Any], wanted: Any) -> list[Any]:
    return [name for name in names if name == wanted] or [
        name for name in names if _plain_name(name) == _plain_name(wanted)
    ]


def pick_column(names: Sequence[Any], wanted: Any, where: str = "the data") -> Any:
    """The one of `names` that is `wanted`, if need be in another letter case or spacing."""
    found = _matches(names, wanted)
    if len(found) > 1:
        raise ValueError(f"{where} has {len(found)} columns called {wanted!r}")
    if not found:
        shown = ", ".join(f"{name!r:.40}" for name in names[:20])
        raise MissingColumnError(f"{where} has no column called {wanted!r}; its columns are {shown}")
    return found[0]


def _reader(lines: Any, separator: str, **options: Any) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator in ",;|", **options)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _find_header(file: TextIO, wanted: Sequence[str], where: str) -> _Header:
    """The first row that names the wanted columns. That settles the separator, and passes over any title."""
    lines = list(islice(file, _LINES_ABOVE_HEADER))
    rows = []
    for separator in _SEPARATORS:
        reader = _reader(lines, separator)
        rows += [_Header(reader.line_num, separator, [cell.strip() for cell in row]) for row in reader if _filled(row)]
    if not rows:
        raise ValueError(f"{where} is empty")
    rows = [row for row in rows if not row.names[0].lower().startswith("sep=")] or rows
    rows.sort(key=lambda row: (row.line, -len(row.names)))
    fitting = [row for row in rows if all(_matches(row.names, name) for name in wanted)]
    if not fitting:
        # The best guess at the header, for the message that lists its names.
        early = [row for row in rows if row.line <= rows[0].line + 4]
        return max(early, key=lambda row: (sum(bool(_matches(row.names, name)) for name in wanted), _is_names(row)))
    first = fitting[0]
    if _filled(first.names) == 1:
        # A title can be a column's name, but then a wider header follows it.
        below = next((row.line for row in rows if row.line > first.line), None)
        first = next((row for row in fitting if row.line == below and _filled(row.names) > 1), first)
    return first._replace(separator=_NO_SEPARATOR) if len(first.names) == 1 else first


def _is_names(row: _Header) -> bool:
    return _filled(row.names) > 1


def _body(file: TextIO, header: _Header, quoting: Any) -> Any:
    file.seek(0)
    return _reader(islice(file, header.line, None), header.separator, quoting=quoting, strict=True)


def _quoting(file: TextIO, header: _Header) -> Any:
    """Spreadsheets quote the cells of a TSV file, while in those of most programs a quotation mark is just text."""
    if header.separator not in ("\t", _NO_SEPARATOR):
        return csv.QUOTE_MINIMAL
    try:
        broken_lines = [len(row) for row in _body(file, header, csv.QUOTE_MINIMAL) if "\n" in "".join(row)]
    except csv.Error:
        return csv.QUOTE_NONE
    # Two stray marks can pass for a cell of many lines, but then each of those lines is a whole row.
    width = len(header.names)
    stray = broken_lines and width > 1 and all(len(row) in (0, width) for row in _body(file, header, csv.QUOTE_NONE))
    return csv.QUOTE_NONE if stray else csv.QUOTE_MINIMAL


def _read_cells(
    file: TextIO, where: str, columns: Sequence[str], optional: Collection[str], gaps: bool
) -> Iterator[list[str]]:
    csv.field_size_limit(_LONGEST_CELL)
    header = _find_header(file, columns, where)
    positions = [header.names.index(pick_column(header.names, name, where)) for name in columns]
    required = [position for position, name in zip(positions, columns, strict=True) if name not in optional]
    width = len(header.names)
    reader = _body(file, header, _quoting(file, header))
    line, blank_lines = header.line + 1, 0
    try:
        for row in reader:
            blank = not row
            if len(row) != width:
                if _filled(row[width:]):
                    raise ValueError(
                        f"{where}, line {line}: {len(row)} cells under a header of {width}; "
                        f"put quotation marks around text that holds {header.separator!r}"
                    )
                row = (row + [""] * width)[:width]
            if gaps and _filled(header.names) == 1:
                # Blank lines at the end of the file are no rows.
                if not blank:
                    yield from ([""] for _ in range(blank_lines))
                    yield [row[positions[0]]]
                blank_lines = blank_lines + 1 if blank else 0
            elif "".join(row).strip() and row != header.names:
                for position in required:
                    if not row[position].strip():
                        raise ValueError(f"{where}, line {line}: the cell in {header.names[position]!r} is empty")
                yield [row[position] for position in positions]
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{where}, line {line}: a quoted cell is not closed, or has a quotation mark that is not doubled ({error})"
        ) from None


def read_columns(
    path: StrPath, columns: Sequence[str], *, optional: Collection[str] = (), encoding: str | None = None
) -> Iterator[list[str]]:
    """The cells of the named columns, as strings, for each row of a CSV or TSV file that is not empty.

    An empty cell is an error with its line, unless its column is in `optional`.
    """
    with open_rewindable(path, encoding) as file:
        yield from _read_cells(file, name_of(path), columns, optional, gaps=False)


def read_column(path: StrPath, column: str, encoding: str | None = None) -> list[str]:
    """The cells of one column, empty ones included. If it is the only one, an empty row is such a cell."""
    with open_rewindable(path, encoding) as file:
        return [cell for (cell,) in _read_cells(file, name_of(path), [column], [column], gaps=True)]
