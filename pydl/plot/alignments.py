"""Pictures of alignments."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pydl._files import StrPath
from pydl.plot.saving import save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["alignment"]

_MOST_WORDS = 200
_CELL, _LETTER = 0.24, 0.085  # inches
_LONGEST_LABEL = 30


def alignment(
    source: str | Sequence[str],
    target: str | Sequence[str],
    links: Any,
    gold: Any = None,
    *,
    path: StrPath | None = None,
    title: str = "",
) -> "Figure":
    """A grid with a row for each source word, a column for each target word and a dot for each link (i, j).

    The sentences are lists of tokens, or strings to split at white space. The picture is saved to `path` if given.
    gold: an `Alignment`, a line in Pharaoh's form or a list of links. Its sure and its possible cells are shaded.
    """
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    from pydl.text.pharaoh import read_alignments

    sides = [side.split() if isinstance(side, str) else list(side) for side in (source, target)]
    rows, columns = map(len, sides)
    if not (0 < rows <= _MOST_WORDS and 0 < columns <= _MOST_WORDS):
        raise ValueError(f"a picture takes 1 to {_MOST_WORDS} words a side, got {rows} and {columns}")
    given = links, [] if gold is None else gold
    ours, truth = (read_alignments([row], lengths=[(rows, columns)])[0] for row in given)
    labels = [[w if len(w) <= _LONGEST_LABEL else f"{w[: _LONGEST_LABEL - 1]}…" for w in side] for side in sides]
    left, top = (_LETTER * max(map(len, side)) for side in labels)
    size = max(_CELL * columns + left + 0.5, 2.5), _CELL * rows + top + 0.4 + 0.3 * (bool(title) + (gold is not None))
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title, parse_math=False)
    axes = figure.add_subplot()
    cells = np.ones((rows, columns, 3))
    shades = {"possible": (0.87, 0.92, 0.97), "sure": (0.55, 0.73, 0.89)}
    for name, shade in shades.items():
        cells[tuple(np.array(getattr(truth, name), int).reshape(-1, 2).T)] = shade
    axes.imshow(cells, interpolation="nearest")
    axes.scatter([j for _, j in ours.possible], [i for i, _ in ours.possible], s=60, color="black")
    axes.set_yticks(range(rows), labels[0], parse_math=False)
    axes.set_xticks(range(columns), labels[1], rotation=90, parse_math=False)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.hlines(np.arange(rows) - 0.5, -0.5, columns - 0.5, color="0.85", linewidth=0.5)
    axes.vlines(np.arange(columns) - 0.5, -0.5, rows - 0.5, color="0.85", linewidth=0.5)
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    if gold is not None:
        handles = [Patch(color=shades[name], label=name) for name in reversed(shades)]
        figure.legend(handles=handles, loc="outside lower center", ncols=2, frameon=False)
    return save(figure, path)
