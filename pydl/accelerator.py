"""Choosing a device without naming its maker: `current_accelerator() if is_available() else "cpu"`."""

from pydl import _C
from pydl.cuda import current_device as current_device_index
from pydl.cuda import (
    current_stream,
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    memory_allocated,
    memory_reserved,
    reset_peak_memory_stats,
    set_stream,
    synchronize,
)
from pydl.cuda import set_device as set_device_index

__all__ = [
    "current_accelerator", "current_device_index", "current_stream", "device_count", "empty_cache", "is_available",
    "max_memory_allocated", "memory_allocated", "memory_reserved", "reset_peak_memory_stats", "set_device_index",
    "set_stream", "synchronize",
]  # fmt: skip


def current_accelerator(check_available: bool = False) -> _C.device | None:
    """`device("cuda")` if there is a GPU to use, and otherwise None."""
    return _C.device("cuda") if is_available() else None
