import numpy as np
import pytest
from sklearn.decomposition import PCA

from pydl import plot


def test_attention_shows_tokens_as_typed(tmp_path):
    weights = np.array([[0.1, 0.9, 0], [1, 0, 0]])
    (axes,) = plot.attention(["$\\bad$", "b", "</s>"], ["x", "</s>"], weights, path=tmp_path / "a.png").axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["$\\bad$", "b", "</s>"]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["x", "</s>"]
    np.testing.assert_array_equal(axes.images[0].get_array(), weights)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="do not suit"):
        plot.attention(["a", "b"], ["x", "y", "z"], weights)


def test_sentences_lie_at_their_principal_components():
    states = np.random.default_rng(0).normal(size=(6, 5)) * [5, 1, 3, 1, 1]
    dots = np.asarray(plot.sentences(states, list("abcdef")).axes[0].collections[-1].get_offsets())
    for ours, theirs in zip(dots.T, PCA(2).fit_transform(states).T, strict=True):
        assert abs(np.corrcoef(ours, theirs)[0, 1]) == pytest.approx(1)


def test_bleu_by_length_has_a_line_for_each_model(tmp_path):
    groups = [{"shortest": 2, "longest": 10, "bleu": 30.0}, {"shortest": 11, "longest": 15, "bleu": 20.0}]
    (axes,) = plot.bleu_by_length({"$\\a$": groups, "b": {"by_length": groups[:1]}}, path=tmp_path / "a.svg").axes
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[6, 30], [13, 20]], [[6, 30]]]
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["$\\a$", "b"]
