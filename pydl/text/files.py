"""The one place where the bytes of a file become text."""

import codecs
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TextIO

from pydl._files import StrPath, is_stream, open_binary

_STANDARD_INPUT = "-"


def name_of(path: StrPath) -> str:
    """What to call a file in a message."""
    return "standard input" if os.fspath(path) == _STANDARD_INPUT else os.fspath(path)


def is_pipe(path: StrPath) -> bool:
    """Whether `path` can be read only once."""
    return os.fspath(path) == _STANDARD_INPUT or is_stream(path)


@contextmanager
def open_text(path: StrPath, encoding: str | None = None, newline: str | None = None) -> Iterator[TextIO]:
    """Give `path` open for reading: UTF-8, with or without a byte-order mark, unless `encoding` names another.

    "-" is standard input, and .gz, .bz2 and .xz are decompressed. Bytes that do not decode are a ValueError.
    """
    encoding = encoding or "utf-8"
    with nullcontext(sys.stdin.buffer) if os.fspath(path) == _STANDARD_INPUT else open_binary(path) as binary:
        try:
            codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
            file = io.TextIOWrapper(binary, codec, newline=newline)
        except LookupError:
            raise ValueError(f"there is no text encoding called {encoding!r}") from None
        try:
            yield file
        except UnicodeDecodeError as error:
            near = error.object[max(0, error.start - 20) : error.end + 20]
            raise ValueError(
                f"{name_of(path)} is not {encoding} text, near {near!r}; save it as UTF-8, or name its encoding "
                "(such as cp1252 or utf-16) with encoding= or --encoding"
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
