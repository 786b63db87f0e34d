"""`save` and `load`: nested tensors and plain values as safetensors or in PyTorch's format. See docs/files.md."""

import io
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from typing import IO, Any, TypeAlias

import numpy as np

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor, device
from pydl._files import StrPath, atomic_write, open_binary
from pydl._tree import ARRAY_TYPES, Joiner, Splitter, UnreadableError, from_bfloat16

__all__ = ["FORMAT_VERSION", "add_safe_globals", "load", "safe_globals", "save"]

FORMAT_VERSION = 1

MapLocation: TypeAlias = str | device | Mapping[str, str] | Callable[[Tensor, str], Tensor | None] | None

_METADATA_KEY = "pydl"
_MAX_HEADER = 100_000_000  # The limit of safetensors readers.
_MAX_AXES, _MAX_TENSOR_AXES = 64, 12  # of an array, and of a tensor
_BLOCK = 1 << 24
_TORCH_SUFFIXES = (".pt", ".pth", ".pth.tar")
_TYPE_NAMES = {np.dtype(name): stored for stored, name in ARRAY_TYPES.items()}
# Entries of these types are read straight into tensors. Bools are not, as their bytes may be other than 0 and 1.
_TENSOR_TYPES = {"U8": _C.uint8, "I32": _C.int32, "I64": _C.int64, "F32": _C.float32, "F64": _C.float64}

_LOOKALIKES = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the file itself. Run `git lfs pull`",
    b"././@PaxHeader": "it is in the tar format of PyTorch 0.1. Load and save it once in PyTorch",
    **{bytes([0x80, protocol]): "it is a pickle that torch.save did not write" for protocol in range(2, 6)},
    b"\x1f\x8b": "it is compressed with gzip. Add .gz to its name",
    b"\x93NUMPY": "it is a NumPy file. Read it with numpy.load",
    b"<": "it is HTML or XML, as a failed download leaves behind",
}


def save(
    obj: Any, f: StrPath | IO[bytes], *, pickle_protocol: int = 2, _use_new_zipfile_serialization: bool = True
) -> None:
    """Write tensors, NumPy arrays and plain values, nested in dicts, lists, tuples and sets, to a path or binary file.

    A name that ends in .pt, .pth or .pth.tar gets PyTorch's format, and any other safetensors. A path is replaced only
    once the new file is complete. To save a module or an optimiser, pass its `state_dict()`. PyTorch's two options
    do not change what `load` gives, and have no effect.
    """
    if isinstance(f, str | os.PathLike):
        with atomic_write(f) as file:
            file.writelines(_serialize(obj, _is_torch_name(f)))
        return
    _check_file(f, "save", "write")
    for_torch = _is_torch_name(getattr(f, "name", None))
    if for_torch and f.seekable() and f.tell():
        raise InvalidValueError(f"save: {f.name} already holds data, and PyTorch's format takes one value a file")
    for block in _serialize(obj, for_torch):
        f.write(block)


def load(
    f: StrPath | IO[bytes],
    map_location: MapLocation = None,
    weights_only: bool | None = True,
    *,
    mmap: bool | None = None,
    encoding: str | None = None,
) -> Any:
    """Read what `save` or `torch.save` wrote, or another tool's safetensors file as a dict of tensors.

    Tensors return to the device they were saved from, unless `map_location` gives a device, a dict from saved to new
    device names, or a function of (CPU tensor, saved device name). No code in a file is ever run, whatever
    `weights_only` is; `mmap` has no effect, and the strings of Python 2 are read as Latin-1.
    """
    if encoding not in (None, "latin1", "latin-1"):
        raise InvalidValueError(f"load: encoding must be 'latin1' if it is given, not {encoding!r}")
    name = os.fspath(f) if isinstance(f, str | os.PathLike) else getattr(f, "name", "the given file object")
    try:
        if not isinstance(f, str | os.PathLike):
            _check_file(f, "load", "read")
            return _load(f, map_location)
        with open_binary(f) as file:
            value = _load(file, map_location)
            if file.read(1):
                raise UnreadableError("it is damaged: more bytes follow the end of its data")
            return value
    except UnreadableError as error:
        raise InvalidValueError(f"cannot load {name}: {error}") from error.__cause__


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Accepted for PyTorch programs. It allows nothing more: `load` never builds other classes."""


def safe_globals(safe_globals: Iterable[Any]) -> AbstractContextManager[None]:
    """`add_safe_globals` as a `with` block."""
    return nullcontext()


def _is_torch_name(name: object) -> bool:
    return isinstance(name, str | os.PathLike) and os.fsdecode(name).lower().endswith(_TORCH_SUFFIXES)


def _load(file: IO[bytes], map_location: MapLocation) -> Any:
    place = partial(_place, map_location=map_location)
    data = io.BytesIO()
    _read_more(file, data, 9)
    start = data.getvalue()
    if not start:
        raise UnreadableError("it is empty")
    header_size = int.from_bytes(start[:8], "little")
    if len(start) < 9 or (start[8:] == b"{" and header_size <= _MAX_HEADER):
        return _deserialize(_Entries(file, data, header_size), place)

    from pydl import _torch_files

    _read_more(file, data, 32)
    start = data.getvalue()
    if not _torch_files.is_torch_file(start):
        causes = (cause for magic, cause in _LOOKALIKES.items() if start.startswith(magic))
        unknown = f"it is not a safetensors file, nor one from torch.save: it starts with {start[:16]!r}"
        raise UnreadableError(next(causes, unknown))
    _read_more(file, data, sys.maxsize)
    value, unread = _torch_files.read(data.getvalue(), place)
    if unread and file.seekable():
        file.seek(-unread, os.SEEK_CUR)
    return value


def _check_file(f: object, function: str, method: str) -> None:
    if isinstance(f, io.TextIOBase):
        raise InvalidTypeError(f"{function}: the file is open in text mode; open it with mode '{method[0]}b'")
    if not hasattr(f, method):
        raise InvalidTypeError(f"{function}: f must be a path or an open binary file, not {type(f).__name__}")


def _blocks(arrays: Iterable[np.ndarray]) -> Iterator[memoryview]:
    """Their bytes, in pieces between which Ctrl-C is heard."""
    for array in arrays:
        flat = array.ravel().view(np.uint8).data
        for start in range(0, len(flat), _BLOCK):
            yield flat[start : start + _BLOCK]


def _checksum(arrays: dict[str, np.ndarray]) -> int:
    from zlib_ng import zlib_ng  # Its CRC is many times faster than zlib's.

    total = 0
    for block in _blocks(arrays[name] for name in sorted(arrays)):
        total = zlib_ng.crc32(block, total)
    return total


def _serialize(obj: Any, for_torch: bool) -> Iterable[bytes | memoryview]:
    try:
        if for_torch:
            from pydl import _torch_files

            return [_torch_files.serialize(obj)]
        return _to_safetensors(obj)
    except RecursionError:
        raise InvalidValueError("save: the value contains itself or is nested too deeply") from None


def _to_safetensors(obj: Any) -> Iterable[bytes | memoryview]:
    """The file in blocks. The library would build all of it in memory, in one call that Ctrl-C cannot end."""
    import json

    splitter = Splitter()
    tree = splitter.split(obj)
    contents = {"version": FORMAT_VERSION, "crc32": _checksum(splitter.arrays), "value": tree}
    text = json.dumps(contents, separators=(",", ":"), allow_nan=False)
    # The widest elements come first, so that every array is aligned.
    arrays = dict(sorted(splitter.arrays.items(), key=lambda item: (-item[1].itemsize, item[0])))
    entries: dict[str, Any] = {"__metadata__": {_METADATA_KEY: text}}
    end = 0
    for name, array in arrays.items():
        start, end = end, end + array.nbytes
        entries[name] = {"dtype": _TYPE_NAMES[array.dtype], "shape": array.shape, "data_offsets": (start, end)}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > _MAX_HEADER:
        raise InvalidValueError(
            f"save: plain values may take {_MAX_HEADER // 10**6} MB in all; turn long lists into arrays"
        )
    return chain([len(header).to_bytes(8, "little") + header], _blocks(arrays.values()))


def _read_more(file: IO[bytes], data: io.BytesIO, size: int) -> None:
    """Extend `data` to `size` bytes or to the end of the file, in blocks, since a declared size may be false."""
    while data.tell() < size and (block := file.read(min(size - data.tell(), _BLOCK))):
        data.write(block)


class _Entries:
    """The contents of the safetensors file that `data` starts. No byte beyond it is read.

    `tensors` holds those of the `arrays` that lie in a tensor's memory. The library would make two more copies of them.
    """

    def __init__(self, file: IO[bytes], data: io.BytesIO, header_size: int) -> None:
        import json

        self.tensors: dict[str, Tensor] = {}
        self._file, self._size = file, 8 + max(header_size, 1)
        _read_more(file, data, self._size)
        self._position = data.tell()
        if self._position < self._size:
            raise self._cut_short()
        try:
            header = json.loads(data.getvalue()[8 : 8 + header_size].decode())
            self.metadata: dict[str, str] = {**(header.pop("__metadata__", None) or {})}
            if not all(isinstance(text, str) for text in self.metadata.values()):
                raise ValueError("its metadata must be strings")
            order = sorted(header, key=lambda name: header[name]["data_offsets"])
            end = 0
            for name in order:
                end = _end_of(name, header[name], end)
            self._size += end
            arrays = {name: self._read(name, header[name]["dtype"], header[name]["shape"]) for name in order}
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            raise UnreadableError(f"its header is damaged ({error})") from error
        except MemoryError:  # The declared sizes may be false.
            spare = memoryview(bytearray(_BLOCK))
            while self._position < self._size:
                self._fill(spare[: min(self._size - self._position, _BLOCK)])
            raise
        self.arrays = {name: arrays[name] for name in header}

    def _cut_short(self) -> UnreadableError:
        return UnreadableError(f"it is cut short: it has {self._position} bytes and needs at least {self._size}")

    def _fill(self, block: memoryview) -> None:
        while block:
            # A wrapper's `readinto` may be missing, or may go round its `read`.
            if isinstance(self._file, io.BufferedIOBase | io.FileIO):
                count = self._file.readinto(block)
            else:
                count = len(piece := self._file.read(len(block)))
                block[:count] = piece
            if not count:
                raise self._cut_short()
            self._position += count
            block = block[count:]

    def _read(self, name: str, dtype: str, shape: list[int]) -> np.ndarray:
        if dtype in _TENSOR_TYPES and len(shape) <= _MAX_TENSOR_AXES:
            tensor = self.tensors[name] = _C.empty(shape, dtype=_TENSOR_TYPES[dtype])
            array = tensor.numpy()
        else:
            array = np.empty(shape, _stored_type(name, dtype))
        for block in _blocks([array]):
            self._fill(block)
        return from_bfloat16(array.reshape(-1)).reshape(shape) if dtype == "BF16" else array


def _stored_type(name: str, dtype: str) -> np.dtype:
    if dtype != "BF16" and dtype not in ARRAY_TYPES:
        raise UnreadableError(f"{name!r} has the type {dtype}, which pydl cannot convert")
    return np.dtype(ARRAY_TYPES.get(dtype, "uint16"))


def _end_of(name: str, entry: dict[str, Any], start: int) -> int:
    """Where the data of a header's entry ends. It must begin at `start`, and be as long as its shape needs."""
    shape = entry["shape"]
    if type(shape) is not list or len(shape) > _MAX_AXES or not all(type(n) is int and n >= 0 for n in shape):
        raise ValueError(f"the shape of {name!r} is not a list of sizes")
    end = start + math.prod(shape) * _stored_type(name, entry["dtype"]).itemsize
    if entry["data_offsets"] != [start, end] or not all(type(n) is int for n in entry["data_offsets"]):
        raise ValueError(f"{name!r} should lie at bytes {start} to {end} of the data")
    return end


def _deserialize(entries: _Entries, place: Callable[[Tensor, str], Tensor]) -> Any:
    import json

    metadata, joiner = entries.metadata, Joiner(entries.arrays, place, entries.tensors)
    if _METADATA_KEY not in metadata:
        try:
            return {name: place(joiner.take(name), "cpu") for name in list(entries.arrays)}
        except InvalidTypeError as error:
            raise UnreadableError(error) from error
    try:
        contents = json.loads(metadata[_METADATA_KEY])
        if contents["version"] > FORMAT_VERSION:
            raise UnreadableError(
                f"it has format version {contents['version']}, and this pydl reads up to {FORMAT_VERSION}. Upgrade pydl"
            )
        if contents["crc32"] != _checksum(entries.arrays):
            raise UnreadableError("it is damaged: its tensors do not match their checksum")
        return joiner.join(contents["value"])
    except (ValueError, TypeError, LookupError, OverflowError, RuntimeError) as error:
        raise UnreadableError(f"its header is damaged ({error!r})") from error


def _place(tensor: Tensor, saved: str, map_location: MapLocation) -> Tensor:
    target: str | device = saved
    try:
        if callable(map_location):
            if (placed := map_location(tensor, saved)) is not None:
                return placed
        elif isinstance(map_location, Mapping):
            target = map_location.get(saved, saved)
        elif map_location is not None:
            target = map_location
        return tensor.to(device(target))
    except (RuntimeError, ValueError, TypeError) as error:
        raise UnreadableError(
            f"its tensors cannot be put on {target} ({error}). Pass map_location='cpu' to load them on the CPU"
        ) from error
