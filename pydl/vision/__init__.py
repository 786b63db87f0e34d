"""Images: files and data sets, transforms, and well-known networks under torchvision's names."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from pydl.vision.idx import read_idx, write_idx

if TYPE_CHECKING:
    from pydl.vision import datasets, io, models, transforms, units, utils

__all__ = ["datasets", "io", "models", "read_idx", "transforms", "units", "utils", "write_idx"]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
