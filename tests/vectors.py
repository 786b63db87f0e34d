"""Word vectors for tests, in pydl and in gensim."""

import numpy as np

from pydl.models import Embeddings


def random_table(count=300, dim=20, seed=0):
    rng = np.random.default_rng(seed)
    vectors = rng.standard_normal((count, dim)) * rng.uniform(0.1, 10, (count, 1))
    return Embeddings([f"w{row}" for row in range(count)], vectors)


def in_gensim(table):
    from gensim.models import KeyedVectors  # a GPU machine runs some of these tests without it

    peer = KeyedVectors(table.dim)
    peer.add_vectors(table.words, table.vectors)
    return peer


def grouped_table(groups=3, size=12, dim=16):
    """Tight groups. The word g2_5 is the sixth of the third group, and the groups take turns."""
    rng = np.random.default_rng(0)
    words = [f"g{group}_{member}" for member in range(size) for group in range(groups)]
    vectors = np.tile(np.eye(groups, dim), (size, 1)) + 0.05 * rng.standard_normal((len(words), dim))
    return Embeddings(words, vectors * rng.uniform(0.1, 10, (len(words), 1)))


def assert_same(table, words, vectors):
    assert table.words == list(words)
    np.testing.assert_array_equal(table.vectors, np.asarray(vectors, np.float32), strict=True)


def topic_sentences(topics, size, count=300):
    """Each sentence draws on one topic's words. The word t2_5 is the sixth of the third topic."""
    rng = np.random.default_rng(0)
    return [" ".join(f"t{row % topics}_{word}" for word in rng.integers(size, size=8)) for row in range(count)]
