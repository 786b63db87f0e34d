"""Maps of words."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pydl._files import StrPath
from pydl.plot import labels
from pydl.plot.saving import save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LABELS = 1000
_LONGEST_LABEL = 100  # characters
_SHAPELESS = re.compile(r"[^\S ]|[\0-\x1f\x7f-\x9f\ud800-\udfff]")
_FONT_SIZE, _TITLE_HEIGHT, _PADDING = 9.0, 30.0, 2.0  # in points, 72 to the inch
_SMALLEST_SIDE = 400.0
_ROOM = 9.0  # the page's area over the labels'
_DPI = 144


def _families(text: str) -> list[str]:
    """The default font, and then installed ones that have the characters which it lacks."""
    from matplotlib import font_manager, rcParams

    def lacking(path: Any, characters: set[str]) -> set[str]:
        font = font_manager.get_font(path)
        return {character for character in characters if not font.get_char_index(ord(character))}

    families = list(rcParams["font.family"])
    missing = lacking(font_manager.findfont(font_manager.FontProperties()), set(text) - {"\n"})
    for entry in font_manager.fontManager.ttflist:
        # The last resort has a mere box for every character.
        if missing and entry.style == "normal" and entry.weight == 400 and not entry.name.startswith("Last Resort"):
            before, missing = missing, lacking(entry.fname, missing)
            families += [entry.name] if missing != before else []
    return families


def _colours(groups: Sequence[Any] | np.ndarray | None, count: int) -> np.ndarray:
    from matplotlib import colormaps, colors

    if groups is None:
        return np.tile(colors.to_rgb("tab:blue"), (count, 1))
    names, members = np.unique(groups, return_inverse=True)
    if len(names) <= 10:
        return colormaps["tab10"](members)[:, :3]
    # Steps of the golden ratio keep the hues of any number of groups apart.
    return colors.hsv_to_rgb(np.stack([members * 0.618 % 1, 0.95 - members % 2 * 0.35, 0.85 - members % 3 * 0.15], 1))


def _shown(word: str) -> str:
    """A word as typed, with escapes for the characters that have no shape."""
    text = _SHAPELESS.sub(lambda match: repr(match[0])[1:-1], word)
    return text if len(text) <= _LONGEST_LABEL else text[:_LONGEST_LABEL] + "…"


def words(
    points: Any,
    names: Sequence[str],
    groups: Sequence[Any] | np.ndarray | None = None,
    *,
    path: StrPath | None = None,
    title: str = "",
) -> "Figure":
    """A dot at each of `points` (N, 2), coloured by `groups` (N,), saved to `path` if one is given.

    The first 1,000 get their `names` beside them. The page grows until those fit without covering each other.
    """
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure

    points = np.asarray(points, np.float64)
    if points.shape != (len(names), 2) or not len(names) or (groups is not None and len(groups) != len(names)):
        raise ValueError(f"cannot draw {len(names)} words with points of shape {points.shape}; each needs one group")
    if not np.isfinite(points).all():
        raise ValueError("cannot draw a point with a NaN or an infinity")
    shown = [_shown(str(name)) for name in names[:MOST_LABELS]]
    colours = _colours(groups, len(names))
    figure = Figure(dpi=_DPI)
    renderer = FigureCanvasAgg(figure).get_renderer()
    style: dict[str, Any] = {"parse_math": False, "usetex": False, "family": _families(title + "".join(shown))}
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    texts = [
        axes.text(0, 0, word, ha="center", va="center", size=_FONT_SIZE, color=ink, **style)
        for word, ink in zip(shown, colours * (0 if groups is None else 0.7), strict=False)
    ]
    sizes = np.array([text.get_window_extent(renderer).size for text in texts]) * 72 / _DPI + _PADDING

    # Both axes get one scale, since only distances mean anything on such a map.
    side = max(math.sqrt(_ROOM * sizes.prod(axis=1).sum()), _SMALLEST_SIDE)
    extent = np.ptp(points, axis=0) / (np.ptp(points, axis=0).max() or 1)
    frame = np.maximum(extent, 0.5)
    scale = side / math.sqrt(frame.prod())
    page = scale * frame + 2 * np.array([sizes[:, 0].max() / 2 + 20, 24])
    centred = points - (points.min(axis=0) + points.max(axis=0)) / 2
    dots = page / 2 + centred * scale / (np.ptp(points, axis=0).max() or 1)

    labelled = dots[: len(texts)]
    centres = labels.place(labelled, sizes, page)
    for text, centre in zip(texts, centres, strict=True):
        text.set_position(centre)
    ends = np.clip(labelled, centres - sizes / 2, centres + sizes / 2)
    far = np.hypot(*(ends - labelled).T) > 2 * labels.DOT_RADIUS
    axes.add_collection(
        LineCollection(np.stack([labelled, ends], axis=1)[far], colors="0.65", linewidths=0.5, zorder=0)
    )
    widths = np.where(np.arange(len(dots)) < len(texts), 1.8, 0.8) * labels.DOT_RADIUS
    axes.scatter(dots[:, 0], dots[:, 1], s=widths**2, c=colours, linewidths=0)

    height = page[1] + (_TITLE_HEIGHT if title else 0)
    figure.set_size_inches(page[0] / 72, height / 72)
    axes.set(xlim=(0, page[0]), ylim=(0, height))
    figure.suptitle(title, y=1 - _TITLE_HEIGHT / 2 / height, va="center", wrap=True, **style)
    return save(figure, path)
