"""The one place where the bytes of a file become text."""

import codecs
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, BinaryIO, TextIO

from pydl._files import StrPath, is_stream, open_binary

_STANDARD_INPUT = "-"
_NUL = "it holds NUL bytes, as UTF-16 and binary files do"


def name_of(path: StrPath) -> str:
    """What to call a file in a message."""
    return "standard input" if os.fspath(path) == _STANDARD_INPUT else os.fspath(path)


def is_pipe(path: StrPath) -> bool:
    """Whether `path` can be read only once."""
    return os.fspath(path) == _STANDARD_INPUT or is_stream(path)


class _WithoutNul(io.BufferedIOBase):
    """A file that refuses NUL bytes. They decode well enough, so UTF-16 would otherwise pass for other encodings."""

    def __init__(self, file: BinaryIO, encoding: str) -> None:
        self._file: Any = file
        self._encoding = encoding

    def _checked(self, data: bytes) -> bytes:
        if (at := data.find(0)) >= 0:
            raise UnicodeDecodeError(self._encoding, data, at, at + 1, _NUL)
        return data

    def read(self, size: int | None = -1) -> bytes:
        return self._checked(self._file.read(size))

    def read1(self, size: int = -1) -> bytes:
        return self._checked(self._file.read1(size))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._file.seekable()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)


@contextmanager
def open_text(
    path: StrPath, encoding: str | None = None, newline: str | None = None, *, allow_nul: bool = False
) -> Iterator[TextIO]:
    """Give `path` open for reading: UTF-8, with or without a byte-order mark, unless `encoding` names another.

    "-" is standard input, and .gz, .bz2 and .xz are decompressed. Bytes that do not decode are a ValueError, and
    so are NUL bytes unless `allow_nul` is set or the encoding needs them.
    """
    encoding = encoding or "utf-8"
    with nullcontext(sys.stdin.buffer) if os.fspath(path) == _STANDARD_INPUT else open_binary(path) as binary:
        try:
            codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
            source: Any = binary if allow_nul or 0 in "a".encode(codec) else _WithoutNul(binary, encoding)
            file = io.TextIOWrapper(source, codec, newline=newline)
        except LookupError:
            raise ValueError(f"there is no text encoding called {encoding!r}") from None
        try:
            yield file
        except UnicodeDecodeError as error:
            near = error.object[max(0, error.start - 20) : error.end + 20]
            cause, likely = (f": {_NUL}", "utf-16-le") if error.reason == _NUL else ("", "cp1252 or utf-16")
            if error.object.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                likely = "utf-16"
            raise ValueError(
                f"{name_of(path)} is not {encoding} text, near {near!r}{cause}; save it as UTF-8, or name its "
                f"encoding (such as {likely}) with encoding= or --encoding"
            ) from None
        finally:
            # Closing is left to the owner of `binary`, so standard input stays open.
            if not file.closed:
                file.detach()


@contextmanager
def open_rewindable(path: StrPath, encoding: str | None) -> Iterator[TextIO]:
    """`open_text` with line ends as they are, and a working `seek(0)`. A pipe is read into memory."""
    with open_text(path, encoding, newline="") as file:
        yield io.StringIO(file.read(), newline="") if is_pipe(path) else file
