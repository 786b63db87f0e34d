"""A batch of images as one picture, under torchvision's names."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from PIL import Image

import pydl
from pydl import Tensor
from pydl._files import StrPath, atomic_write
from pydl.vision.transforms.functional import to_pil_image

__all__ = ["make_grid", "save_image"]


def _stretched(images: Tensor, value_range: tuple[float, float] | None) -> Tensor:
    low, high = value_range or (float(images.min()), float(images.max()))
    return (images.clamp(low, high) - low) / max(high - low, 1e-5)


def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Images (N, C, H, W), or a list of them, tiled `nrow` to a row: (C, H', W'), with grey repeated in 3 channels.

    `normalize` maps `value_range` to 0 to 1; by default that is the range of all images, or with `scale_each` of each.
    """
    images = (tensor if isinstance(tensor, Tensor) else pydl.stack(list(tensor))).detach()
    if not 2 <= images.ndim <= 4 or not images.numel():
        raise ValueError(f"make_grid needs images (N, C, H, W), (C, H, W) or (H, W), got {tuple(images.shape)}")
    if nrow < 1 or padding < 0:
        raise ValueError(f"nrow must be positive and padding not negative, got {nrow} and {padding}")
    images = images[(None,) * (4 - images.ndim)]
    if images.shape[1] == 1:
        images = images.repeat(1, 3, 1, 1)
    if normalize:
        images = pydl.cat([_stretched(part, value_range) for part in images.split(1 if scale_each else len(images))])
    count, channels, height, width = images.shape
    if count == 1:
        return images[0]
    columns = min(nrow, count)
    down, across = height + padding, width + padding
    grid = images.new_full((channels, -(-count // columns) * down + padding, columns * across + padding), pad_value)
    for index, image in enumerate(images):
        top, left = index // columns * down + padding, index % columns * across + padding
        grid[:, top : top + height, left : left + width] = image
    return grid


def save_image(
    tensor: Tensor | Sequence[Tensor], fp: StrPath | IO[bytes], format: str | None = None, **options: Any
) -> None:
    """Write `make_grid(tensor, **options)`, in which floats span 0 to 1, in `format` or that of the file's suffix."""
    grid = make_grid(tensor, **options)
    picture = to_pil_image(grid if grid.dtype == pydl.uint8 else grid.float() + 0.5 / 255)
    if not isinstance(fp, str | os.PathLike):
        picture.save(fp, format)
    elif format := format or Image.registered_extensions().get(Path(fp).suffix.lower()):
        with atomic_write(fp) as file:
            picture.save(file, format)
    else:
        raise ValueError(f"the name {fp} chooses no image format; end it with .png or .jpg, or pass format=")
