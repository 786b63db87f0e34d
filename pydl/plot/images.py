"""Pictures of an image classifier's work."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pydl._files import StrPath
from pydl.metrics.labels import as_labels
from pydl.plot.saving import save

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def predictions(
    images: Any,
    predicted: Any,
    truth: Any = None,
    *,
    path: StrPath | None = None,
    title: str = "",
    columns: int = 10,
) -> "Figure":
    """A grid of images (N, H, W) or (N, H, W, 3) under their predicted labels, saved to `path` if one is given.

    With `truth`, a wrong prediction is red and has the true label beside it.
    """
    from matplotlib.figure import Figure

    predicted = as_labels(predicted)
    truth = predicted if truth is None else as_labels(truth)
    if not 0 < len(images) == len(predicted) == len(truth):
        raise ValueError(f"cannot draw {len(images)} images with {len(predicted)} predictions and {len(truth)} labels")
    columns = min(columns, len(images))
    rows = -(-len(images) // columns)
    figure = Figure(figsize=(0.9 * columns, 1.1 * rows + 0.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for index, (image, guess, true) in enumerate(zip(images, predicted, truth, strict=True), 1):
        axes = figure.add_subplot(rows, columns, index, xticks=[], yticks=[])
        axes.imshow(np.asarray(image), cmap="gray_r")
        text, colour = (str(guess), "black") if guess == true else (f"{guess}, not {true}", "tab:red")
        axes.set_title(text, color=colour, parse_math=False)
        axes.spines[:].set_color(colour)
    return save(figure, path)
