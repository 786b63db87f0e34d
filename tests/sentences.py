"""Small seeded corpora for the language models."""

import numpy as np


def chain(count, words=12, seed=0):
    """Sentences in which each word mostly decides the next."""
    rng = np.random.default_rng(seed)
    sentences = []
    for _ in range(count):
        ids = [int(rng.integers(words))]
        while rng.random() > 0.15:
            ids.append((ids[-1] + 1) % words if rng.random() < 0.9 else int(rng.integers(words)))
        sentences.append(" ".join(f"w{word}" for word in ids))
    return sentences


def zipf(count, seed=0):
    """Sentences with the spread of frequencies that estimating discounts needs; some are empty."""
    rng = np.random.default_rng(seed)
    return [" ".join(f"w{word}" for word in rng.zipf(1.5, rng.integers(12)) % 400) for _ in range(count)]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path
