from itertools import combinations

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster
from scipy.stats import binom


def test_01_gates(results):
    assert results == {"AND": [0, 0, 0, 1], "OR": [0, 1, 1, 1], "NAND": [1, 1, 1, 0], "XOR": [0, 1, 1, 0]}


def test_01_perceptron(results):
    assert results["AND"][-1] == results["OR"][-1] == 0
    assert min(results["XOR"]) > 0


def test_01_separable(results):
    assert len(results) == 8
    for (dimensions, points), share in results.items():
        # Cover's share is a binomial tail. 400 labellings have a standard error of up to 0.025.
        assert share == pytest.approx(binom.cdf(dimensions - 1, points - 1, 0.5), abs=0.1)


def test_02_radial_basis(results):
    samples, means, learnt = results.values()
    assert learnt[0] > max(samples[0], means[0]) + 0.05
    assert min(samples[-1], means[-1], learnt[-1]) > 0.88


def test_02_parity(results):
    fixed, learnt = results.values()
    assert learnt[32] == fixed[64] == 1
    assert fixed[32] < 0.85


def test_03_living_things(results):
    assert results["right"] == 1
    assert results["items"] == ["pine", "oak", "rose", "daisy", "robin", "canary", "sunfish", "salmon"]
    for size in (4, 2):
        group = fcluster(results["merges"], 8 // size, "maxclust")
        assert all((group[i] == group[j]) == (i // size == j // size) for i, j in combinations(range(8), 2))


def test_04_backpropagation(results):
    assert results["error"] < 1e-5
    assert results["accuracy"] > 0.9


def test_05_batch_sizes(results):
    batch, stochastic, small_batches, falling = results.values()
    assert stochastic["first"] < batch["first"] / 3
    assert batch["last"] < falling["last"] < small_batches["last"] < stochastic["last"] / 10


def test_05_optimisers(results):
    assert results["Newton"] < 15 < results["Nesterov"] < results["momentum"] < results["gradient descent"] / 3
    assert max(results.values()) < 1500


def test_05_saddle(results):
    # The saddles of a linear network lack singular values, here 3 and 1. The largest missing one is the curvature.
    for loss, curvature in ((5, -3), (0.5, -1)):
        plateau = abs(results["losses"] - loss) < 0.01
        assert plateau.sum() > 20
        assert np.median(results["lowest"][plateau]) == pytest.approx(curvature, abs=0.01)
    assert results["lowest"][-1] == pytest.approx(0, abs=1e-3)
    assert max(results["losses"][-1], results["newton"][-1]) < 1e-5
