"""A made-up pair of languages: the target has the source's words in capitals, and the first two change places."""

import numpy as np


def pairs(count, seed=0, words=8, longest=6):
    rng = np.random.default_rng(seed)
    sentences = [[f"w{i}" for i in rng.integers(words, size=rng.integers(2, longest + 1))] for _ in range(count)]
    return [" ".join(s) for s in sentences], [" ".join([s[1], s[0], *s[2:]]).upper() for s in sentences]
