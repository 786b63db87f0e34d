import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from pydl.models import Embeddings
from tests.vectors import grouped_table, random_table


def dots(figure):
    return np.asarray(figure.axes[0].collections[-1].get_offsets())


def test_classes_follow_direction_and_are_numbered_in_order():
    table = grouped_table()
    assert table.cluster(3) == {word: int(word[1]) for word in table}
    assert table.cluster(2, ["g2_0", "g1_0", "g2_1"]) == {"g2_0": 0, "g1_0": 1, "g2_1": 0}
    assert list(table.cluster(3, 4).values()) == [0, 1, 2, 0]
    with pytest.raises(ValueError, match="36 words cannot make 37 classes"):
        table.cluster(37)
    with pytest.raises(ValueError, match="classes"):
        table.cluster(None)


@pytest.mark.parametrize("method", ["tsne", "pca"])
@pytest.mark.parametrize("count", [6, 10, 36])
def test_a_map_keeps_groups_together_at_any_size(method, count):
    figure = grouped_table().plot(count, method=method, clusters=3)
    distances = squareform(pdist(dots(figure)))
    same = np.equal.outer(*[np.arange(count) % 3] * 2)
    assert distances[same].max() < distances[~same].min()
    colours = figure.axes[0].collections[-1].get_facecolors()
    np.testing.assert_array_equal(squareform(pdist(colours)) == 0, same)


def test_pca_keeps_the_distances_of_a_plane():
    angles = np.array([0, 0.3, 1, 2, 4])
    circle = np.stack([np.cos(angles), np.zeros(5), np.sin(angles)], axis=1)
    ratios = pdist(dots(Embeddings(list("abcde"), circle).plot(method="pca"))) / pdist(circle)
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)


@pytest.mark.parametrize("vectors", [[[1], [-1]], [[1], [-1], [2], [-3], [0]], np.ones((5, 3))])
def test_degenerate_tables_can_be_drawn(vectors):
    assert np.isfinite(dots(Embeddings("abcde"[: len(vectors)].replace("", " ").split(), vectors).plot())).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"perplexity": 30}, "perplexity 30 does not suit 10 words"),
        ({"perplexity": 3, "method": "pca"}, "t-SNE"),
        ({"method": "umap"}, "method"),
        ({"words": ["w1"]}, "at least 2"),
        ({"words": ["w1", "nope"]}, "'nope'"),
        ({"words": "map.png"}, "list of words"),
        ({"path": "map.docx"}, "no picture format"),
    ],
)
def test_bad_plots_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        random_table(10).plot(**options)
