"""Tagging a whole file, whichever form it has."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from pydl._files import StrPath, format_suffix
from pydl.models.tagging.tagger import Entity, Tagger
from pydl.text import open_text
from pydl.text.conll import Column, ColumnFile
from pydl.text.files import name_of

_CONLL_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")
_LINE_END = re.compile(r"\r\n?|\n")
_SAMPLE = 200
_TAG_POSITIONS = tuple("3456789")


def _holds_columns(lines: list[str], tags: set[str]) -> bool:
    """Whether most lines at the start are a lone token, or have a known tag after their first word, or many tabs."""
    rows = [line for line in lines[:_SAMPLE] if line.strip() and not line.startswith("#")]
    lone = sum(len(row.split()) == 1 for row in rows)
    labelled = sum(not tags.isdisjoint(row.split()[1:]) or "\t" in row.strip() for row in rows)
    widths = [len(row.split("\t" if "\t" in row else None)) for row in rows]
    regular = 10 * max(map(widths.count, widths), default=0) > 9 * len(rows)
    return len(rows) > 1 and regular and (2 * max(lone, labelled) > len(rows) or len(rows) >= _SAMPLE // 10)


def _columns(sentences: Sequence[Sequence[Sequence[Any]]]) -> Iterator[str]:
    for sentence in sentences:
        yield from ("\t".join(map(str, cells)) for cells in sentence)
        yield ""


class Document:
    """A file for a tagger. `format` is "conll", "text", "lines", or None to choose between the first two."""

    def __init__(
        self, tagger: Tagger, path: StrPath, *, format: str | None, text: Column | None, encoding: str | None
    ) -> None:
        # Offsets count the characters of the file, so its line ends stay as they are.
        with open_text(path, encoding, newline="") as file:
            self._content = file.read()
        self._lines = _LINE_END.split(self._content)
        if not self._lines[-1]:
            self._lines.pop()
        if format is None:
            named = text is not None or format_suffix(path) in _CONLL_SUFFIXES
            format = "conll" if named or _holds_columns(self._lines, set(map(str, tagger.classes))) else "text"
        if text is not None and format != "conll":
            raise ValueError(f"--text picks a column, which --format {format} does not have")
        self._tagger, self._name, self._format = tagger, name_of(path), format
        self._words = tagger.layout.text if text is None else text

    def _check_raw(self, flag: str) -> None:
        if self._format != "text":
            raise ValueError(f"{flag} needs raw text, and {self._name} is read as {self._format}; see --format")

    def entities(self) -> list[Entity]:
        self._check_raw("--entities")
        return self._tagger.entities(self._content)

    def tagged_lines(self, offsets: bool) -> list[str]:
        """A line for each token, and an empty one after each sentence."""
        tagger = self._tagger
        if offsets:
            self._check_raw("--offsets")
        if self._format == "text":
            return list(_columns(tagger.annotate(self._content, offsets=offsets)))
        if self._format == "lines":
            sentences = [line.split() for line in self._lines]
            pairs = zip(sentences, tagger.predict(sentences), strict=True)
            return list(_columns([list(zip(*pair, strict=True)) for pair in pairs]))
        file = ColumnFile(self._lines, self._name)
        # CoNLL-U has no column for entities, nor for what was learnt from a named column of another kind of file.
        column = str(tagger.layout.column or "upos").lower()
        # A number may come from such a file too, so it never stands for the ids, the words or the lemmas.
        has_place = tagger.tag_scheme == "plain" and (column in file.names or column in _TAG_POSITIONS)
        return file.with_tags(tagger.predict(file.tokens(self._words)), column if has_place else None)
