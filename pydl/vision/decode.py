"""Image files as 8-bit pixels, the way a viewer shows them."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

import pydl
from pydl._files import StrPath

File: TypeAlias = StrPath | IO[bytes]
Picture: TypeAlias = File | Image.Image

# A file's content, not its suffix, picks the decoder, so formats that Pillow hands to other programs are left out.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
_SIZE_SAMPLES = 255


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    if isinstance(picture, Image.Image):
        yield picture
        return
    name = picture if isinstance(picture, str | os.PathLike) else getattr(picture, "name", "in memory")
    try:
        Image.init()
        with Image.open(picture, formats=[kind for kind in _FORMATS if kind in Image.OPEN]) as image:
            yield image
    except (FileNotFoundError, PermissionError):
        raise
    except UnidentifiedImageError:
        raise ValueError(f"cannot read the image {name}: it is damaged, or not one of {', '.join(_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read the image {name}: {error}") from None


def _eight_bit(image: Image.Image) -> Image.Image:
    """Mode L or RGB. Pillow's own conversion would clip deep pixels and uncover transparent ones."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        white = 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its pixels span {values.min()} to {values.max()}, outside 0 to {white}")
        return Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L") else "RGB")


def open_image(picture: Picture, size: tuple[int, int] | None = None) -> Image.Image:
    """A picture in mode L or RGB: upright, flattened onto white and, given a (height, width), resized to it."""
    with _opened(picture) as image:
        if size and image is not picture:
            # JPEG decodes many times faster at a fraction of its size; four times the target keeps the result sharp.
            image.draft(None, (4 * max(size), 4 * max(size)))
        upright = _eight_bit(ImageOps.exif_transpose(image) or image)
    return upright.resize(size[::-1], Image.Resampling.BILINEAR) if size else upright


def sample_sizes(pictures: Sequence[Picture]) -> np.ndarray:
    """The upright (height, width) of an even sample of the pictures: (K, 2)."""
    sizes = []
    for picture in pictures[:: -(-len(pictures) // _SIZE_SAMPLES)]:
        with _opened(picture) as image:
            # Pillow reports a TIFF's size upright already.
            sideways = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            sizes.append(image.size if sideways else image.size[::-1])
    return np.array(sizes)


def decode_images(pictures: Sequence[Picture], size: tuple[int, int], channels: int | None = None) -> np.ndarray:
    """The pictures as one uint8 array (N, C, H, W), decoded on all threads.

    `channels` is 1 or 3; None means 1 unless some pixel has colour.
    """

    def decode(picture: Picture) -> np.ndarray:
        image = open_image(picture, size)
        if channels == 1 or image.mode == "L":
            return np.asarray(image.convert("L"))[None]
        planes = np.asarray(image).transpose(2, 0, 1)
        return planes[:1] if (planes[1:] == planes[0]).all() else planes

    pixels = np.empty((len(pictures), channels or 1, *size), np.uint8)
    threads = pydl.get_num_threads()
    # A bounded queue keeps memory flat, and lets an error or Ctrl-C end the work at once.
    queue = 64 * threads
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(pictures), queue):
            for row, planes in enumerate(pool.map(decode, pictures[start : start + queue]), start):
                if len(planes) > pixels.shape[1]:
                    pixels = pixels.repeat(3, axis=1)
                pixels[row] = planes
    return pixels
