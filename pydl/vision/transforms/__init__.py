"""Transforms with torchvision's names and arguments. The random ones draw from the generator of `pydl.manual_seed`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

import pydl
from pydl import Tensor
from pydl.vision.transforms import functional
from pydl.vision.transforms.functional import Fill, InterpolationMode, Picture, Size

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "ConvertImageDtype",
    "GaussianBlur",
    "Grayscale",
    "InterpolationMode",
    "Lambda",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToPILImage",
    "ToTensor",
    "functional",
]


def __getattr__(name: str) -> ModuleType:
    if name == "v2":
        return import_module(f"{__name__}.v2")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _uniform(low: float = 0, high: float = 1) -> float:
    return low + (high - low) * float(pydl.rand(1))


def _within(limits: float | Sequence[float]) -> float:
    return _uniform(*limits) if isinstance(limits, Sequence) else _uniform(-limits, limits)


def _offset(room: int) -> int:
    return int(pydl.randint(0, room + 1, (1,)))


def _random_box(img: Picture, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int, int, int] | None:
    """The (top, left, height, width) of a part with a share of the area and a width over height within these ranges."""
    rows, columns = functional.height_width(img)
    for _attempt in range(10):
        area = rows * columns * _uniform(*scale)
        shape = math.exp(_uniform(*map(math.log, ratio)))
        height, width = round(math.sqrt(area / shape)), round(math.sqrt(area * shape))
        if 0 < height <= rows and 0 < width <= columns:
            return _offset(rows - height), _offset(columns - width), height, width
    return None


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

    mode: str | None = None

    def __call__(self, pic: Tensor | np.ndarray) -> Image.Image:
        return functional.to_pil_image(pic, self.mode)


@dataclass
class ConvertImageDtype:
    """Converts a tensor between uint8, in which white is 255, and the float types, in which it is 1."""

    dtype: pydl.dtype

    def __call__(self, image: Tensor) -> Tensor:
        return functional.convert_image_dtype(image, self.dtype)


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
        if box := _random_box(img, self.scale, self.ratio):
            return functional.crop(img, *box)
        rows, columns = functional.height_width(img)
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
        return functional.rotate(img, _within(self.degrees), self.interpolation, self.expand, self.center, self.fill)


@dataclass
class Grayscale:
    """Converts to grey, in one channel or three."""

    num_output_channels: int = 1

    def __call__(self, img: Picture) -> Picture:
        return functional.rgb_to_grayscale(img, self.num_output_channels)


@dataclass
class RandomGrayscale:
    """Converts to grey with probability `p`, keeping the number of channels."""

    p: float = 0.1

    def __call__(self, img: Picture) -> Picture:
        channels = len(img.getbands()) if isinstance(img, Image.Image) else img.shape[-3]
        return functional.rgb_to_grayscale(img, channels) if _uniform() < self.p else img


@dataclass
class RandomApply:
    """Applies all the transforms with probability `p`, and otherwise none."""

    transforms: Sequence[Callable[[Any], Any]]
    p: float = 0.5

    def __call__(self, img: Any) -> Any:
        return Compose(self.transforms)(img) if _uniform() < self.p else img


@dataclass
class RandomChoice:
    """Applies one of the transforms, chosen evenly or by the weights `p`."""

    transforms: Sequence[Callable[[Any], Any]]
    p: Sequence[float] | None = None

    def __call__(self, img: Any) -> Any:
        weights = np.ones(len(self.transforms)) if self.p is None else np.asarray(self.p, float)
        if len(weights) != len(self.transforms):
            raise ValueError(f"there are {len(self.transforms)} transforms, but p has {len(weights)} weights")
        return self.transforms[int(pydl.multinomial(pydl.tensor(weights), 1))](img)


@dataclass
class RandomAffine:
    """Turns, moves by up to shares of (width, height), scales and shears. `shear` has one range, or x's and y's."""

    degrees: float | Sequence[float]
    translate: tuple[float, float] | None = None
    scale: tuple[float, float] | None = None
    shear: float | Sequence[float] | None = None
    interpolation: InterpolationMode | int = InterpolationMode.NEAREST
    fill: Fill = 0
    center: Sequence[float] | None = None

    def __call__(self, img: Picture) -> Picture:
        sides = functional.height_width(img)[::-1]
        moves = [round(_within(share * side)) for share, side in zip(self.translate or (0, 0), sides, strict=True)]
        ranges = np.reshape(self.shear, (-1, 2)).tolist() if isinstance(self.shear, Sequence) else [self.shear or 0]
        angle, scale, shear = _within(self.degrees), _within(self.scale or (1, 1)), list(map(_within, ranges))
        return functional.affine(img, angle, moves, scale, shear, self.interpolation, self.fill, self.center)


@dataclass
class ColorJitter:
    """Changes each property, in a random order, by up to the given share or within a (lowest, highest) pair."""

    brightness: float | Sequence[float] = 0
    contrast: float | Sequence[float] = 0
    saturation: float | Sequence[float] = 0
    hue: float | Sequence[float] = 0

    def __call__(self, img: Picture) -> Picture:
        for index in pydl.randperm(4).tolist():
            name = ("brightness", "contrast", "saturation", "hue")[index]
            if limits := getattr(self, name):
                if name != "hue" and not isinstance(limits, Sequence):
                    limits = max(0, 1 - limits), 1 + limits
                img = getattr(functional, f"adjust_{name}")(img, _within(limits))
        return img


@dataclass
class GaussianBlur:
    """Blurs with a deviation of `sigma` pixels, or one drawn from a (lowest, highest) pair."""

    kernel_size: Size
    sigma: float | Sequence[float] = (0.1, 2.0)

    def __call__(self, img: Picture) -> Picture:
        sigma = _uniform(*self.sigma) if isinstance(self.sigma, Sequence) else self.sigma
        return functional.gaussian_blur(img, self.kernel_size, sigma)


@dataclass
class RandomErasing:
    """With probability `p`, fills a part of a tensor with `value` or "random" noise. `ratio` is height over width."""

    p: float = 0.5
    scale: tuple[float, float] = (0.02, 0.33)
    ratio: tuple[float, float] = (0.3, 3.3)
    value: Fill | str = 0
    inplace: bool = False

    def __call__(self, img: Tensor) -> Tensor:
        if not isinstance(img, Tensor):
            raise TypeError("RandomErasing needs a tensor; apply ToTensor first")
        box = _random_box(img, self.scale, (1 / self.ratio[1], 1 / self.ratio[0])) if _uniform() < self.p else None
        if box is None:
            return img
        top, left, height, width = box
        noise = self.value == "random"
        fill = pydl.randn(img.shape[-3], height, width) if noise else pydl.tensor(self.value).view(-1, 1, 1)
        erased = img if self.inplace else img.clone()
        erased[..., top : top + height, left : left + width] = fill.to(img.device, img.dtype)
        return erased
