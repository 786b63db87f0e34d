"""Resizing, one axis after another."""

import math
from collections.abc import Sequence

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl._C.nn import adaptive_avg_pool2d
from pydl.nn import _checks
from pydl.nn._checks import Ints
from pydl.nn.functional._pooling import adaptive_avg_pool1d

__all__ = ["interpolate", "upsample", "upsample_bilinear", "upsample_nearest"]

Factors = float | Sequence[float] | None

# The numbers of axes that the input of each mode may have.
_BLENDING = {"linear": (3,), "bilinear": (4,), "bicubic": (4,), "trilinear": (5,)}
_MODES = {"nearest": (3, 4, 5), "nearest-exact": (3, 4, 5), "area": (3, 4), **_BLENDING}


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
    `align_corners` the centres of the corner pixels stay in place, and without it their outer edges.
    """
    _checks.one_of("interpolate", "mode", mode, _MODES)
    _checks.axis_count(f"interpolate({mode})", input, *_MODES[mode])
    if antialias:
        raise NotImplementedError("interpolate: antialias is not supported; mode='area' shrinks without aliasing")
    if mode not in _BLENDING and align_corners is not None:
        raise InvalidValueError(f"interpolate: align_corners has no meaning for mode {mode!r}")
    if mode in _BLENDING and not input.is_floating_point():
        raise InvalidTypeError(f"interpolate: mode {mode!r} needs floating-point input, not {input.dtype.name}")
    old = input.shape[2:]
    if 0 in old:
        raise InvalidValueError(f"interpolate: input {tuple(input.shape)} has no pixels")

    if (size is None) == (scale_factor is None):
        raise InvalidValueError("interpolate: give either size or scale_factor")
    if scale_factor is not None:
        factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(old)
        if len(factors) != len(old):
            raise InvalidValueError(f"interpolate: input {tuple(input.shape)} needs {len(old)} factors, not {factors}")
        size = [math.floor(length * factor) for length, factor in zip(old, factors, strict=True)]
    new = _checks.per_axis("interpolate", "size", size, len(old), 1)
    if mode == "area":
        return adaptive_avg_pool1d(input, new) if input.ndim == 3 else adaptive_avg_pool2d(input, new)

    for axis, (before, after) in enumerate(zip(old, new, strict=True)):
        step = before / after if scale_factor is None or recompute_scale_factor else 1 / factors[axis]
        if mode in _BLENDING:
            input = _blend(input, axis + 2, after, step, bool(align_corners), mode == "bicubic")
        else:
            centres = _C.arange(after, dtype=_C.float32, device=input.device) + (0 if mode == "nearest" else 0.5)
            input = _take(input, axis + 2, centres * step)
    return input


def _take(input: Tensor, axis: int, positions: Tensor) -> Tensor:
    return input.index_select(axis, positions.long().clamp(0, input.shape[axis] - 1))


def _blend(input: Tensor, axis: int, size: int, step: float, align_corners: bool, cubic: bool) -> Tensor:
    if size == input.shape[axis] and not cubic:
        return input.clone()
    outputs = _C.arange(size, dtype=input.dtype, device=input.device)
    if align_corners:
        positions = outputs * ((input.shape[axis] - 1) / max(size - 1, 1))
    else:
        positions = (outputs + 0.5) * step - 0.5
    left = positions.floor()
    t = (positions - left).reshape(size, *[1] * (input.ndim - axis - 1))
    if not cubic:
        return _take(input, axis, left) * (1 - t) + _take(input, axis, left + 1) * t
    # Keys' cubic convolution with a = -0.75, for the taps at distances below and above 1.
    near = [(1.25 * d - 2.25) * d * d + 1 for d in (t, 1 - t)]
    far = [-0.75 * (d - 1) * (d - 2) * (d - 2) for d in (1 + t, 2 - t)]
    first, *rest = (_take(input, axis, left + tap) * w for tap, w in enumerate([far[0], *near, far[1]], -1))
    return sum(rest, first)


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
