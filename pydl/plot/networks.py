"""Pictures of what a convolutional network has learnt."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pydl._files import StrPath
from pydl.plot.saving import save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pydl.nn import Module
    from pydl.vision.units import Patch

__all__ = ["filters", "patches"]


def _around_grey(tile: np.ndarray) -> np.ndarray:
    """Signed values with zero as middle grey, at the largest contrast."""
    return 0.5 + 0.5 * tile / (np.abs(tile).max(initial=0) or 1)


def _draw_tiles(axes: Any, tiles: Sequence[np.ndarray], columns: int, cell: Sequence[int]) -> None:
    """Tiles (C, h, w) with values from 0 to 1, each centred in a `cell`. Other than 3 channels are averaged."""
    height, width = cell
    # Enlarging small tiles keeps the gaps between them thin.
    zoom = -(-24 // max(height, width, 1))
    down, across = zoom * height + 2, zoom * width + 2
    sheet = np.ones((3, -(-len(tiles) // columns) * down, columns * across))
    for index, tile in enumerate(tiles):
        tile = (tile if len(tile) == 3 else tile.mean(0, keepdims=True)).repeat(zoom, 1).repeat(zoom, 2)
        top = index // columns * down + (down - tile.shape[1]) // 2
        left = index % columns * across + (across - tile.shape[2]) // 2
        sheet[:, top : top + tile.shape[1], left : left + tile.shape[2]] = tile
    axes.imshow(sheet.transpose(1, 2, 0).clip(0, 1))
    axes.set(xticks=[], yticks=[], frame_on=False)


def filters(network: "Module", *, path: StrPath | None = None, title: str = "First-layer filters") -> "Figure":
    """The filters of a network's first convolution, row by row, saved to `path` if one is given. Grey is zero."""
    from matplotlib.figure import Figure

    from pydl.vision.units import first_filters

    weights = first_filters(network)
    columns = min(len(weights), 8 * math.ceil(math.sqrt(len(weights)) / 6))
    figure = Figure(figsize=(max(4, 0.45 * columns), 0.45 * -(-len(weights) // columns) + 0.5), layout="constrained")
    figure.suptitle(title, parse_math=False)
    _draw_tiles(figure.add_subplot(), list(map(_around_grey, weights)), columns, weights.shape[2:])
    return save(figure, path)


def patches(
    found: "Mapping[int, Sequence[Patch]]", *, path: StrPath | None = None, title: str = "", columns: int = 4
) -> "Figure":
    """The result of `vision.units.top_patches`: each unit's patches, and below them their projections to pixels."""
    from matplotlib.figure import Figure

    if not found:
        raise ValueError("there are no units to draw")
    # Stretching each channel over all the patches undoes the normalisation of the network's input.
    pixels = np.hstack([patch.pixels.reshape(len(patch.pixels), -1) for unit in found.values() for patch in unit])
    low, span = pixels.min(1)[:, None, None], np.ptp(pixels, axis=1)[:, None, None].clip(1e-12)
    cell = np.max([patch.pixels.shape[1:] for unit in found.values() for patch in unit], axis=0)
    columns = min(columns, len(found))
    rows = -(-len(found) // columns)
    figure = Figure(figsize=(1.7 * columns + 0.3, 3.4 * rows + 0.3), layout="constrained")
    figure.suptitle(title, parse_math=False)
    grid = figure.add_gridspec(2 * rows, columns, wspace=0.1)
    for index, (unit, best) in enumerate(found.items()):
        row, column = divmod(index, columns)
        above, below = (figure.add_subplot(grid[2 * row + half, column]) for half in range(2))
        side = math.ceil(math.sqrt(len(best)))
        _draw_tiles(above, [(patch.pixels - low) / span for patch in best], side, cell)
        _draw_tiles(below, [_around_grey(patch.projection) for patch in best], side, cell)
        above.set_title(f"unit {unit}")
        if not column:
            above.set_ylabel("strongest patches")
            below.set_ylabel("projected to pixels")
    return save(figure, path)
