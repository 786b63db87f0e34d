"""Word alignments in Pharaoh's form: a line for each pair of sentences, with links such as `0-0 1-2`."""

import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from pydl._files import StrPath, atomic_write
from pydl.text.corpus import is_path
from pydl.text.files import name_of, open_text

Link: TypeAlias = tuple[int, int]

_LINK = re.compile(r"([0-9]{1,9})([-pP?])([0-9]{1,9})")


class Alignment(NamedTuple):
    """The sorted links (source position, target position) of one pair. `possible` includes `sure`."""

    sure: list[Link]
    possible: list[Link]


def _parse(line: str) -> Alignment:
    sure, possible = set(), set()
    for word in line.split():
        if not (found := _LINK.fullmatch(word)):
            raise ValueError(f"{word!r:.40} is not a link such as 3-4, or 3p4 or 3?4 for a possible one")
        possible.add(link := (int(found[1]), int(found[3])))
        if found[2] == "-":
            sure.add(link)
    return Alignment(sorted(sure), sorted(possible))


def _links(links: Any) -> set[Link]:
    try:
        return {(operator.index(i), operator.index(j)) for i, j in links}
    except (TypeError, ValueError):
        raise ValueError(f"{links!r:.60} is not a list of links (i, j)") from None


def as_alignment(row: Any) -> Alignment:
    """From a line in Pharaoh's form, a list of sure links, or an `Alignment`."""
    if isinstance(row, str):
        return _parse(row)
    if isinstance(row, Alignment):
        return Alignment(sorted(sure := _links(row.sure)), sorted(sure | _links(row.possible)))
    return Alignment(links := sorted(_links(row)), list(links))


def _outside(rows: list[Alignment], lengths: Iterable[Sequence[int]] | None, base: int) -> tuple[int, str] | None:
    """The first row with a link that no word has, and what is wrong."""
    sizes = [(float("inf"),) * 2] * len(rows) if lengths is None else lengths
    for number, (row, (sources, targets)) in enumerate(zip(rows, sizes, strict=True)):
        for i, j in row.possible:
            if min(i, j) < base:
                return number, f"the link {i}-{j} has a position below {base}"
            if i - base >= sources or j - base >= targets:
                return number, f"the link {i}-{j} is outside {sources} source and {targets} target words from {base}"
    return None


def read_alignments(
    data: Any, *, base: int | None = None, lengths: Sequence[Sequence[int]] | None = None, encoding: str | None = None
) -> list[Alignment]:
    """The alignments of a file, or of a sequence of what `as_alignment` takes, with positions from 0.

    base: the number of the first word in `data`, 0 or 1. The default is 0, unless the links of a file fit `lengths`
        only if it is 1.
    lengths: each pair's numbers of source and target words. A link outside them is an error.
    """
    if base not in (None, 0, 1):
        raise ValueError(f"base must be 0 or 1, got {base!r}")

    def where(row: int) -> str:
        return f"{name_of(data)}, line {row + 1}" if is_path(data) else f"row {row} of the alignments"

    def convert(given: Iterable[Any]) -> list[Alignment]:
        rows: list[Alignment] = []
        for row in given:
            try:
                rows.append(as_alignment(row))
            except ValueError as error:
                raise ValueError(f"{where(len(rows))}: {error}") from None
        return rows

    if is_path(data):
        with open_text(data, encoding) as file:
            rows = convert(file)
        while lengths is not None and len(rows) > len(lengths) and not rows[-1].possible:
            rows.pop()
    else:
        rows = convert(data)
    if lengths is not None and len(rows) != len(lengths):
        found = f"{name_of(data)} has {len(rows)} lines" if is_path(data) else f"there are {len(rows)} alignments"
        raise ValueError(f"{found}, but there are {len(lengths)} pairs of sentences")
    if wrong := _outside(rows, lengths, base or 0):
        if base is not None or not is_path(data) or _outside(rows, lengths, 1):
            raise ValueError(f"{where(wrong[0])}: {wrong[1]}")
        base = 1
    return [Alignment(*([(i - 1, j - 1) for i, j in links] for links in row)) for row in rows] if base else rows


def format_alignment(links: Iterable[Link] | Alignment) -> str:
    """One line, without its end. The links of an `Alignment` that are only possible are written like 3p4."""
    if not isinstance(links, Alignment):
        return " ".join([f"{i}-{j}" for i, j in links])
    sure, possible = map(set, as_alignment(links))
    return " ".join([f"{i}{'-' if (i, j) in sure else 'p'}{j}" for i, j in sorted(possible)])


def write_alignments(path: StrPath, alignments: Iterable[Iterable[Link] | Alignment]) -> None:
    """Write a line for each pair. If that fails, a file already at `path` stays whole."""
    with atomic_write(path) as file:
        file.writelines(f"{format_alignment(links)}\n".encode() for links in alignments)
