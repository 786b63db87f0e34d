"""Made-up labelled texts, in which one word decides the label."""

import numpy as np

TELLING = {"good": ["fine", "great", "lovely"], "bad": ["awful", "dull", "poor"], "odd": ["weird", "strange", "queer"]}
FILLERS = ["the", "a", "film", "plot", "cast", "was", "is", "very", "quite", "and", "it", "this"]


def reviews(count=90, seed=0):
    rng = np.random.default_rng(seed)
    labels = [list(TELLING)[row % 3] for row in range(count)]
    texts = []
    for label in labels:
        words = [*rng.choice(FILLERS, rng.integers(1, 6)), rng.choice(TELLING[label])]
        texts.append(" ".join(rng.permutation(words)))
    return texts, labels


def write_lines(path, texts, labels):
    path.write_text("".join(f"__label__{label} {text}\n" for text, label in zip(texts, labels, strict=True)))
    return path
