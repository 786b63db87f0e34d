"""`save` and `load`: nested tensors and plain values as a safetensors file. docs/files.md has the format."""

import io
import os
from collections.abc import Callable, Mapping
from typing import IO, Any, TypeAlias

import numpy as np

from pydl._C import InvalidTypeError, InvalidValueError, Tensor, device
from pydl._files import StrPath, atomic_write, open_binary
from pydl._tree import ARRAY_TYPES, Joiner, Splitter, to_tensor

__all__ = ["FORMAT_VERSION", "load", "save"]

FORMAT_VERSION = 1

MapLocation: TypeAlias = str | device | Mapping[str, str] | Callable[[Tensor, str], Tensor | None] | None

_METADATA_KEY = "pydl"
_MAX_HEADER = 100_000_000  # The limit of safetensors readers.
_BLOCK = 1 << 24

_PICKLE = (
    "it is a zip archive or a pickle, as torch.save writes, and loading those can run code. Convert it where PyTorch "
    "is installed: safetensors.torch.save_file(torch.load(OLD), NEW)"
)
_LOOKALIKES = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the file itself. Run `git lfs pull`",
    b"PK\x03\x04": _PICKLE,
    **{bytes([0x80, protocol]): _PICKLE for protocol in range(2, 6)},
    b"\x1f\x8b": "it is compressed with gzip. Add .gz to its name",
    b"\x93NUMPY": "it is a NumPy file. Read it with numpy.load",
    b"<": "it is HTML or XML, as a failed download leaves behind",
}


class _UnreadableError(Exception):
    """Why a file cannot be loaded; `load` adds the file's name."""


def save(obj: Any, f: StrPath | IO[bytes]) -> None:
    """Write tensors, NumPy arrays and plain values, nested in dicts, lists, tuples and sets, to a path or binary file.

    A path is replaced only once the new file is complete. To save a module or an optimiser, pass its `state_dict()`.
    """
    if isinstance(f, str | os.PathLike):
        with atomic_write(f) as file:
            file.write(_serialize(obj))
    else:
        _check_file(f, "save", "write")
        f.write(_serialize(obj))


def load(
    f: StrPath | IO[bytes], map_location: MapLocation = None, weights_only: bool = True, *, mmap: bool | None = None
) -> Any:
    """Read what `save` wrote, or another tool's safetensors file as a dict of tensors.

    Tensors return to the device they were saved from, unless `map_location` gives a device, a dict from saved to new
    device names, or a function of (CPU tensor, saved device name). No code in a file is ever run, whatever
    `weights_only` is; `mmap` is accepted and has no effect.
    """
    name = os.fspath(f) if isinstance(f, str | os.PathLike) else getattr(f, "name", "the given file object")
    try:
        if isinstance(f, str | os.PathLike):
            with open_binary(f) as file:
                metadata, arrays = _read(file)
                if file.read(1):
                    raise _UnreadableError("it is damaged: more bytes follow the end of its data")
        else:
            _check_file(f, "load", "read")
            metadata, arrays = _read(f)
        return _deserialize(metadata, arrays, lambda tensor, saved: _place(tensor, saved, map_location))
    except _UnreadableError as error:
        raise InvalidValueError(f"cannot load {name}: {error}") from error.__cause__


def _check_file(f: object, function: str, method: str) -> None:
    if isinstance(f, io.TextIOBase):
        raise InvalidTypeError(f"{function}: the file is open in text mode; open it with mode '{method[0]}b'")
    if not hasattr(f, method):
        raise InvalidTypeError(f"{function}: f must be a path or an open binary file, not {type(f).__name__}")


def _checksum(arrays: dict[str, np.ndarray]) -> int:
    import zlib

    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].reshape(-1).data, total)
    return total


def _serialize(obj: Any) -> bytes:
    import json

    import safetensors.numpy

    splitter = Splitter()
    try:
        tree = splitter.split(obj)
        contents = {"version": FORMAT_VERSION, "crc32": _checksum(splitter.arrays), "value": tree}
        text = json.dumps(contents, separators=(",", ":"), allow_nan=False)
    except RecursionError:
        raise InvalidValueError("save: the value contains itself or is nested too deeply") from None
    try:
        return safetensors.numpy.save(splitter.arrays, {_METADATA_KEY: text})
    except safetensors.SafetensorError as error:
        raise InvalidValueError(
            f"save: {error}. Plain values may take {_MAX_HEADER // 10**6} MB in all; turn long lists into arrays"
        ) from error


def _read_more(file: IO[bytes], data: io.BytesIO, size: int) -> None:
    """Extend `data` to `size` bytes or to the end of the file, in blocks, since a declared size may be false."""
    while data.tell() < size and (block := file.read(min(size - data.tell(), _BLOCK))):
        data.write(block)


def _read(file: IO[bytes]) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    """Read one safetensors file and no byte beyond it. Gives its metadata and its arrays."""
    import json

    import safetensors

    data = io.BytesIO()

    def read_to(size: int) -> None:
        _read_more(file, data, size)
        if data.tell() < size:
            raise _UnreadableError(f"it is cut short: it has {data.tell()} bytes and needs at least {size}")

    _read_more(file, data, 9)
    start = data.getvalue()
    if not start:
        raise _UnreadableError("it is empty")
    header_size = int.from_bytes(start[:8], "little")
    if len(start) == 9 and (start[8:] != b"{" or header_size > _MAX_HEADER):
        start += file.read(32)
        causes = (cause for magic, cause in _LOOKALIKES.items() if start.startswith(magic))
        raise _UnreadableError(next(causes, f"it is not a safetensors file: it starts with {start[:16]!r}"))
    read_to(9)
    read_to(8 + header_size)
    try:
        header = json.loads(data.getvalue()[8:])
        metadata = header.pop("__metadata__", None) or {}
        read_to(8 + header_size + max((entry["data_offsets"][1] for entry in header.values()), default=0))
        entries = dict(safetensors.deserialize(data.getvalue()))
        return metadata, {name: _to_array(name, **entries[name]) for name in header}
    except (ValueError, TypeError, LookupError, RecursionError, safetensors.SafetensorError) as error:
        raise _UnreadableError(f"its header is damaged ({error})") from error


def _to_array(name: str, dtype: str, shape: list[int], data: bytearray) -> np.ndarray:
    if dtype == "BF16":  # The upper half of a float32.
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    if dtype not in ARRAY_TYPES:
        raise _UnreadableError(f"{name!r} has the type {dtype}, which pydl cannot convert")
    return np.frombuffer(data, ARRAY_TYPES[dtype]).reshape(shape)


def _deserialize(
    metadata: dict[str, str], arrays: dict[str, np.ndarray], place: Callable[[Tensor, str], Tensor]
) -> Any:
    import json

    if _METADATA_KEY not in metadata:
        try:
            return {name: place(to_tensor(arrays.pop(name)), "cpu") for name in list(arrays)}
        except InvalidTypeError as error:
            raise _UnreadableError(error) from error
    try:
        contents = json.loads(metadata[_METADATA_KEY])
        if contents["version"] > FORMAT_VERSION:
            raise _UnreadableError(
                f"it has format version {contents['version']}, and this pydl reads up to {FORMAT_VERSION}. Upgrade pydl"
            )
        if contents["crc32"] != _checksum(arrays):
            raise _UnreadableError("it is damaged: its tensors do not match their checksum")
        return Joiner(arrays, place).join(contents["value"])
    except (ValueError, TypeError, LookupError, OverflowError, RuntimeError) as error:
        raise _UnreadableError(f"its header is damaged ({error!r})") from error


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
        raise _UnreadableError(
            f"its tensors cannot be put on {target} ({error}). Pass map_location='cpu' to load them on the CPU"
        ) from error
