"""`Corpus`: sentences from a file or a sequence, streamed to C++ in pieces."""

import os
import weakref
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from pydl import _C
from pydl._files import StrPath
from pydl.metrics.labels import is_missing
from pydl.text.files import is_pipe, name_of, open_text
from pydl.text.tables import is_table, pick_column, read_columns
from pydl.text.tokenizer import SENTENCE_END, FunctionTokenizer, Tokenizer, as_tokenizer
from pydl.text.vocabulary import Vocabulary, WordCounter

# A piece is one thread's task. It stays in the cache from decoding to packing.
_PIECE = 1 << 16
_BLOCK = 1 << 22


class Block(NamedTuple):
    """Sentence i is `ids[offsets[i]:offsets[i + 1]]`, with `ids` int32 and `offsets` int64.

    unfinished: the last sentence goes on as the first one of the next block.
    """

    ids: np.ndarray
    offsets: np.ndarray
    unfinished: bool = False

    @staticmethod
    def join(blocks: Iterable["Block"]) -> "Block":
        """Consecutive blocks as one."""
        ids, offsets, done = [np.empty(0, np.int32)], [np.zeros(1, np.int64)], 0
        for block in blocks:
            ids.append(block.ids)
            offsets.append(done + block.offsets[1 : -1 if block.unfinished else None])
            done += len(block.ids)
        return Block(np.concatenate(ids), np.concatenate(offsets))

    def rows(self) -> np.ndarray:
        """For each id, the position of its sentence."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def part(self, start: int, stop: int) -> "Block":
        """The sentences from `start` up to `stop`, without a copy of their ids."""
        offsets = self.offsets[start : stop + 1]
        return Block(self.ids[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, rows: np.ndarray) -> "Block":
        """The sentences at these positions, in that order."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        return Block(self.ids[np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])], offsets)


def is_path(data: object) -> bool:
    """Whether a `data` argument names a file."""
    return isinstance(data, str | os.PathLike)


def is_frame(data: object) -> bool:
    """Whether a `data` argument has named columns: a data frame, or a dict of sequences."""
    return isinstance(data, Mapping) or hasattr(data, "columns")


def as_rows(data: Any, column: str | None = None) -> Iterable[Any]:
    """Sentences in memory as something to iterate over: a sequence as it is, and of a data frame one column."""
    if is_frame(data):
        return data[pick_column(list(getattr(data, "columns", data)), column or "text")]
    if column is not None:
        raise ValueError(f"the column {column!r} can only be picked from a file or a data frame")
    if isinstance(data, bytes) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise TypeError(f"expected a path, or a sequence of strings or token lists; got {type(data).__name__}")
    # An array (N, 1) is a table's column of texts, and not N lists of one token.
    return data[:, 0] if isinstance(data, np.ndarray) and data.shape[1:] == (1,) else data


def check_rows(sentences: Iterable[Any], first_row: int = 0) -> None:
    """Raise for the first row that is not a string or a list of them."""
    pack = Tokenizer()._pack
    for row, sentence in enumerate(sentences, first_row):
        if not isinstance(sentence, str) and is_missing(sentence):
            raise ValueError(f"the text in row {row} is missing") from None
        try:
            pack(sentence)
        except TypeError:
            raise TypeError(f"a text is a string or a list of strings, but row {row} holds {sentence!r:.80}") from None
        except UnicodeEncodeError:
            raise ValueError(f"the text in row {row} is not valid Unicode: {sentence!r:.80}") from None


class _Spool:
    """The pieces of a source that can be read only once, kept in a temporary file if they are many."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        import tempfile

        self._source: Iterator[bytes] | None = pieces
        self._file = tempfile.SpooledTemporaryFile(_BLOCK)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._sizes: list[int] = []
        self._complete = False

    def __iter__(self) -> Iterator[bytes]:
        if not self._complete:
            source, self._source = self._source, None
            if source is None:
                raise ValueError("this corpus can be read only once, and that reading failed")
            for piece in source:
                self._sizes.append(self._file.write(piece))
            self._complete = True
        position = 0
        for size in self._sizes:
            self._file.seek(position)
            yield self._file.read(size)
            position += size


class Corpus:
    """Sentences that can be read any number of times, in little memory.

    data: the path of a text file with a sentence a line, or of a CSV or TSV file; a data frame; or any iterable of
        strings or token lists. Another Corpus keeps its tokenizer, if it was given one.
    tokenizer: a Tokenizer or a function; by default strings are split at white space.
    column: the column of a table that holds the text; by default the one called "text".
    """

    def __init__(
        self, data: Any, tokenizer: Any = None, *, column: str | None = None, encoding: str | None = None
    ) -> None:
        self.tokenizer = as_tokenizer(tokenizer)
        self._sentences: int | None = None
        if encoding is not None and not is_path(data):
            raise ValueError("encoding applies only to a file")
        if isinstance(data, Corpus) and column is None:
            if self.tokenizer in (Tokenizer(), data.tokenizer):
                vars(self).update(vars(data))
                return
            if data.tokenizer != Tokenizer() or data._spool is not None:
                raise ValueError(f"the corpus has the tokenizer {data.tokenizer}, so it cannot take {self.tokenizer}")
            data, column, encoding = data._data, data._column, data._encoding
        self._data: Any = data if is_path(data) else as_rows(data, column)
        self._column: str | None = column if is_path(data) else None
        self._encoding: str | None = encoding
        once = is_pipe(data) if is_path(data) else isinstance(self._data, Iterator)
        self._spool: _Spool | None = _Spool(self._read()) if once else None

    @property
    def sentences(self) -> int:
        """The number of sentences, empty ones included. It takes a pass unless one has been made."""
        if self._sentences is None:
            self._sentences = sum(piece.count(SENTENCE_END) for piece in self._pieces(whole=False))
        return self._sentences

    @property
    def _alphabet(self) -> _C._Alphabet:
        return self.tokenizer._alphabet()

    def _read(self) -> Iterator[bytes]:
        if not is_path(self._data):
            yield from self._read_rows(self._data)
        elif self._column is not None or is_table(self._data):
            rows = read_columns(self._data, [self._column or "text"], encoding=self._encoding)
            yield from self._read_rows(text for (text,) in rows)
        else:
            yield from self._read_lines(self._data)

    def _read_rows(self, rows: Iterable[Any]) -> Iterator[bytes]:
        source, done, count = iter(rows), 0, 16
        while batch := list(islice(source, count)):
            try:
                piece = self.tokenizer._pack_many(batch)
            except (TypeError, UnicodeEncodeError):
                check_rows(batch, done)
                raise
            yield piece
            done += count
            count = max(1, min(8 * count, count * _PIECE // len(piece)))

    def _read_lines(self, path: StrPath) -> Iterator[bytes]:
        def pack(parts: list[str]) -> bytes:
            return self.tokenizer._pack("".join(parts)).replace(b"\n", SENTENCE_END)

        with open_text(path, self._encoding) as file:
            if isinstance(self.tokenizer, FunctionTokenizer):
                yield from self._read_rows(line.removesuffix("\n") for line in file)
                return
            held: list[str] = []
            ended = True
            while text := file.read(_PIECE):
                ended = text.endswith("\n")
                if cut := text.rfind("\n") + 1 or max(text.rfind(" "), text.rfind("\t")) + 1:
                    yield pack([*held, text[:cut]])
                    held = []
                held.append(text[cut:])
            if not ended:
                yield pack([*held, "\n"])

    def _pieces(self, whole: bool) -> Iterator[bytes]:
        held: list[bytes] = []
        for piece in self._spool or self._read():
            held.append(piece)
            if not whole or piece.endswith(SENTENCE_END):
                yield b"".join(held)
                held = []

    def _encode_pieces(self, encode: Any, size: int = _BLOCK, whole: bool = False) -> Iterator[Block]:
        """One pass, in which `encode` turns lists of packed pieces into ids and offsets. `whole` cuts no sentence."""
        source, sentences, done = self._pieces(whole), 0, 0
        while True:
            # The first blocks are small: while words are counted, most of theirs are new, which is serial work.
            pieces, limit = [], done + min(size, done + 2 * _PIECE)
            for piece in source:
                pieces.append(piece)
                done += len(piece)
                if done >= limit:
                    break
            if not pieces:
                break
            ids, offsets = encode(pieces)
            block = Block(ids, offsets, not pieces[-1].endswith(SENTENCE_END))
            sentences += len(offsets) - 1 - block.unfinished
            yield block
        if self._sentences not in (None, sentences):
            name = name_of(self._data) if is_path(self._data) else "the corpus"
            raise ValueError(f"{name} changed between two passes, from {self._sentences} to {sentences} sentences")
        self._sentences = sentences

    def blocks(
        self,
        vocabulary: Vocabulary | WordCounter,
        unknown: int | None = None,
        end: int | None = None,
        size: int = _BLOCK,
    ) -> Iterator[Block]:
        """One pass as ids, in blocks of up to about `size` bytes of text.

        unknown: the id of words that `vocabulary` lacks; None leaves them out.
        end: an id to append to each sentence. With a WordCounter it must be negative.
        """
        table, alphabet = vocabulary._table, self._alphabet
        if isinstance(vocabulary, WordCounter):
            return self._encode_pieces(lambda pieces: _C._count_words(pieces, alphabet, table, end), size)
        return self._encode_pieces(lambda pieces: _C._encode_words(pieces, alphabet, table, unknown, end), size)

    def encode(self, vocabulary: Vocabulary | WordCounter, unknown: int | None = None, end: int | None = None) -> Block:
        """All of `blocks` as one."""
        return Block.join(self.blocks(vocabulary, unknown, end))

    def count(self) -> Vocabulary:
        """Every word with its count, commonest first; of equals, the one that appeared first."""
        counter = WordCounter()
        for _ in self.blocks(counter):
            pass
        return counter.vocabulary().prune()

    def __iter__(self) -> Iterator[list[str]]:
        """The tokens of each sentence."""
        for piece in self._pieces(whole=True):
            yield from map(self._alphabet.split, piece.split(SENTENCE_END)[:-1])


def corpus_for_model(data: Any, tokenizer: Any, *, column: str | None = None, encoding: str | None = None) -> Corpus:
    """`Corpus`, but one that brings a tokenizer of its own is refused: the model would split later text otherwise."""
    corpus = Corpus(data, tokenizer, column=column, encoding=encoding)
    if corpus.tokenizer != as_tokenizer(tokenizer):
        raise ValueError(f"the corpus splits text with {corpus.tokenizer}; give the model that tokenizer as well")
    return corpus
