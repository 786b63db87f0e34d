"""Small seeded corpora for the taggers."""

import numpy as np

from pydl.metrics import convert_tags

NAMES = {"PER": ["Ann", "Bob Ray", "Eve", "Al van Dyk"], "LOC": ["Rome", "New York", "Oslo"]}
TEMPLATES = ["PER lives in LOC .", "we gave PER PER .", "LOC is far", "they did n't see PER", "it rains"]
SMALL = {"features": {}, "window": {"dim": 8, "hidden": 24}, "lstm": {"dim": 8, "hidden": 12}}


def entities(count=60, scheme="IOB2", seed=0):
    """Sentences and their tags. Some entities touch another of their type."""
    rng = np.random.default_rng(seed)
    sentences, tags = [], []
    for row in range(count):
        tokens, labels = [], []
        for slot in TEMPLATES[row % len(TEMPLATES)].split():
            words = str(rng.choice(NAMES.get(slot, [slot]))).split()
            tokens += words
            labels += [f"{'I' if at else 'B'}-{slot}" if slot in NAMES else "O" for at in range(len(words))]
        sentences.append(tokens)
        tags.append(convert_tags(labels, scheme))
    return sentences, tags


def speech(count=60, seed=0):
    """The same sentences with plain tags."""
    sentences, _ = entities(count, seed=seed)
    return sentences, [
        ["PROPN" if word[0].isupper() else "PUNCT" if word == "." else "X" for word in words] for words in sentences
    ]


def write_conll(path, sentences, tags):
    rows = (
        "".join(f"{word} {tag}\n" for word, tag in zip(*pair, strict=True))
        for pair in zip(sentences, tags, strict=True)
    )
    path.write_text("\n".join(rows), encoding="utf-8")
    return path


def write_conllu(path, sentences, tags):
    lines = []
    for words, labels in zip(sentences, tags, strict=True):
        lines.append("# text = " + " ".join(words).replace(" n't", "n't").replace(" .", "."))
        for number, (word, tag) in enumerate(zip(words, labels, strict=True), 1):
            lines.append(f"{number}\t{word}\t_\t{tag}\t{tag[0]}" + "\t_" * 5)
        lines.append("")
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path
