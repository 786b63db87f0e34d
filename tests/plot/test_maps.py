from itertools import combinations

import matplotlib
import numpy as np
import pytest

from pydl import plot
from pydl.plot import maps


@pytest.mark.parametrize("spread", [1, 0.01, 0], ids=["scattered", "clumped", "on one spot"])
def test_labels_cover_nothing_and_stay_on_the_page(spread):
    rng = np.random.default_rng(0)
    points = np.concatenate([spread * rng.standard_normal((78, 2)), [[-3, 0], [3, 1]]])
    figure = plot.words(points, ["W" * rng.integers(1, 14) + "g" for _ in points], title="Words")
    axes = figure.axes[0]
    boxes = [text.get_window_extent() for text in (*axes.texts, *figure.texts)]
    assert len(boxes) == 81
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
    dots = axes.transData.transform(axes.collections[-1].get_offsets())
    assert not any(box.count_contains(dots) for box in boxes)


def test_words_appear_as_typed(tmp_path):
    words = ["$x$", r"$\nope{$", "[red]", "<b>&", "_a", "a\nb\0"]
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plot.words(np.arange(12).reshape(6, 2), words, path=tmp_path / "map.SVG", title="$t$")
    drawn = (tmp_path / "map.SVG").read_text()
    for text in ("$x$", r"$\nope{$", "[red]", "&lt;b&gt;&amp;", "_a", r"a\nb\x00", "$t$"):
        assert f">{text}</text>" in drawn


def test_another_font_supplies_missing_characters(tmp_path, recwarn):
    plot.words(np.eye(2), ["\u210a", "a"], path=tmp_path / "map.png")  # in matplotlib's STIX, not in its DejaVu Sans
    assert not recwarn.list
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_only_the_first_words_are_labelled(monkeypatch):
    monkeypatch.setattr(maps, "MOST_LABELS", 3)
    axes = plot.words(np.arange(30).reshape(15, 2), list("abcdefghijklmno"), range(15)).axes[0]
    assert [text.get_text() for text in axes.texts] == ["a", "b", "c"]
    assert len(np.unique(axes.collections[-1].get_facecolors(), axis=0)) == 15
