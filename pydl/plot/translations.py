"""Pictures of translations."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pydl._files import StrPath
from pydl.plot.maps import _families, _shown, words
from pydl.plot.saving import save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["attention", "bleu_by_length", "sentences"]

_MOST_TOKENS = 200
_CELL, _CHARACTER, _MARGIN = 0.24, 0.09, 0.6  # in inches


def _as_typed(texts: Sequence[str]) -> dict[str, Any]:
    return {"parse_math": False, "usetex": False, "family": _families("".join(texts))}


def attention(
    source: Sequence[str], target: Sequence[str], weights: Any, *, path: StrPath | None = None, title: str = ""
) -> "Figure":
    """`weights` (target, source) as a grid between two lists of tokens: `attention(*model.attend(sentence))`."""
    from matplotlib.figure import Figure

    weights = np.asarray(weights, np.float64)
    if weights.shape != (len(target), len(source)) or not weights.size:
        raise ValueError(f"{len(target)} target and {len(source)} source tokens do not suit weights {weights.shape}")
    if max(weights.shape) > _MOST_TOKENS:
        raise ValueError(f"a picture has room for {_MOST_TOKENS} tokens a side, and these are {max(weights.shape)}")
    columns, rows = ([_shown(str(token)) for token in side] for side in (source, target))
    width = _CELL * len(columns) + _CHARACTER * max(map(len, rows)) + _MARGIN
    height = _CELL * len(rows) + _CHARACTER * max(map(len, columns)) + _MARGIN
    figure = Figure(figsize=(width, height), layout="constrained")
    axes, style = figure.subplots(), _as_typed([*columns, *rows, title])
    axes.imshow(weights, cmap="Blues", vmin=0, vmax=1)
    axes.xaxis.tick_top()
    axes.set_xticks(range(len(columns)), columns, rotation=90, **style)
    axes.set_yticks(range(len(rows)), rows, **style)
    axes.tick_params(length=0)
    if title:
        figure.suptitle(title, wrap=True, **style)
    return save(figure, path)


def sentences(
    states: Any,
    texts: Sequence[str],
    groups: Sequence[Any] | np.ndarray | None = None,
    *,
    path: StrPath | None = None,
    title: str = "",
) -> "Figure":
    """A map of `texts` by the first two principal components of their `states` (N, D), as `encode` gives them."""
    states = np.asarray(states, np.float64)
    if states.ndim != 2 or len(states) != len(texts) or min(states.shape) < 2:
        raise ValueError(f"{len(texts)} texts do not suit states {states.shape}; a map needs at least (2, 2)")
    centred = states - states.mean(0)
    components = np.linalg.svd(centred, full_matrices=False)[2][:2]
    return words(centred @ components.T, texts, groups, path=path, title=title)


def bleu_by_length(scores: Mapping[str, Any], *, path: StrPath | None = None, title: str = "") -> "Figure":
    """A line for each name in `scores`, which maps names to the results of `evaluate` or of `metrics.bleu_by_length`.

    One result of `evaluate` can also stand alone.
    """
    from matplotlib.figure import Figure

    named = {"": scores} if "by_length" in scores else scores
    figure = Figure(figsize=(5.5, 3.8), layout="constrained")
    axes, lines, names = figure.subplots(), [], [_shown(str(name)) for name in named]
    for result in named.values():
        groups = result["by_length"] if isinstance(result, Mapping) else result
        middles = [(group["shortest"] + group["longest"]) / 2 for group in groups]
        lines += axes.plot(middles, [group["bleu"] for group in groups], marker="o")
    axes.set(xlabel="tokens in the source", ylabel="BLEU", ylim=(0, None))
    style = _as_typed([*names, title])
    axes.set_title(title, **style)
    if any(names):
        for text in axes.legend(lines, names).get_texts():
            text.set(**style)
    return save(figure, path)
