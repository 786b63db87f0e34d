"""CoNLL and CoNLL-U files: a token a line, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import NamedTuple, TypeAlias

from pydl._files import StrPath
from pydl.metrics.schemes import OUTSIDE, marks_entities
from pydl.text.files import name_of, open_text

Column: TypeAlias = int | str

_UNIVERSAL = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_SHARED_TASK = ("word", "pos", "chunk", "ner")
_WORD_NAMES = {"word", "words", "token", "tokens", "form", "text"}
_TAG_NAMES = {"tag", "tags", "label", "labels", "ner", "ner_tags", "entity", "chunk", "pos", "upos", "xpos"}
_SENTENCE_NAME = re.compile(r"sentence|sent(?:ence)?[ _.-]?(?:#|id|idx|index|nr|no|num|number)", re.IGNORECASE)
_SENTENCE_ID = re.compile(r"(.*[^0-9]|)([0-9]{1,18})")
_ID = re.compile(r"[0-9]+(?:[-.][0-9]+)?")
_METADATA = re.compile(r"#\s*[\w.]+(?: [\w.]+)? = ")
_QUOTED = re.compile(r'"(?:[^"]|"")+"')
_DOCUMENT_START = "-DOCSTART-"


class Tagged(NamedTuple):
    """The tokens of each sentence, and their tags."""

    sentences: list[list[str]]
    tags: list[list[str]]


def _fields(line: str) -> list[str]:
    """Tabs let a token hold spaces. No other kind of white space separates, since it can be a token."""
    if "\t" in line.strip(" \t"):
        fields = [field.strip(" ") for field in line.split("\t")]
        # A spreadsheet quotes every cell, or only those that hold a quotation mark.
        if '"' in line and ('""' in line or all(map(_QUOTED.fullmatch, fields))):
            fields = [field[1:-1].replace('""', '"') if _QUOTED.fullmatch(field) else field for field in fields]
    else:
        fields = line.strip("\t").split(" ")
    return fields if all(fields) else list(filter(None, fields))


class ColumnFile:
    """The `lines` of a file, and for each of its `sentences` the positions of the lines that are its tokens."""

    def __init__(self, lines: list[str], name: str) -> None:
        self.lines, self.name = lines, name
        self._rows = [tuple(_fields(line)) if line.strip() else () for line in lines]
        self._repeat_sentence_ids()
        plain = [row for row in self._rows if row and not row[0].startswith(("#", _DOCUMENT_START))]
        widths = Counter(map(len, plain or filter(None, self._rows)))
        self.width = max(widths, key=lambda width: (widths[width], width), default=0)
        self.universal = self.width == len(_UNIVERSAL) and 2 * sum(bool(_ID.fullmatch(row[0])) for row in plain) > len(
            plain
        )
        self.names: Sequence[str] = (
            _UNIVERSAL if self.universal else _SHARED_TASK[: self.width] if self.width in (3, 4) else ()
        )
        self.sentences = list(self._group())
        self._header: int | None = None
        self._take_header()
        self._first_word = self._find_words()
        if self.universal and (line := self._misnumbered()) is not None:
            raise self._error(line, "breaks the numbering of its sentence; an empty line must end each sentence")

    @classmethod
    def read(cls, path: StrPath, encoding: str | None = None) -> "ColumnFile":
        with open_text(path, encoding) as file:
            return cls([line.removesuffix("\n") for line in file], name_of(path))

    def _error(self, line: int, problem: str) -> ValueError:
        return ValueError(f"{self.name}, line {line + 1}: {self.lines[line]!r:.80} {problem}")

    def _is_comment(self, line: int) -> bool:
        """Outside CoNLL-U, # is also a token."""
        return self.universal or len(self._rows[line]) != self.width or bool(_METADATA.match(self.lines[line]))

    def _group(self) -> Iterator[list[int]]:
        sentence: list[int] = []
        for line, row in enumerate(self._rows):
            if not row or row[0] == _DOCUMENT_START:
                if sentence:
                    yield sentence
                sentence = []
            elif row[0][0] == "#" and (self.universal or not sentence) and self._is_comment(line):
                continue
            elif len(row) != self.width:
                raise self._error(line, f"has {len(row)} columns, where other lines have {self.width}")
            elif not (self.universal and not row[0].isdecimal() and _ID.fullmatch(row[0])):
                sentence.append(line)
        if sentence:
            yield sentence

    def _take_header(self) -> None:
        """Comments above it may happen to have as many words as there are columns."""
        for line in chain.from_iterable(self.sentences):
            names = [name.lower() for name in self._rows[line]]
            if _WORD_NAMES.intersection(names) and _TAG_NAMES.intersection(names) and not names[0].isdecimal():
                self.names, self._header = names, line
                below = ([other for other in sentence if other > line] for sentence in self.sentences)
                self.sentences = list(filter(None, below))
            if self._header is not None or not names[0].startswith("#"):
                return

    def _repeat_sentence_ids(self) -> None:
        """A table may give a sentence's id, in its first column, only beside the first token."""
        header = next(filter(None, self._rows), ())
        if len(header) > 2 and _SENTENCE_NAME.fullmatch(header[0]):
            for line, row in enumerate(self._rows):
                if len(row) == len(header) - 1 and self.lines[line].startswith("\t"):
                    self._rows[line] = (*self._rows[line - 1][:1], *row)

    def _sentence_ids(self) -> int | None:
        """The position of a column that says which sentence each token is in."""
        if self._header is not None:
            return next((at for at, name in enumerate(self.names) if _SENTENCE_NAME.fullmatch(name)), None)
        if self.universal or self.width < 3 or len(self.sentences) != 1:
            return None
        # Without a header or an empty line: numbers, perhaps after a fixed prefix, that repeat and never go down.
        ids = [_SENTENCE_ID.fullmatch(cell) for cell in self.cells(0)[0]]
        if not all(ids) or len({match[1] for match in ids if match}) > 1:
            return None
        numbers = [int(match[2]) for match in ids if match]
        return 0 if numbers == sorted(numbers) and len(set(numbers)) < len(numbers) else None

    def _find_words(self) -> int:
        """Divides the sentences by their ids, if there are any. Gives the position of the words."""
        ids = self._sentence_ids()
        # Where the ids divide sentences that no empty line does, an empty line is only a stray row.
        if ids is not None and any(len(set(cells)) > 1 for cells in self.cells(ids)):
            runs = groupby(chain.from_iterable(self.sentences), lambda line: self._rows[line][ids])
            self.sentences = [list(run) for _, run in runs]
        if self._header is not None:
            return next(position for position, name in enumerate(self.names) if name in _WORD_NAMES)
        first = 0 if ids is None else 1
        if first:
            self.names = ()
        # Of two columns, the first of a very short sentence can hold words that happen to count.
        left = self.width - first
        telling = left > 2 or (left == 2 and any(len(sentence) > 2 for sentence in self.sentences))
        numbered = self.universal or (telling and None in (self._misnumbered(first), self._misnumbered(first, first=0)))
        return first + numbered

    def _misnumbered(self, position: int = 0, first: int = 1) -> int | None:
        """The first line whose cell at `position` does not count the tokens of its sentence from `first`."""
        numbered = (pair for sentence in self.sentences for pair in enumerate(sentence, first))
        return next((line for number, line in numbered if self._rows[line][position] != str(number)), None)

    def position(self, column: Column) -> int:
        """Of a column that is named, or counted from 0, or from -1 for the last."""
        if isinstance(column, str) and column.lower() in self.names:
            return self.names.index(column.lower())
        if re.fullmatch(r"-?[0-9]+", str(column)) and -self.width <= int(column) < self.width:
            return int(column) % self.width
        names = f", or named {', '.join(self.names)}" if self.names else ""
        raise ValueError(f"{self.name} has no column {column!r}; its columns are numbered 0 to {self.width - 1}{names}")

    def word_position(self, text: Column | None) -> int:
        position = self._first_word if text is None else self.position(text)
        if self.universal and position == 0:
            raise ValueError(f"{self.name} is CoNLL-U, whose column 0 numbers the tokens; its words are in 'form'")
        return position

    def tag_position(self, column: Column | None) -> int:
        named = (name for name in reversed(self.names) if name in _TAG_NAMES)
        return self.position(column if column is not None else "upos" if self.universal else next(named, -1))

    def cells(self, position: int) -> list[list[str]]:
        """One column, sentence by sentence."""
        return [[self._rows[line][position] for line in sentence] for sentence in self.sentences]

    def tokens(self, text: Column | None = None) -> list[list[str]]:
        sentences = self.cells(self.word_position(text)) if self.sentences else []
        if text is None and self.width > 2 and all(map(str.isdecimal, chain.from_iterable(sentences))):
            if len(sentences) > 1:
                raise ValueError(f"{self.name} has only numbers where words belong; name their column, as with text=1")
            if sentences and len(sentences[0]) > 2:
                raise ValueError(
                    f"{self.name} is one sentence with only numbers where words belong; an empty line must end each "
                    "sentence, or a header must name the columns, as in 'sentence word tag'"
                )
        return sentences

    def tagged(self, text: Column | None = None, column: Column | None = None) -> Tagged:
        if not self.sentences:
            raise ValueError(f"{self.name} has no sentences")
        if self.width == 1:
            raise self._error(self.sentences[0][0], "has no tag; spaces or tabs must separate a token from its tag")
        position = self.tag_position(column)
        if position == self.word_position(text):
            raise ValueError(f"{self.name}: column {position} cannot be both the words and the tags")
        tags = self.cells(position)
        if all(tag == "_" for sentence in tags for tag in sentence):
            raise ValueError(f"{self.name} has only _ in column {position}; name the column that has the tags")
        sentences = self.tokens(text)
        words = set(chain.from_iterable(sentences))
        if text is None and marks_entities(words) and all(word == OUTSIDE or word[1:2] == "-" for word in words):
            raise ValueError(f"{self.name} has tags where words belong; name the columns, as with text=1 and column=0")
        return Tagged(sentences, tags)

    def with_tags(self, tags: Sequence[Sequence[object]], column: Column | None = None) -> list[str]:
        """The lines with a tag after each token's. In CoNLL-U, the tags go into `column` instead if there is one."""
        lines = list(self.lines)
        position = self.position(column) if self.universal and column is not None else None
        header = [] if self._header is None or position is not None else [([self._header], ["predicted"])]
        for sentence, sentence_tags in chain(header, zip(self.sentences, tags, strict=True)):
            for line, tag in zip(sentence, sentence_tags, strict=True):
                row = self._rows[line]
                fields = [*row, str(tag)] if position is None else [*row[:position], str(tag), *row[position + 1 :]]
                lines[line] = ("\t" if "\t" in lines[line] or self.width == 1 else " ").join(fields)
        return lines


def read_conll(
    path: StrPath, *, text: Column | None = None, column: Column | None = None, encoding: str | None = None
) -> Tagged:
    """The sentences and tags of a CoNLL or CoNLL-U file.

    text: the column of the words; by default the first that does not number the sentences or the tokens.
    column: that of the tags; by default the last, and in CoNLL-U "upos". Columns are counted from 0, or named.
    """
    return ColumnFile.read(path, encoding).tagged(text, column)
