"""Dropout of whole channels, and for self-normalising networks."""

from pydl import _C
from pydl._C import Tensor
from pydl.nn import _checks

__all__ = ["alpha_dropout", "dropout1d", "dropout2d", "dropout3d"]


def _drop_channels(op: str, input: Tensor, leading: int, p: float, training: bool, inplace: bool) -> Tensor:
    _checks.probability(op, p)
    return _C._drop_channels(input, leading, p, inplace) if training and p else input


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zeroes each channel of (N, C, L) or (C, L) with probability `p`, and divides the others by 1 - p."""
    _checks.axis_count("dropout1d", input, 2, 3)
    return _drop_channels("dropout1d", input, input.ndim - 1, p, training, inplace)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zeroes each channel of (N, C, ...) with probability `p`, and divides the others by 1 - p."""
    _checks.channel_axis("dropout2d", input)
    return _drop_channels("dropout2d", input, 2, p, training, inplace)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zeroes each channel of (N, C, D, H, W) or (C, D, H, W) with probability `p`, and divides the others by 1 - p."""
    _checks.axis_count("dropout3d", input, 4, 5)
    return _drop_channels("dropout3d", input, input.ndim - 3, p, training, inplace)


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Sets elements to the lower limit of SELU with probability `p`, and restores mean 0 and variance 1."""
    _checks.probability("alpha_dropout", p)
    if not training or p == 0:
        return input
    result = _C._alpha_dropout(input, p)
    return input.copy_(result) if inplace else result
