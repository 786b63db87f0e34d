"""Resizing."""

from collections.abc import Sequence

from pydl import _C
from pydl._C import Tensor
from pydl.nn._checks import Ints

__all__ = ["interpolate", "upsample", "upsample_bilinear", "upsample_nearest"]

Factors = float | Sequence[float] | None


def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the axes after (N, C) to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear" or "area". With
    `align_corners` the centres of the corner pixels stay in place, and without it their outer edges. With
    `antialias`, "bilinear" and "bicubic" average over all the pixels that a shrunken one covers.
    """
    return _C._interpolate(input, size, scale_factor, mode, align_corners, bool(recompute_scale_factor), antialias)


def upsample(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The old name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Ints | None = None, scale_factor: Factors = None) -> Tensor:
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Ints | None = None, scale_factor: Factors = None) -> Tensor:
    return interpolate(input, size, scale_factor, "bilinear", True)
