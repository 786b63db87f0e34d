"""The functions that a model calls after each epoch."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from pydl.models.base import Model, Record

Callback: TypeAlias = Callable[[Any, Record], object]


def as_callbacks(given: Callback | Sequence[Callback] | None) -> list[Callback]:
    """The argument `callbacks` as a list."""
    callbacks = [given] if callable(given) else list(given or [])
    if not all(map(callable, callbacks)):
        raise TypeError(f"callbacks must be functions of (model, record), got {callbacks!r}")
    return callbacks


def should_stop(callbacks: list[Callback], model: Model, record: Record) -> bool:
    """Call every callback, and tell whether one of them returned True."""
    answers = [callback(model, record) for callback in callbacks]
    return any(answer is True or answer is np.True_ for answer in answers)
