"""The two forms in which CIFAR-10's batches are published. Both give pixels (N, 3072) and labels (N,)."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

_PIXELS = 3 * 32 * 32
_CLASSES = 10


def _checked(path: Path, pixels: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if (wrong := labels[~np.isin(labels, range(_CLASSES))]).size:
        raise ValueError(f"{path} is damaged: it holds the label {wrong[0]}")
    return pixels, labels


def read_binary(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """A file of records, each a label and an image."""
    data = np.fromfile(path, np.uint8)
    if not data.size or data.size % (1 + _PIXELS):
        raise ValueError(f"{path} is damaged: {data.size} bytes are not whole records of {1 + _PIXELS}")
    records = data.reshape(-1, 1 + _PIXELS)
    return _checked(path, records[:, 1:], records[:, 0])


class _Inert:
    """Stands in for NumPy's classes and functions, and only keeps the state that the pickle gives it."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if module.partition(".")[0] != "numpy" or name not in ("_reconstruct", "ndarray", "dtype"):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return _Inert


def read_pickled(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """A pickle, as torchvision downloads them. Nothing that it names is imported or called."""
    with open(path, "rb") as file:
        try:
            entries = _Unpickler(file, encoding="bytes").load()
            batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in entries.items()}
            labels = np.fromiter(batch["labels"], np.int64)
            pixels = np.frombuffer(batch["data"].state[-1], np.uint8).reshape(len(labels), _PIXELS)
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise ValueError(f"{path} is damaged, or no batch of CIFAR10: {error!r}") from None
    return _checked(path, pixels, labels)
