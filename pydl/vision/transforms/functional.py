"""Operations on a PIL image or on a tensor (..., C, H, W). Each gives back the kind it was given."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageOps

import pydl
from pydl import Tensor

Picture: TypeAlias = Image.Image | Tensor
Size: TypeAlias = int | Sequence[int]
Fill: TypeAlias = float | Sequence[float]

_LUMA = (0.2989, 0.587, 0.114)


class InterpolationMode(Enum):
    """How pixels are resampled. The values are Pillow's, whose constants are accepted too."""

    NEAREST = 0
    LANCZOS = 1
    BILINEAR = 2
    BICUBIC = 3
    BOX = 4
    HAMMING = 5
    NEAREST_EXACT = 6


def _resampling(mode: InterpolationMode | int) -> Image.Resampling:
    mode = InterpolationMode(mode)
    return Image.Resampling.NEAREST if mode is InterpolationMode.NEAREST_EXACT else Image.Resampling(mode.value)


def pair(size: Size) -> tuple[int, int]:
    """One size or two as (height, width)."""
    sizes = np.atleast_1d(size).tolist()
    if len(sizes) not in (1, 2) or not all(isinstance(side, int) and side > 0 for side in sizes):
        raise ValueError(f"a size is a positive integer or (height, width), got {size!r}")
    return sizes[0], sizes[-1]


def height_width(img: Picture) -> tuple[int, int]:
    """The size of an image."""
    if isinstance(img, Image.Image):
        return img.height, img.width
    if not isinstance(img, Tensor):
        raise TypeError(f"expected a PIL image or a tensor, got {type(img).__name__}; apply ToTensor to arrays first")
    if img.ndim < 2:
        raise ValueError(f"expected an image (..., H, W), got shape {tuple(img.shape)}")
    return img.shape[-2], img.shape[-1]


def pil_to_tensor(pic: Image.Image | np.ndarray) -> Tensor:
    """A PIL image or an array (H, W) or (H, W, C) as a tensor (C, H, W) with the same values."""
    if not isinstance(pic, Image.Image | np.ndarray):
        raise TypeError(f"expected a PIL image or a NumPy array, got {type(pic).__name__}")
    array = np.asarray(pic)
    if array.ndim not in (2, 3):
        raise ValueError(f"expected an image (H, W) or (H, W, C), got shape {array.shape}")
    return pydl.tensor(np.ascontiguousarray(np.atleast_3d(array).transpose(2, 0, 1)))


def to_tensor(pic: Image.Image | np.ndarray) -> Tensor:
    """Like `pil_to_tensor`, with 8-bit pixels scaled to floats from 0 to 1."""
    tensor = pil_to_tensor(pic.convert("L") if isinstance(pic, Image.Image) and pic.mode == "1" else pic)
    return tensor.to(pydl.get_default_dtype()).div_(255) if tensor.dtype == pydl.uint8 else tensor


def to_pil_image(pic: Tensor | np.ndarray, mode: str | None = None) -> Image.Image:
    """A tensor (C, H, W) or an array (H, W, C) as a PIL image. Floats are taken to span 0 to 1."""
    array = pic.numpy(force=True) if isinstance(pic, Tensor) else pic
    if isinstance(pic, Tensor) and array.ndim == 3:
        array = array.transpose(1, 2, 0)
    if array.ndim not in (2, 3) or np.atleast_3d(array).shape[2] > 4:
        raise ValueError(f"expected one image with at most 4 channels, got shape {tuple(pic.shape)}")
    if array.dtype.kind == "f":
        array = (array.clip(0, 1) * 255).astype(np.uint8)
    image = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    if mode not in (None, image.mode):
        raise ValueError(f"these pixels make an image in mode {image.mode}, not {mode}; convert the result")
    return image


def normalize(tensor: Tensor, mean: Fill, std: Fill, inplace: bool = False) -> Tensor:
    """(tensor - mean) / std, with one mean and deviation for each channel or one for all."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        raise TypeError("normalize needs a float tensor; apply ToTensor first")
    if tensor.ndim < 3:
        raise ValueError(f"normalize needs an image (..., C, H, W), got shape {tuple(tensor.shape)}")
    shift, scale = (np.asarray(values, np.float64).reshape(-1, 1, 1) for values in (mean, std))
    if not {len(shift), len(scale)} <= {1, tensor.shape[-3]}:
        raise ValueError(
            f"normalize got {len(shift)} means and {len(scale)} deviations for {tensor.shape[-3]} channels"
        )
    if not scale.all():
        raise ValueError(f"normalize cannot divide by the deviations {std}")
    shift_by, scale_by = (pydl.tensor(values, dtype=tensor.dtype, device=tensor.device) for values in (shift, scale))
    return tensor.sub_(shift_by).div_(scale_by) if inplace else (tensor - shift_by) / scale_by


def convert_image_dtype(image: Tensor, dtype: pydl.dtype = pydl.float32) -> Tensor:
    """Between uint8, in which white is 255, and the float types, in which it is 1."""
    if not all(kind == pydl.uint8 or kind.is_floating_point for kind in (image.dtype, dtype)):
        raise TypeError(f"pixels are uint8 or floats, so {image.dtype} cannot be scaled to {dtype}")
    if image.dtype.is_floating_point == dtype.is_floating_point:
        return image.to(dtype)
    return image.to(dtype) / 255 if dtype.is_floating_point else (image.clamp(0, 1) * 255.999).to(dtype)


def _floats(tensor: Tensor) -> np.ndarray:
    if tensor.requires_grad and pydl.is_grad_enabled():
        raise ValueError("resampling or recolouring an image has no gradient; detach the tensor first")
    return tensor.float().numpy(force=True)


def _per_plane(tensor: Tensor, change: Callable[[Image.Image], Image.Image]) -> Tensor:
    """Apply a Pillow operation to every channel, in floats."""
    planes = _floats(tensor).reshape(-1, *tensor.shape[-2:])
    changed = np.stack([np.asarray(change(Image.fromarray(plane))) for plane in planes])
    if not tensor.is_floating_point():
        changed = np.rint(changed.clip(0, 255) if tensor.dtype == pydl.uint8 else changed)
    return pydl.from_numpy(changed).view(*tensor.shape[:-2], *changed.shape[1:]).to(tensor.device, tensor.dtype)


def resize(
    img: Picture,
    size: Size,
    interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Picture:
    """Resize to (height, width), or, given one number, so that the shorter side has that length."""
    old_height, old_width = height_width(img)
    height, width = pair(size)
    if np.size(size) == 1:
        short, long = height, height * max(old_height, old_width) // min(old_height, old_width)
        if max_size is not None and long > max_size:
            short, long = max_size * short // long, max_size
        height, width = (long, short) if old_width <= old_height else (short, long)
    elif max_size is not None:
        raise ValueError("max_size applies only when size is one number")
    resampling = _resampling(interpolation)
    if isinstance(img, Image.Image):
        return img.resize((width, height), resampling)
    if InterpolationMode(interpolation) is InterpolationMode.NEAREST:
        # On tensors this mode takes the pixel at a cell's corner, where Pillow takes the one at its centre.
        rows = pydl.arange(height, device=img.device) * old_height // height
        return img.index_select(-2, rows).index_select(-1, pydl.arange(width, device=img.device) * old_width // width)
    if not antialias:
        raise ValueError("resize always antialiases; antialias=False is not supported")
    return _per_plane(img, lambda plane: plane.resize((width, height), resampling))


def _colour(img: Image.Image, fill: Fill) -> Any:
    values = np.broadcast_to(fill, len(img.getbands())).astype(float if img.mode == "F" else int).tolist()
    return tuple(values) if len(values) > 1 else values[0]


def pad(img: Picture, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> Picture:
    """Add a border: one width, (left and right, top and bottom), or (left, top, right, bottom)."""
    height, width = height_width(img)
    if np.size(padding) not in (1, 2, 4) or np.min(padding) < 0:
        raise ValueError(f"padding is 1, 2 or 4 widths, none negative; got {padding!r}")
    if padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(f"padding_mode is 'constant', 'edge', 'reflect' or 'symmetric', got {padding_mode!r}")
    left, top, right, bottom = np.resize(padding, 4).tolist()
    if padding_mode == "constant":
        if isinstance(img, Image.Image):
            return ImageOps.expand(img, (left, top, right, bottom), _colour(img, fill))
        shape = (*img.shape[:-2], top + height + bottom, left + width + right)
        colour = pydl.tensor(np.reshape(fill, (-1, 1, 1) if np.size(fill) > 1 else ()), device=img.device)
        padded = colour.to(img.dtype).expand(shape).clone().contiguous()
        padded[..., top : top + height, left : left + width] = img
        return padded
    mode: Any = padding_mode
    rows, columns = np.pad(np.arange(height), (top, bottom), mode), np.pad(np.arange(width), (left, right), mode)
    if isinstance(img, Tensor):
        tall = img.index_select(-2, pydl.tensor(rows, device=img.device))
        return tall.index_select(-1, pydl.tensor(columns, device=img.device))
    # Cropping makes a canvas that keeps the image's mode and palette.
    canvas = img.crop((0, 0, len(columns), len(rows)))
    pixels = np.asarray(img)[rows][:, columns]
    canvas.frombytes((np.packbits(pixels, axis=1) if img.mode == "1" else pixels).tobytes())
    return canvas


def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """A part of the image. What lies outside it is zero."""
    if isinstance(img, Image.Image):
        return img.crop((left, top, left + width, top + height))
    old_height, old_width = height_width(img)
    border = [max(0, side) for side in (-left, -top, left + width - old_width, top + height - old_height)]
    if any(border):
        return crop(pad(img, border), top + border[1], left + border[0], height, width)
    return img[..., top : top + height, left : left + width]


def center_crop(img: Picture, output_size: Size) -> Picture:
    """The middle of the image."""
    height, width = pair(output_size)
    spare = (old - new for old, new in zip(height_width(img), (height, width), strict=True))
    top, left = (round(extra / 2) if extra >= 0 else -(-extra // 2) for extra in spare)
    return crop(img, top, left, height, width)


def hflip(img: Picture) -> Picture:
    """Mirror left to right."""
    return ImageOps.mirror(img) if isinstance(img, Image.Image) else img.flip(-1)


def vflip(img: Picture) -> Picture:
    """Mirror top to bottom."""
    return ImageOps.flip(img) if isinstance(img, Image.Image) else img.flip(-2)


def rotate(
    img: Picture,
    angle: float,
    interpolation: InterpolationMode | int = InterpolationMode.NEAREST,
    expand: bool = False,
    center: tuple[float, float] | None = None,
    fill: Fill = 0,
) -> Picture:
    """Turn counter-clockwise by `angle` degrees."""

    def turn(image: Image.Image) -> Image.Image:
        return image.rotate(angle, _resampling(interpolation), expand, center, fillcolor=_colour(image, fill))

    return turn(img) if isinstance(img, Image.Image) else _per_plane(img, turn)


def affine(
    img: Picture,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: InterpolationMode | int = InterpolationMode.NEAREST,
    fill: Fill = 0,
    center: Sequence[float] | None = None,
) -> Picture:
    """Shear along x and y, turn clockwise (all in degrees) and scale about the centre, then move by (x, y) pixels."""
    if scale <= 0:
        raise ValueError(f"scale must be positive, got {scale}")
    height, width = height_width(img)
    pivot = np.array((width / 2, height / 2) if center is None else center)
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    along_x, along_y = np.tan(np.radians(np.append(shear, 0)[:2]))
    forward = scale * np.array([[cos, -sin], [sin, cos]]) @ [[1, 0], [-along_y, 1]] @ [[1, -along_x], [0, 1]]
    back = np.linalg.inv(forward)
    matrix = np.column_stack([back, pivot - back @ (pivot + np.asarray(translate))]).ravel().tolist()

    def move(image: Image.Image) -> Image.Image:
        resampling, colour = _resampling(interpolation), _colour(image, fill)
        return image.transform(image.size, Image.Transform.AFFINE, matrix, resampling, fillcolor=colour)

    return move(img) if isinstance(img, Image.Image) else _per_plane(img, move)


def rgb_to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    """The luma (ITU-R 601), in one channel or repeated in three."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"num_output_channels is 1 or 3, got {num_output_channels}")
    if isinstance(img, Image.Image):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if img.ndim < 3 or img.shape[-3] not in (1, 3):
        raise ValueError(f"expected an image (..., 1 or 3, H, W), got shape {tuple(img.shape)}")
    if img.shape[-3] == 3:
        red, green, blue = img.split(1, -3)
        img = (_LUMA[0] * red + _LUMA[1] * green + _LUMA[2] * blue).to(img.dtype)
    return pydl.cat([img] * num_output_channels, -3)


def _recoloured(img: Picture, change: Callable[[np.ndarray], np.ndarray], *, clipped: bool = True) -> Picture:
    """Apply a function of floats (..., C, H, W) in which white is 1."""
    if isinstance(img, Image.Image):
        if img.mode not in ("L", "RGB"):
            raise ValueError(f"expected an image in mode L or RGB, got {img.mode}; convert it first")
        changed = _recoloured(pil_to_tensor(img), change)
        assert isinstance(changed, Tensor)
        return to_pil_image(changed)
    height_width(img)
    if img.ndim < 3 or (clipped and img.shape[-3] not in (1, 3)):
        raise ValueError(f"expected an image (..., 1 or 3, H, W), got shape {tuple(img.shape)}")
    pixels = change(_floats(convert_image_dtype(img)))
    pixels = pixels.clip(0, 1) if clipped else pixels
    return pydl.tensor(np.rint(pixels * 255) if img.dtype == pydl.uint8 else pixels).to(img.device, img.dtype)


def _luma(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.shape[-3] == 1 else (pixels * np.reshape(_LUMA, (3, 1, 1))).sum(-3, keepdims=True)


def _blended(img: Picture, factor: float, other: Callable[[np.ndarray], Any]) -> Picture:
    if factor < 0:
        raise ValueError(f"the factor cannot be negative, got {factor}")
    return _recoloured(img, lambda pixels: factor * pixels + (1 - factor) * other(pixels))


def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    """0 gives black and 1 the image itself."""
    return _blended(img, brightness_factor, lambda pixels: 0)


def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    """0 gives the image's mean grey everywhere, and 1 the image itself."""
    return _blended(img, contrast_factor, lambda pixels: _luma(pixels).mean((-2, -1), keepdims=True))


def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    """0 gives the image in grey, and 1 the image itself."""
    return _blended(img, saturation_factor, _luma)


def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    """Move every hue by this share of the colour wheel, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"hue_factor must be between -0.5 and 0.5, got {hue_factor}")

    def turn(pixels: np.ndarray) -> np.ndarray:
        if pixels.shape[-3] == 1:
            return pixels
        red, green, blue = np.split(pixels, 3, -3)
        value = pixels.max(-3, keepdims=True)
        chroma = value - pixels.min(-3, keepdims=True)
        choices = [green - blue, blue - red + 2 * chroma]
        sixths = np.select([value == red, value == green], choices, red - green + 4 * chroma) / chroma.clip(1e-12)
        places = (sixths + 6 * hue_factor + np.reshape([5, 3, 1], (3, 1, 1))) % 6
        return value - chroma * np.minimum(places, 4 - places).clip(0, 1)

    return _recoloured(img, turn)


def gaussian_blur(img: Picture, kernel_size: Size, sigma: Fill | None = None) -> Picture:
    """Blur with a kernel of odd sides, mirroring the image at its edges. Pairs are (x, y)."""
    sides = pair(kernel_size)
    sigmas = np.resize([0.15 * side + 0.35 for side in sides] if sigma is None else sigma, 2)
    if not all(side % 2 for side in sides) or sigmas.min() <= 0:
        raise ValueError(f"kernel_size must be odd and sigma positive, got {kernel_size} and {sigma}")

    def blur(pixels: np.ndarray) -> np.ndarray:
        for axis, side, deviation in zip((-1, -2), sides, sigmas, strict=True):
            taps = np.exp(-0.5 * np.square((np.arange(side) - side // 2) / deviation))
            padded = pixels.take(np.pad(np.arange(pixels.shape[axis]), side // 2, "reflect"), axis)
            pixels = sliding_window_view(padded, side, axis) @ (taps / taps.sum())
        return pixels

    return _recoloured(img, blur, clipped=False)
