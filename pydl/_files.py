"""Opening files for every reader and writer: compression by suffix, and writes that cannot ruin the old file."""

import errno
import importlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_DESCRIPTOR_FOLDERS = ("/dev/fd", "/proc/self/fd")
_MAX_LINKS = 40


def _codec(path: StrPath) -> str | None:
    return _CODECS.get(os.path.splitext(path)[1].lower())


def format_suffix(path: StrPath) -> str:
    """The suffix that names the file's format, in lower case: ".csv" for "A.CSV.gz"."""
    return os.path.splitext(os.path.splitext(path)[0] if _codec(path) else path)[1].lower()


def _os_error(code: int, path: StrPath, reason: str | None = None) -> OSError:
    return OSError(code, reason or os.strerror(code), os.fspath(path))


def _descriptor(path: StrPath) -> int | None:
    """The open descriptor that a path such as /dev/stdout stands for, or None."""
    folders = {os.path.realpath(folder) for folder in _DESCRIPTOR_FOLDERS}
    for _ in range(_MAX_LINKS):
        folder, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(folder) in folders:
            return int(name)
        if not os.path.islink(path):
            return None
        path = os.path.join(folder, os.readlink(path))
    raise _os_error(errno.ELOOP, path)


def is_stream(path: StrPath) -> bool:
    """Whether `path` is a pipe, a device or an open descriptor, and not a file of its own."""
    return _descriptor(path) is not None or (os.path.exists(path) and not os.path.isfile(path))


def check_writable(path: StrPath) -> None:
    """Raise the OSError that `atomic_write(path)` would, so that a long job fails before it starts."""
    if not os.fspath(path):
        raise _os_error(errno.ENOENT, path, "The file name is empty")
    if os.path.isdir(path) or os.fspath(path).endswith(os.sep):
        raise _os_error(errno.EISDIR, path, "Is a folder, and a file name is needed")
    if _descriptor(path) is not None:
        return
    with suppress(FileNotFoundError):
        os.stat(path)  # Raises for a name that is too long or leads through a file.
        if not os.access(path, os.W_OK):
            raise _os_error(errno.EACCES, path, "The file is read-only")
    if is_stream(path):
        return
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(folder):
        raise _os_error(errno.ENOENT, path, f"The folder {folder} does not exist")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise _os_error(errno.EACCES, path, f"The folder {folder} is read-only")


@contextmanager
def _replacing(path: StrPath) -> Iterator[BinaryIO]:
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".pydl-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield file
        # Opened anew, because a text wrapper around `file` closes it.
        descriptor = os.open(temporary, os.O_WRONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.errno and error.filename in (None, temporary):
            error.filename = os.fspath(path)
        raise


@contextmanager
def _streaming(path: StrPath) -> Iterator[BinaryIO]:
    # Opening /dev/stdout by name would empty a file that the shell is appending to.
    descriptor = _descriptor(path)
    with open(path if descriptor is None else os.dup(descriptor), "wb") as file:
        yield file


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Give a binary file that replaces `path` if the block ends without an error.

    The permissions of an existing file are kept and a symbolic link is followed. Pipes and devices such as
    /dev/stdout are written directly. The suffixes .gz, .bz2 and .xz compress, as `open_binary` expects.
    """
    check_writable(path)
    with (_streaming if is_stream(path) else _replacing)(path) as file:
        if codec := _codec(path):
            with importlib.import_module(codec).open(file, "wb") as compressed:
                yield compressed
        else:
            yield file


@contextmanager
def open_binary(path: StrPath) -> Iterator[BinaryIO]:
    """Give `path` open for reading. .gz, .bz2 and .xz are decompressed; damage to them is a ValueError."""
    codec = _codec(path)
    if codec is None:
        with open(path, "rb") as file:
            yield file
        return

    import lzma
    import zlib

    try:
        with importlib.import_module(codec).open(path, "rb") as file:
            yield file
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"{os.fspath(path)} is damaged or is not {codec} data: {error}") from error
