"""Moving the pixels of images into channels, and back."""

from pydl import _C
from pydl._C import Tensor
from pydl.nn._checks import Ints

__all__ = ["channel_shuffle", "fold", "pixel_shuffle", "pixel_unshuffle", "unfold"]


def unfold(input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> Tensor:
    """(N, C, H, W) to its sliding windows, (N, C * kh * kw, windows). N may be left out."""
    return _C._unfold(input, kernel_size, dilation, padding, stride)


def fold(
    input: Tensor, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """Sums windows (N, C * kh * kw, windows) into an image (N, C, *output_size). N may be left out."""
    return _C._fold(input, output_size, kernel_size, dilation, padding, stride)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., C * r * r, H, W) to (..., C, H * r, W * r)."""
    return _C._pixel_shuffle(input, upscale_factor)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """(..., C, H * r, W * r) to (..., C * r * r, H, W)."""
    return _C._pixel_unshuffle(input, downscale_factor)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Deals the channels of (N, C, ...) out from `groups` groups in turn."""
    return _C._channel_shuffle(input, groups)
