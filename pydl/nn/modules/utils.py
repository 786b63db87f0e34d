"""Helpers that hand-written layers import from PyTorch."""

from collections.abc import Iterable
from functools import partial
from typing import Any


def _repeated(count: int, value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


_single, _pair, _triple, _quadruple = (partial(_repeated, count) for count in range(1, 5))
