"""Opening files for every reader and writer: compression by suffix, and writes that cannot ruin the old file."""

import errno
import fcntl
import importlib
import itertools
import os
import stat
import zlib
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


def _remove_abandoned(temporary: str) -> None:
    """A writer locks its temporary file, so one that can be locked was left by a process that was killed."""
    with suppress(OSError):
        descriptor = os.open(temporary, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(descriptor), os.lstat(temporary)):
                os.unlink(temporary)
        finally:
            os.close(descriptor)


def _temporary_names(target: str) -> Iterator[str]:
    """They recur, so that a write finds what the last one left. Each machine has its own, as locks may be local."""
    folder, name = os.path.split(target)
    stem = zlib.crc32(os.fsencode(f"{os.uname().nodename}/{name}"))
    return (os.path.join(folder, f".pydl-{stem:08x}-{number}.tmp") for number in itertools.count())


def _create_locked(temporary: str) -> int | None:
    """A descriptor of the new file, or None if another writer has the name."""
    _remove_abandoned(temporary)
    try:
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        return None
    with suppress(OSError):  # Where there are no locks, nothing counts as abandoned.
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    if os.fstat(descriptor).st_nlink:
        return descriptor
    os.close(descriptor)
    return None


@contextmanager
def _replacing(path: StrPath) -> Iterator[BinaryIO]:
    target = os.path.realpath(path)
    names, temporary, descriptor = _temporary_names(target), "", None
    try:
        while descriptor is None:
            descriptor = _create_locked(temporary := next(names))
        # A copy, because a text wrapper around the file closes it, and the lock must last until the renaming.
        with open(os.dup(descriptor), "wb") as file:
            with suppress(FileNotFoundError):
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield file
        os.fsync(descriptor)
        os.replace(temporary, target)
    except BaseException as error:
        if descriptor is not None:
            with suppress(OSError):
                os.unlink(temporary)
        if isinstance(error, OSError) and error.errno and error.filename in (None, temporary):
            error.filename = os.fspath(path)
        raise
    finally:
        if descriptor is not None:
            os.close(descriptor)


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

    try:
        with importlib.import_module(codec).open(path, "rb") as file:
            yield file
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"{os.fspath(path)} is damaged or is not {codec} data: {error}") from error
