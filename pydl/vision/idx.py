"""IDX files, the format of MNIST: a type code, big-endian sizes, then the values."""

import math
import re
import struct
from pathlib import Path
from typing import IO

import numpy as np

from pydl._files import StrPath, atomic_write, open_binary

_DTYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_BLOCK_BYTES = 1 << 22
_NAME = re.compile(
    r"(?P<stem>.*?)(?P<role>images|labels)[-_.](?:idx\d?(?:[-_.]ubyte)?|ubyte)(?P<compression>\.gz|\.bz2|\.xz)?",
    re.IGNORECASE,
)


def read_idx(path: StrPath) -> np.ndarray:
    """The array in an IDX file, which may be compressed (`.gz`, `.bz2`, `.xz`)."""
    with open_binary(path) as file:
        try:
            return _parse(file)
        except ValueError as error:
            raise ValueError(f"cannot read {path} as an IDX file: {error}") from None


def _parse(file: IO[bytes]) -> np.ndarray:
    magic = file.read(4)
    if not magic:
        raise ValueError("it is empty")
    if magic.startswith(b"\x1f\x8b"):
        raise ValueError("it is compressed with gzip; add .gz to its name")
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES or magic[3] == 0:
        raise ValueError(f"it starts with {magic!r}, not with two zero bytes, a type code and the number of axes")
    sizes = file.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise ValueError("it ends within its header")
    shape = struct.unpack(f">{magic[3]}I", sizes)
    dtype = np.dtype(_DTYPES[magic[2]])
    declared = math.prod(shape) * dtype.itemsize

    # Reading in blocks lets memory follow what the file holds, whatever its header declares.
    body = bytearray()
    while len(body) <= declared and (block := file.read(_BLOCK_BYTES)):
        body += block
    if len(body) != declared:
        held = f"only {len(body)}" if len(body) < declared else "more"
        raise ValueError(f"its header declares shape {shape}, which is {declared} bytes, but it holds {held}")
    return np.frombuffer(body, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def write_idx(path: StrPath, array: np.ndarray) -> None:
    """Write a uint8, int8, int16, int32, float32 or float64 array as IDX, compressed if its suffix says so."""
    stored = array.dtype.newbyteorder(">")
    codes = [code for code, dtype in _DTYPES.items() if np.dtype(dtype) == stored]
    if not codes or array.ndim == 0:
        raise ValueError(f"IDX cannot hold an array of dtype {array.dtype} and shape {array.shape}")
    with atomic_write(path) as file:
        file.write(struct.pack(f">HBB{array.ndim}I", 0, codes[0], array.ndim, *array.shape))
        file.write(array.astype(stored).tobytes())


def is_idx(path: Path) -> bool:
    """Whether the file's name is one of those given to IDX files."""
    return re.search(r"[-_.](idx\d?|ubyte)\b", path.name, re.IGNORECASE) is not None


def find_idx(folder: Path, role: str) -> dict[str, Path]:
    """The files of `"images"` or `"labels"` in a folder, by what their names start with: `{"t10k": path}`."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        match = _NAME.fullmatch(path.name)
        if match and match["role"].lower() == role and path.is_file() and not path.name.startswith("."):
            stem = match["stem"].rstrip("-_.").lower()
            if stem not in found or not match["compression"]:
                found[stem] = path
    return found


def find_labels(images: Path) -> Path | None:
    """The file of labels that lies beside a file of images."""
    match = _NAME.fullmatch(images.name)
    return find_idx(images.parent, "labels").get(match["stem"].rstrip("-_.").lower()) if match else None


def read_images(path: Path) -> np.ndarray:
    """An IDX file that must hold images: (N, H, W), or with channels."""
    images = read_idx(path)
    if images.ndim not in (3, 4):
        raise ValueError(f"{path} holds an array of shape {images.shape}, not images (N, H, W)")
    return images


def read_labels(path: Path, count: int) -> np.ndarray:
    """An IDX file that must hold the labels of `count` images, as int64."""
    labels = read_idx(path)
    if labels.ndim != 1 or labels.dtype.kind == "f":
        raise ValueError(f"{path} holds a {labels.dtype} array of shape {labels.shape}, not integer labels (N,)")
    if len(labels) != count:
        raise ValueError(f"{path} holds {len(labels)} labels, but there are {count} images")
    return labels.astype(np.int64)
