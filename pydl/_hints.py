"""Switches that PyTorch programs set for speed or repeatability, and that leave pydl's results as they are."""

import warnings
from typing import Any

import pydl

_deterministic = False


def compile(model: Any = None, **options: Any) -> Any:
    """Returns `model` itself, whose layers are already fused kernels. It also works as a decorator."""
    return compile if model is None else model


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """On the CPU, ops always give the same bits. A GPU's atomic adds cannot be turned off, so with a GPU this warns."""
    global _deterministic
    _deterministic = bool(mode)
    if mode and pydl.cuda.is_available():
        warnings.warn("on a GPU, ops that add atomically can still vary in their last bits", stacklevel=2)


def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` was last given."""
    return _deterministic


def get_num_interop_threads() -> int:
    """1: ops run one after another, each on `get_num_threads()` threads."""
    return 1


def set_num_interop_threads(count: int) -> None:
    """Has no effect; see `set_num_threads`."""


def set_flush_denormal(mode: bool) -> bool:
    """Has no effect, and says so by returning False. Matrix and training kernels always flush."""
    return False
