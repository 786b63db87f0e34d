"""Borders around the last axes of a tensor."""

from collections.abc import Sequence

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl.nn import _checks

__all__ = ["pad"]

_MODES = ("constant", "reflect", "replicate", "circular")


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pads by (before, after) on the last axis, then the same for the one before it, and so on; less than 0 crops.

    `mode` is "constant" (with `value`, by default 0), "reflect", "replicate" or "circular".
    """
    _checks.one_of("pad", "mode", mode, _MODES)
    if value and mode != "constant":
        raise InvalidValueError(f"pad: mode {mode!r} takes no value")
    amounts = [amount if type(amount) is int else _checks.integer("pad", "each amount", amount) for amount in pad]
    return _C._pad(input, amounts, _MODES.index(mode), value or 0)
