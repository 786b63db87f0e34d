"""Checks of options, with messages that name the option."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def check_integer(name: str, value: Any, least: int = 1, *, optional: bool = True) -> None:
    """Passes whole numbers from `least` up, and if the option is `optional` None, which asks for the default."""
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}")


def check_number(name: str, value: Any, below: float = math.inf) -> None:
    """Passes None, which asks for the default, and numbers from 0 up to but not including `below`."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < below):
        limit = "" if below == math.inf else f" and below {below}"
        raise ValueError(f"{name} must be a finite number of at least 0{limit}, got {value!r}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Passes only one of `choices`."""
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
