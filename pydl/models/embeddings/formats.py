"""The files of word2vec and GloVe: an optional header of two sizes, then a word and its vector in each row."""

import io
import os
import re
import sys
import warnings
from codecs import BOM_UTF8
from collections.abc import Sequence
from typing import BinaryIO, TextIO

import numpy as np

from pydl._C import _format_vectors, _parse_vectors
from pydl._files import StrPath, atomic_write, open_binary

_BLOCK = 1 << 21
_HEADER = re.compile(rb"\s*(\d{1,18})[ \t]+(\d{1,18})\s*")
_NUMBER = re.compile(rb"[-+]?(?:(?:\d+(?:[.,]\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_NOT_TEXT = re.compile(rb"[^ \n]* [^\n]*[^ -~\s]")
_WIDE_TEXT = re.compile(rb"[^ \n]* \0")
_UNDECODED = re.compile("[\udc80-\udcff]")
_UNWRITABLE = re.compile("[ \t\n]|^$")
_LOOKALIKES: dict[bytes | tuple[bytes, ...], str] = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the file itself. Run `git lfs pull`",
    b"\xba\x16\x4f\x2f": "it is a fastText model. Load the .vec file that comes with it",
    b"PK\x03\x04": "it is a zip archive. Unpack it first",
    b"\x1f\x8b": "it is compressed with gzip. Add .gz to its name",
    b"\x80": "it is a pickle, as gensim's save writes, and loading one can run code. Use gensim's save_word2vec_format",
    (b"\xff\xfe", b"\xfe\xff"): "it is UTF-16 text. Give utf-16 as the encoding",
    (b"<!DOCTYPE html", b"<!doctype html", b"<html>\n"): "it is a web page, as a failed download leaves behind",
}


class _Rows:
    """Collects the rows of a file. Memory follows the rows that are really there, whatever a header declares."""

    def __init__(self, dim: int, declared: int | None, limit: int | None, binary: bool) -> None:
        if dim == 0:
            raise ValueError("its header declares vectors without values")
        self.dim, self.declared, self.binary = dim, declared, binary
        self.wanted = min(count for count in (declared, limit, sys.maxsize) if count is not None)
        self.words: list[str] = []
        self._values = bytearray()

    @property
    def full(self) -> bool:
        return len(self.words) == self.wanted

    def take(self, data: bytes, encoding: str, line: int = 1) -> bytes:
        """Add the rows in `data`, up to the number wanted, and give back the rest."""
        words, values, used = _parse_vectors(data, self.dim, self.wanted - len(self.words), self.binary, line)
        self.words += words.decode(encoding, "surrogateescape").split(" " if self.binary else "\n")[:-1]
        self._values += values
        return data[used:]

    def vectors(self) -> np.ndarray:
        if self.declared is not None and not self.full:
            raise ValueError(
                f"it is cut short: its header, line 1, declares {self.declared} words of {self.dim} values, "
                f"and it has {len(self.words)}"
            )
        return np.frombuffer(self._values, np.float32).reshape(-1, self.dim)


def _check_kind(start: bytes, encoding: str | None) -> None:
    for magic, cause in _LOOKALIKES.items():
        if encoding is None and start.startswith(magic):
            raise ValueError(cause)
    if encoding is None and _WIDE_TEXT.match(start):
        raise ValueError("it holds NUL bytes, as UTF-16 text does. Give utf-16-le or utf-16-be as the encoding")


def _count_values(line: bytes) -> int:
    """How many numbers end a line that starts with a word."""
    fields = line.split()[:0:-1]
    return next((count for count, field in enumerate(fields) if not _NUMBER.fullmatch(field)), len(fields))


def _read_text(file: TextIO, limit: int | None) -> _Rows:
    def read(size: int = 0) -> bytes:
        return (file.read(size) + file.readline()).encode(errors="surrogateescape")

    line = 1
    while (data := read().removeprefix(BOM_UTF8)).isspace():
        line += 1
    if not data:
        raise ValueError("it is empty")
    if header := _HEADER.fullmatch(data):
        rows = _Rows(int(header[2]), int(header[1]), limit, binary=False)
        data, line = read(_BLOCK), line + 1
        if _NOT_TEXT.match(data) and not _count_values(data.partition(b"\n")[0]):
            raise ValueError(f"line {line} is not text. If the file is binary, end its name with .bin")
    elif b"\r" in data.strip() and _count_values(data.split(b"\r")[0]):
        raise ValueError("its lines end with carriage returns alone. Save it with Unix or Windows line ends")
    elif dim := _count_values(data):
        rows = _Rows(dim, None, limit, binary=False)
    else:
        start = data.strip()[:40].decode(errors="replace")
        raise ValueError(f"line {line}, {start!r}, is neither two sizes nor a word and its values between spaces")
    while data:
        rest = rows.take(data, "utf-8", line).lstrip()
        line += data.count(b"\n", 0, len(data) - len(rest))
        if rows.full and len(rows.words) != rows.declared:
            break
        if rest:
            raise ValueError(f"line {line} is one more than the {rows.declared} words that its header declares")
        data = read(_BLOCK)
    if rows.words and all(" " in word and _count_values(word.encode(errors="replace")) for word in rows.words):
        raise ValueError(f"its header, line 1, declares {rows.dim} values, and line 2 and all after it have more")
    return rows


def _read_binary(file: BinaryIO, limit: int | None, encoding: str | None) -> _Rows | None:
    """None if the file is text, which word2vec writes by default whatever the name."""
    header = _HEADER.fullmatch(file.readline(_BLOCK).removeprefix(BOM_UTF8))
    if header is None:
        return None
    rows = _Rows(int(header[2]), int(header[1]), limit, binary=True)
    data = file.read(_BLOCK)
    # A float's bytes can spell one number and a line end by chance.
    lines = data.lstrip().split(b"\n", 2)[:2]
    if sum(map(_count_values, lines)) > 1 and not any(map(_NOT_TEXT.match, lines)):
        return None
    while True:
        data = rows.take(data, encoding or "utf-8")
        if rows.full or not (more := file.read(max(_BLOCK, len(data)))):
            break
        data += more
    if len(rows.words) == rows.declared and (data + file.read(_BLOCK)).strip():
        raise ValueError(f"it goes on after the {rows.declared} words of {rows.dim} values that its header declares")
    return rows


def _read_rows(path: StrPath, binary: bool, limit: int | None, encoding: str | None) -> _Rows:
    with open_binary(path) as file:
        _check_kind(file.peek(64), encoding)  # type: ignore[attr-defined]
        if binary:
            return _read_binary(file, limit, encoding) or _read_rows(path, False, limit, encoding)
        # Only a newline ends a row, since other tools leave carriage returns inside words.
        with io.TextIOWrapper(file, encoding or "utf-8", "surrogateescape", newline="\n") as text:
            return _read_text(text, limit)


def _mend(words: list[str], path: StrPath) -> None:
    """word2vec cuts long words at a byte limit, at times within a character."""
    joined = "".join(words)
    if joined.isascii() or not _UNDECODED.search(joined):
        return
    damaged = [row for row, word in enumerate(words) if _UNDECODED.search(word)]
    for row in damaged:
        words[row] = _UNDECODED.sub("\ufffd", words[row])
    warnings.warn(
        f"{os.fspath(path)}: {len(damaged)} of its words, such as {words[damaged[0]]!r}, are damaged or in another "
        "encoding, and have U+FFFD for the bytes that could not be read",
        stacklevel=4,
    )


def read(path: StrPath, binary: bool, limit: int | None, encoding: str | None) -> tuple[list[str], np.ndarray]:
    """The first `limit` words of a file, repeats included, and their vectors (N, D)."""
    rows = _read_rows(path, binary, limit, encoding)
    vectors = rows.vectors()
    _mend(rows.words, path)
    return rows.words, vectors


def write(path: StrPath, words: Sequence[str], vectors: np.ndarray, binary: bool, header: bool) -> None:
    """Write `vectors` (N, D), unless there is a word that the other tools could not read back."""
    if (word := next(filter(_UNWRITABLE.search, words), None)) is not None:
        raise ValueError(
            f"cannot save {os.fspath(path)}: the word {word!r} would not be read back from this format, whose words "
            "lie between spaces. Save as .safetensors, or change the word, such as with _ for a space"
        )
    step = _BLOCK // vectors.shape[1] // 8 + 1
    with atomic_write(path) as file:
        if header:
            file.write(b"%d %d\n" % vectors.shape)
        elif words and words[0].startswith("\ufeff"):
            file.write(BOM_UTF8)  # or the word's own mark would be taken for the file's
        for start in range(0, len(words), step):
            block = vectors[start : start + step]
            values = [b" " + row.tobytes() for row in block] if binary else _format_vectors(block)
            rows = zip(words[start : start + step], values, strict=True)
            file.write(b"".join(word.encode() + row for word, row in rows))
