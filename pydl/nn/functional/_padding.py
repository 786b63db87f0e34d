"""Borders around the last axes of a tensor."""

from collections.abc import Sequence

from pydl import _C
from pydl._C import Tensor

__all__ = ["pad"]


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pads by (before, after) on the last axis, then the same for the one before it, and so on; less than 0 crops.

    `mode` is "constant" (with `value`, by default 0), "reflect", "replicate" or "circular".
    """
    return _C._pad(input, pad, mode, value or 0)
