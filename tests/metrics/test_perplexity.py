import math

import numpy as np
import pytest

from pydl.metrics import perplexity


def test_it_is_one_over_the_geometric_mean():
    assert perplexity(np.log([1 / 2, 1 / 8])) == pytest.approx(4)
    assert perplexity([-1.2], tokens=2, base=10) == pytest.approx(3.981, abs=1e-3)
    assert perplexity([-1, -math.inf]) == perplexity([-1e6]) == math.inf


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"log_probabilities": []}, "one token"), ({"tokens": 0}, "one token"), ({"base": 1}, "base")],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        perplexity(**{"log_probabilities": [-1], **arguments})


def test_probabilities_are_not_taken_for_their_logarithms():
    with pytest.raises(ValueError, match="logarithms"):
        perplexity([0.5, 0.25])
