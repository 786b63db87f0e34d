"""Pictures of a captioner's work."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pydl._files import StrPath
from pydl.plot.saving import save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pydl.models.caption.captioner import Attended

__all__ = ["caption_attention"]

# The brightness of a place that gets no attention.
_DIMMEST = 0.15


def caption_attention(
    attended: "Attended", image: Any = None, *, path: StrPath | None = None, title: str = "", columns: int = 6
) -> "Figure":
    """The image, and then for each word of `Captioner.attend` the image lit where the model looked.

    image: the same picture as a file or PIL image, if it is sharper than the model's copy.
    """
    from matplotlib.figure import Figure
    from PIL import Image

    from pydl.vision.decode import open_image

    if image is not None:
        pixels = np.asarray(open_image(image).convert("RGB")) / 255
    else:
        planes = attended.image if len(attended.image) == 3 else attended.image.mean(0, keepdims=True).repeat(3, 0)
        pixels = planes.transpose(1, 2, 0).astype(float)
        pixels = (pixels - min(pixels.min(), 0)) / (pixels.max() - min(pixels.min(), 0) or 1)
    height, width, _ = pixels.shape
    panels = [("image", pixels)]
    for word, weights in zip(attended.words, attended.weights, strict=True):
        light = Image.fromarray(weights / weights.max()).resize((width, height), Image.Resampling.BILINEAR)
        panels.append((word, pixels * (_DIMMEST + (1 - _DIMMEST) * np.asarray(light)[..., None].clip(0, 1))))

    columns = min(columns, len(panels))
    rows = -(-len(panels) // columns)
    panel_height = 1.4 * min(max(height / width, 0.3), 2) + 0.35
    figure = Figure(figsize=(1.4 * columns, panel_height * rows + 0.4 * bool(title)), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for index, (word, panel) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, index, xticks=[], yticks=[])
        axes.imshow(panel)
        axes.set_title(word, parse_math=False, style="normal" if index > 1 else "italic")
    return save(figure, path)
