"""Images in the forms that users have them, brought to one: an array (N, C, H, W) of a fixed size."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from PIL import Image

import pydl
from pydl import Tensor
from pydl.metrics.labels import Label, as_labels
from pydl.models.base import plain
from pydl.models.checks import check_integer
from pydl.nn import functional as F
from pydl.vision.decode import Picture, decode_images, sample_sizes
from pydl.vision.folders import find_images

# Pixels, (N, H, W) or with channels, or pictures that are yet to be decoded.
Images: TypeAlias = np.ndarray | Sequence[Picture]

LONGEST_ZOOMED_SIDE = 448
_BLOCK_VALUES = 1 << 20
# Prediction takes batches of this many pixels: enough for the kernels, and few enough for the cache.
_PREDICTION_PIXELS = 1 << 17


class Labelled(NamedTuple):
    """Images and a label for each."""

    images: Images
    labels: list[Label]


def is_path(value: Any) -> bool:
    """Whether `value` names a file or a folder."""
    return isinstance(value, str | os.PathLike)


def _is_picture(value: Any) -> bool:
    return is_path(value) or isinstance(value, Image.Image) or hasattr(value, "read")


def _as_array(value: Any) -> np.ndarray:
    return value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)


def as_images(images: Any) -> Images:
    """An array or a tensor as an array, without a copy; a sequence of arrays stacked; pictures as a list."""
    if not isinstance(images, Iterable):
        raise TypeError(f"expected a path, an array or a sequence of images, got {type(images).__name__}")
    if hasattr(images, "__array__") and (array := _as_array(images)).dtype.kind in "buif":
        return array
    items = list(images)
    if not items or all(map(_is_picture, items)):
        return items
    arrays = []
    for row, item in enumerate(items):
        if item is None or isinstance(item, float):
            raise ValueError(f"the image in row {row} is missing")
        if _is_picture(item):
            continue
        if isinstance(item, tuple) and len(item) == 2 and np.ndim(item[1]) == 0:
            raise TypeError("got (image, label) pairs; pass the images and the labels as two arguments")
        arrays.append(_as_array(item))
        if arrays[-1].dtype.kind not in "buif":
            raise TypeError(f"pixels must be numbers, but the image in row {row} has dtype {arrays[-1].dtype}")
        if arrays[-1].shape != arrays[0].shape:
            raise ValueError(
                f"arrays must have one shape, but the first has {arrays[0].shape} and row {row} has "
                f"{arrays[-1].shape}; files and PIL images may differ in size"
            )
    if len(arrays) < len(items):
        raise TypeError("images must be all arrays, or all files and PIL images")
    return np.stack(arrays)


def as_labelled(images: Any, labels: Any, *splits: str) -> Labelled:
    """The data of `fit` or `evaluate`: a path, of which the first of `splits` is taken, or images and labels."""
    if is_path(images):
        images, found = find_images(images, *splits, labelled=labels is None)
        labels = found if labels is None else labels
    elif labels is None:
        raise ValueError("labels are missing: pass images and labels, or the path of a labelled data set")
    data = Labelled(as_images(images), as_labels(labels))
    if len(data.images) != len(data.labels):
        raise ValueError(f"there are {len(data.images)} images but {len(data.labels)} labels")
    if not data.labels:
        raise ValueError("there are no images")
    return data


def _channels_first(array: np.ndarray, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A view (N, C, H, W). `shape`, the (C, H, W) hoped for, settles which axis holds the channels."""
    if array.ndim not in (3, 4) or 0 in array.shape[1:]:
        remedy = "; reshape flat rows with images.reshape(-1, height, width)" if array.ndim == 2 else ""
        raise ValueError(f"images must be (N, H, W), (N, C, H, W) or (N, H, W, C), got shape {array.shape}{remedy}")
    if array.ndim == 3:
        return array[:, None]
    _, first, middle, last = array.shape
    channels_last = last <= 4 < first or last < first == middle
    if shape is not None and (array.shape[1:] == shape) != ((last, first, middle) == shape):
        channels_last = array.shape[1:] != shape
    return array.transpose(0, 3, 1, 2) if channels_last else array


def _blocks(pixels: np.ndarray) -> Iterator[np.ndarray]:
    rows = max(1, _BLOCK_VALUES // pixels[0].size)
    return (pixels[start : start + rows] for start in range(0, len(pixels), rows))


def _white(images: Images) -> int | None:
    """The value of a white pixel: 1, 255, or None for values on some other scale. Refuses NaN and infinity."""
    if not isinstance(images, np.ndarray):
        return 255
    low, high = float(images.min()), float(images.max())
    if not np.isfinite([low, high]).all():
        row = next(row for row, image in enumerate(images) if not np.isfinite(image).all())
        raise ValueError(f"the image in row {row} holds NaN or infinity")
    if low >= 0 and high <= 1:
        return 1
    return 255 if images.dtype == np.uint8 or (low >= 0 and 127 < high <= 255) else None


def _resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if pixels.shape[2:] == size:
        return pixels
    result = np.empty((*pixels.shape[:2], *size), np.uint8 if pixels.dtype == np.uint8 else np.float32)
    for index in np.ndindex(pixels.shape[:2]):
        plane = Image.fromarray(pixels[index].astype(result.dtype))
        result[index] = plane.resize(size[::-1], Image.Resampling.BILINEAR)
    return result


@dataclass(frozen=True)
class PixelFormat:
    """What a network's input looks like, as learnt from the training images."""

    shape: tuple[int, int, int]
    mean: list[float]
    std: list[float]
    white: int | None
    resizes_arrays: bool
    zoom: int = (
        1  # The network sees the pixels enlarged by this factor, and grey ones in as many channels as `mean` has.
    )

    def __post_init__(self) -> None:
        if self.zoom != 1 and not 1 < self.zoom <= LONGEST_ZOOMED_SIDE / max(self.shape[1:]):
            raise ValueError(f"images of {self.shape} cannot be enlarged {self.zoom} times")

    @classmethod
    def learn(cls, images: Images, size: tuple[int, int] | None, longest: int = 128) -> tuple[Self, np.ndarray]:
        """The format of training images, and the images in it.

        `size` replaces their own size. Without it, files are scaled down to at most `longest` pixels a side.
        """
        resizes = size is not None
        if isinstance(images, np.ndarray):
            pixels = _channels_first(images)
            white = _white(pixels)
            pixels = _resized(pixels, size or pixels.shape[2:])
        else:
            if size is None:
                sizes = sample_sizes(images)
                usual = sizes[np.lexsort((sizes[:, 1], sizes.prod(1)))[len(sizes) // 2]]
                height, width = np.ceil(usual * min(usual.max(), longest) / usual.max())
                size = int(height), int(width)
                resizes = bool((sizes != size).any())
            pixels, white = decode_images(images, size), 255

        mean = pixels.mean((0, 2, 3), np.float64)
        squares = sum(np.square(block - mean[:, None, None]).sum((0, 2, 3)) for block in _blocks(pixels))
        std = np.sqrt(squares / pixels[:, 0].size)
        std[std <= 1e-7 * abs(mean)] = 1
        return cls(pixels.shape[1:], mean.tolist(), std.tolist(), white, resizes), pixels

    @property
    def rows(self) -> int:
        """The number of images to run a network on at a time."""
        return max(1, min(1024, _PREDICTION_PIXELS // (self.shape[1] * self.shape[2] * self.zoom**2)))

    def is_one_image(self, array: np.ndarray) -> bool:
        """Whether an array is a lone image, without the axis that counts images."""
        channels, height, width = self.shape
        if channels == 1:
            return array.shape in ((height, width), (height, width, 1))
        return array.ndim == 3 and channels in (array.shape[0], array.shape[2])

    def unlabelled(self, images: Any) -> tuple[Images, bool]:
        """The argument of `predict` as images, and whether they are one image given alone."""
        if is_path(images):
            found = find_images(images, "test", "val", labelled=False).images
            return found, isinstance(found, list) and os.path.isfile(images)
        if _is_picture(images):
            return [images], True
        many = as_images(images)
        return (many[None], True) if isinstance(many, np.ndarray) and self.is_one_image(many) else (many, False)

    def _gain(self, images: Images) -> float:
        """The factor that brings images to the scale of the training images."""
        white = _white(images)
        if white == 1 and isinstance(images, np.ndarray) and images.dtype.kind in "ui":
            return 1  # Whole numbers up to 1 are a dark picture, not fractions of white.
        return self.white / white if self.white and white else 1

    def _conform(self, images: Images) -> np.ndarray:
        channels, height, width = self.shape
        if not isinstance(images, np.ndarray):
            if channels not in (1, 3) or self.white is None:
                reason = f"{channels} channels" if self.white else "values on a scale other than 0 to 1 or 0 to 255"
                raise ValueError(f"the model was trained on arrays with {reason}, so it takes no image files")
            return decode_images(images, (height, width), channels)
        pixels = _channels_first(images, self.shape)
        if pixels.shape[1] != channels or not (self.resizes_arrays or pixels.shape[2:] == (height, width)):
            raise ValueError(
                f"the model takes images of (channels, height, width) {self.shape}, but these are {pixels.shape[1:]}"
            )
        return _resized(pixels, (height, width))

    def chunks(self, images: Images, rows: int) -> Iterator[np.ndarray]:
        """The images in this format, `rows` at a time. Only one chunk is ever decoded or converted."""
        if not len(images):
            return
        gain = self._gain(images)
        for start in range(0, len(images), rows):
            pixels = self._conform(images[start : start + rows])
            yield pixels if gain == 1 else pixels.astype(np.float32) * np.float32(gain)

    def convert(self, images: Images) -> np.ndarray:
        """All the images in this format."""
        return next(self.chunks(images, len(images)))


def as_size(option: Any) -> tuple[int, int] | None:
    """The option `image_size`, one side or two, as (height, width)."""
    if option is None:
        return None
    sides = plain(option) if isinstance(plain(option), list) else [plain(option)] * 2
    for side in sides:
        check_integer("image_size", side, optional=False)
    if len(sides) != 2:
        raise ValueError(f"image_size must be one side or (height, width), got {sides}")
    return sides[0], sides[1]


def to_device(pixels: np.ndarray, device: str | pydl.device) -> Tensor:
    """A batch as a tensor. Bytes stay bytes, which makes the copy to a GPU four times smaller."""
    dtype = np.uint8 if pixels.dtype == np.uint8 else np.float32
    return pydl.from_numpy(np.require(pixels, dtype, ("C_CONTIGUOUS", "WRITEABLE", "ALIGNED"))).to(device)


class Normalizer:
    """Turns a batch of pixels into floats with zero mean and unit variance in each channel."""

    def __init__(self, pixel_format: PixelFormat, device: str | pydl.device) -> None:
        self._zoom = pixel_format.zoom
        self._mean, self._std = (
            pydl.tensor(values, dtype=pydl.float32, device=device).view(-1, 1, 1)
            for values in (pixel_format.mean, pixel_format.std)
        )

    def __call__(self, pixels: Tensor) -> Tensor:
        x = (pixels.float() - self._mean).div_(self._std)
        return x if self._zoom == 1 else F.interpolate(x, scale_factor=self._zoom, mode="bilinear")
