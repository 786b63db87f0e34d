"""Moving the pixels of images into channels, and back."""

from collections.abc import Sequence

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl.nn import _checks
from pydl.nn._checks import Ints
from pydl.nn.functional._padding import pad

__all__ = ["channel_shuffle", "fold", "pixel_shuffle", "pixel_unshuffle", "unfold"]


def _windows(op: str, input: Tensor, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Tensor:
    kernel = _checks.per_axis(op, "kernel_size", kernel_size, 2, 1)
    gap = _checks.per_axis(op, "dilation", dilation, 2, 1)
    top, left = _checks.per_axis(op, "padding", padding, 2, 0)
    step = _checks.per_axis(op, "stride", stride, 2, 1)
    image = pad(input, (left, left, top, top))
    span = ((kernel[0] - 1) * gap[0] + 1, (kernel[1] - 1) * gap[1] + 1)
    if span[0] > image.shape[-2] or span[1] > image.shape[-1]:
        raise InvalidValueError(f"{op}: a window of {span} does not fit the padded image, {tuple(image.shape[-2:])}")
    # (..., C, rows, columns, kh, kw)
    windows = image.unfold(-2, span[0], step[0]).unfold(-2, span[1], step[1])[..., :: gap[0], :: gap[1]]
    return windows.transpose(-4, -2).transpose(-3, -1).flatten(-5, -3).flatten(-2)


def unfold(input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> Tensor:
    """(N, C, H, W) to its sliding windows, (N, C * kh * kw, windows). N may be left out."""
    _checks.axis_count("unfold", input, 3, 4)
    return _windows("unfold", input, kernel_size, dilation, padding, stride).contiguous()


def fold(
    input: Tensor, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """Sums windows (N, C * kh * kw, windows) into an image (N, C, *output_size). N may be left out."""
    _checks.axis_count("fold", input, 2, 3)
    height, width = _checks.per_axis("fold", "output_size", output_size, 2, 1)
    # Pixels are numbered from 1, which leaves 0 to collect what falls on the padding.
    numbers = _C.arange(1, height * width + 1, device=input.device).reshape(1, height, width)
    pixels = _windows("fold", numbers, kernel_size, dilation, padding, stride)
    taps, count = pixels.shape
    if input.shape[-2] % taps or input.shape[-1] != count:
        raise InvalidValueError(f"fold: input must be (N, C * {taps}, {count}) here, not {tuple(input.shape)}")
    leading = (*input.shape[:-2], input.shape[-2] // taps)
    image = _C.zeros((*leading, height * width + 1), dtype=input.dtype, device=input.device)
    image.index_add_(-1, pixels.reshape(-1), input.reshape(*leading, taps * count))
    return image[..., 1:].contiguous().reshape(*leading, height, width)


def _regroup(input: Tensor, split: Sequence[int], order: Sequence[int], merged: Sequence[int]) -> Tensor:
    """Splits the last three axes, reorders the parts and merges them again."""
    leading = input.shape[:-3]
    axes = (*range(len(leading)), *(len(leading) + axis for axis in order))
    return input.reshape(*leading, *split).permute(axes).reshape(*leading, *merged)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., C * r * r, H, W) to (..., C, H * r, W * r)."""
    r = _checks.integer("pixel_shuffle", "upscale_factor", upscale_factor, 1)
    if input.ndim < 3 or input.shape[-3] % (r * r):
        raise InvalidValueError(f"pixel_shuffle: input must be (..., C * {r * r}, H, W), not {tuple(input.shape)}")
    c, h, w = input.shape[-3] // (r * r), input.shape[-2], input.shape[-1]
    return _regroup(input, (c, r, r, h, w), (0, 3, 1, 4, 2), (c, h * r, w * r))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """(..., C, H * r, W * r) to (..., C * r * r, H, W)."""
    r = _checks.integer("pixel_unshuffle", "downscale_factor", downscale_factor, 1)
    if input.ndim < 3 or input.shape[-2] % r or input.shape[-1] % r:
        raise InvalidValueError(f"pixel_unshuffle: input must be (..., C, H * {r}, W * {r}), not {tuple(input.shape)}")
    c, h, w = input.shape[-3], input.shape[-2] // r, input.shape[-1] // r
    return _regroup(input, (c, h, r, w, r), (0, 2, 4, 1, 3), (c * r * r, h, w))


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Deals the channels of (N, C, ...) out from `groups` groups in turn."""
    if _checks.channel_axis("channel_shuffle", input, 3) % _checks.integer("channel_shuffle", "groups", groups, 1):
        raise InvalidValueError(f"channel_shuffle: {input.size(1)} channels do not divide into {groups} groups")
    return input.unflatten(1, (groups, input.size(1) // groups)).transpose(1, 2).reshape(input.shape)
