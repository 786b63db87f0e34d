"""The transforms under the names of torchvision's second version, for one image or batch at a time."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

import pydl
from pydl import Tensor
from pydl.vision.transforms import *  # noqa: F403
from pydl.vision.transforms import functional


@dataclass
class ToImage:
    """A PIL image or an array (H, W, C) to a tensor (C, H, W) with the same values. A tensor stays as it is."""

    def __call__(self, pic: Image.Image | np.ndarray | Tensor) -> Tensor:
        return pic if isinstance(pic, Tensor) else functional.pil_to_tensor(pic)


@dataclass
class ToDtype:
    """Converts a tensor. With `scale`, white stays white: 255 in bytes, and 1 in floats."""

    dtype: pydl.dtype
    scale: bool = False

    def __call__(self, image: Tensor) -> Tensor:
        if not isinstance(image, Tensor):
            raise TypeError(f"ToDtype needs a tensor, got {type(image).__name__}; apply ToImage first")
        return functional.convert_image_dtype(image, self.dtype) if self.scale else image.to(self.dtype)
