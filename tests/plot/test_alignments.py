import numpy as np
import pytest

import pydl


def test_links_are_dots_and_gold_cells_are_shaded(tmp_path):
    figure = pydl.plot.alignment("a $b_$", ["x", "y", "z"], [(0, 2), (1, 0)], "0-2 1p1", path=tmp_path / "a.png")
    (axes,) = figure.axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["a", "$b_$"]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["x", "y", "z"]
    assert axes.collections[0].get_offsets().tolist() == [[2, 0], [0, 1]]
    light = np.asarray(axes.images[0].get_array()).mean(axis=2)
    assert light[0, 2] < light[1, 1] < light[0, 0] == 1
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("source", "message"), [("a", "link 1-0 is outside"), ("", "1 to 200"), ("a " * 201, "201")])
def test_what_cannot_be_drawn(source, message):
    with pytest.raises(ValueError, match=message):
        pydl.plot.alignment(source, "x", [(1, 0)])
