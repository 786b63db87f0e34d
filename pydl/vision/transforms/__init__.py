"""Transforms with torchvision's names and arguments. The random ones draw from the generator of `pydl.manual_seed`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

import pydl
from pydl import Tensor
from pydl.vision.transforms import functional
from pydl.vision.transforms.functional import Fill, InterpolationMode, Picture, Size

__all__ = [
    "CenterCrop",
    "Compose",
    "Grayscale",
    "InterpolationMode",
    "Lambda",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToPILImage",
    "ToTensor",
    "functional",
]


def _uniform(low: float = 0, high: float = 1) -> float:
    return low + (high - low) * float(pydl.rand(1))


def _offset(room: int) -> int:
    return int(pydl.randint(0, room + 1, (1,)))


@dataclass
class Compose:
    """Applies transforms in turn."""

    transforms: Sequence[Callable[[Any], Any]]

    def __call__(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img


@dataclass
class Lambda:
    """Applies a function."""

    lambd: Callable[[Any], Any]

    def __call__(self, img: Any) -> Any:
        return self.lambd(img)


@dataclass
class ToTensor:
    """A PIL image or an array (H, W, C) to a tensor (C, H, W), with 8-bit pixels scaled to 0 to 1."""

    def __call__(self, pic: Image.Image | np.ndarray) -> Tensor:
        return functional.to_tensor(pic)


@dataclass
class PILToTensor:
    """A PIL image to a tensor (C, H, W) with the same values."""

    def __call__(self, pic: Image.Image) -> Tensor:
        return functional.pil_to_tensor(pic)


@dataclass
class ToPILImage:
    """A tensor (C, H, W) or an array (H, W, C) to a PIL image."""

    def __call__(self, pic: Tensor | np.ndarray) -> Image.Image:
        return functional.to_pil_image(pic)


@dataclass
class Normalize:
    """Subtracts each channel's mean and divides by its deviation."""

    mean: Fill
    std: Fill
    inplace: bool = False

    def __call__(self, tensor: Tensor) -> Tensor:
        return functional.normalize(tensor, self.mean, self.std, self.inplace)


@dataclass
class Resize:
    """Resizes to (height, width), or, given one number, so that the shorter side has that length."""

    size: Size
    interpolation: InterpolationMode | int = InterpolationMode.BILINEAR
    max_size: int | None = None
    antialias: bool | None = True

    def __call__(self, img: Picture) -> Picture:
        return functional.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


@dataclass
class Pad:
    """Adds a border: one width, (left and right, top and bottom), or (left, top, right, bottom)."""

    padding: Size
    fill: Fill = 0
    padding_mode: str = "constant"

    def __call__(self, img: Picture) -> Picture:
        return functional.pad(img, self.padding, self.fill, self.padding_mode)


@dataclass
class CenterCrop:
    """Takes the middle of the image."""

    size: Size

    def __call__(self, img: Picture) -> Picture:
        return functional.center_crop(img, self.size)


@dataclass
class RandomCrop:
    """Pads the image if asked to, then takes a part of it from a random place."""

    size: Size
    padding: Size | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: str = "constant"

    def __call__(self, img: Picture) -> Picture:
        height, width = functional.pair(self.size)
        if self.padding is not None:
            img = functional.pad(img, self.padding, self.fill, self.padding_mode)
        rows, columns = functional.height_width(img)
        if rows < height or columns < width:
            if not self.pad_if_needed:
                raise ValueError(f"cannot crop {height}x{width} from {rows}x{columns}; pass pad_if_needed=True")
            img = functional.pad(img, (max(0, width - columns), max(0, height - rows)), self.fill, self.padding_mode)
            rows, columns = functional.height_width(img)
        return functional.crop(img, _offset(rows - height), _offset(columns - width), height, width)


@dataclass
class RandomResizedCrop:
    """Takes a part with a random share of the area (`scale`) and shape (`ratio`, width over height), and resizes it."""

    size: Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: InterpolationMode | int = InterpolationMode.BILINEAR
    antialias: bool | None = True

    def _part(self, img: Picture) -> Picture:
        rows, columns = functional.height_width(img)
        for _attempt in range(10):
            area = rows * columns * _uniform(*self.scale)
            ratio = math.exp(_uniform(*map(math.log, self.ratio)))
            height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < height <= rows and 0 < width <= columns:
                return functional.crop(img, _offset(rows - height), _offset(columns - width), height, width)
        # A very long image has no room for most draws: take the largest middle part of an allowed shape.
        height, width = min(rows, round(columns / min(self.ratio))), min(columns, round(rows * max(self.ratio)))
        return functional.center_crop(img, (height, width))

    def __call__(self, img: Picture) -> Picture:
        return functional.resize(self._part(img), functional.pair(self.size), self.interpolation, None, self.antialias)


@dataclass
class RandomHorizontalFlip:
    """Mirrors left to right with probability `p`."""

    p: float = 0.5

    def __call__(self, img: Picture) -> Picture:
        return functional.hflip(img) if _uniform() < self.p else img


@dataclass
class RandomVerticalFlip:
    """Mirrors top to bottom with probability `p`."""

    p: float = 0.5

    def __call__(self, img: Picture) -> Picture:
        return functional.vflip(img) if _uniform() < self.p else img


@dataclass
class RandomRotation:
    """Turns by an angle between -`degrees` and `degrees`, or within a (lowest, highest) pair."""

    degrees: float | Sequence[float]
    interpolation: InterpolationMode | int = InterpolationMode.NEAREST
    expand: bool = False
    center: tuple[float, float] | None = None
    fill: Fill = 0

    def __call__(self, img: Picture) -> Picture:
        low, high = self.degrees if isinstance(self.degrees, Sequence) else (-self.degrees, self.degrees)
        return functional.rotate(img, _uniform(low, high), self.interpolation, self.expand, self.center, self.fill)


@dataclass
class Grayscale:
    """Converts to grey, in one channel or three."""

    num_output_channels: int = 1

    def __call__(self, img: Picture) -> Picture:
        return functional.rgb_to_grayscale(img, self.num_output_channels)
