import numpy as np
import pytest
from sklearn import metrics as oracle

import pydl
from pydl import metrics


@pytest.mark.parametrize("names", [[3, -1, 7, 20], ["cat", "ant", "007", "é"]])
def test_scores_equal_scikit_learns(names):
    rng = np.random.default_rng(0)
    truth, predicted = rng.choice(names[:3], 100), rng.choice(names[1:], 100)
    assert metrics.accuracy(truth, predicted) == oracle.accuracy_score(truth, predicted)
    assert metrics.f1(truth, predicted) == pytest.approx(oracle.f1_score(truth, predicted, average="macro"))
    by_class = dict(zip(sorted(names), oracle.f1_score(truth, predicted, average=None), strict=True))
    assert metrics.f1_by_class(truth, predicted) == pytest.approx(by_class)
    for classes in (None, names[2:0:-1]):
        expected = oracle.confusion_matrix(truth, predicted, labels=classes)
        np.testing.assert_array_equal(metrics.confusion_matrix(truth, predicted, classes), expected)


def test_labels_may_be_tensors_columns_or_iterators():
    assert metrics.accuracy(pydl.tensor([1, 2]), np.array([[1], [3]])) == 0.5
    assert metrics.accuracy(list(pydl.tensor([1, 2])), iter([np.int64(1), 2])) == 1


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ([1], "2 predictions against 1"),
        ([1, None], "row 1 is missing"),
        ([float("nan"), 1], "row 0 is missing"),
        (["a", ""], "row 1 is missing"),
        (np.eye(2), "argmax"),
        ([[1], [2]], "row 0 holds"),
        ("ab", "sequence"),
    ],
)
def test_bad_labels_are_named(truth, message):
    with pytest.raises((ValueError, TypeError), match=message):
        metrics.accuracy(truth, [1, 2])
