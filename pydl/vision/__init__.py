"""Images: files and data sets, transforms, and well-known networks under torchvision's names."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from pydl.vision.idx import read_idx, write_idx

if TYPE_CHECKING:
    from pydl.vision import datasets, models, transforms

__all__ = ["datasets", "models", "read_idx", "transforms", "write_idx"]


def __getattr__(name: str) -> ModuleType:
    if name in ("datasets", "models", "transforms"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
