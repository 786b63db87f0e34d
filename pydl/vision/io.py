"""Image files as tensors, under torchvision's names."""

from enum import Enum
from io import BytesIO

from pydl import Tensor
from pydl._files import StrPath
from pydl.vision.decode import open_image
from pydl.vision.transforms.functional import pil_to_tensor

__all__ = ["ImageReadMode", "decode_image", "read_image"]


class ImageReadMode(Enum):
    """The channels to give: those of the file (one or three), one, or three."""

    UNCHANGED = None
    GRAY = "L"
    RGB = "RGB"


def decode_image(
    input: StrPath | Tensor, mode: ImageReadMode | str = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = True
) -> Tensor:
    """A file, or a uint8 tensor of its bytes, as a uint8 tensor (C, H, W): upright, and flattened onto white."""
    if isinstance(mode, str):
        if mode.upper() not in ImageReadMode.__members__:
            raise ValueError(f"mode is one of {', '.join(ImageReadMode.__members__)}; got {mode!r}")
        mode = ImageReadMode[mode.upper()]
    if not apply_exif_orientation:
        raise ValueError("photos are always turned upright; apply_exif_orientation=False is not supported")
    image = open_image(BytesIO(input.numpy(force=True).tobytes()) if isinstance(input, Tensor) else input)
    return pil_to_tensor(image.convert(mode.value))


read_image = decode_image
