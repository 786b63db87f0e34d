"""Tiny files and values under the names that the manual's examples use."""

import csv
import re

import numpy as np

from tests import captioned, images, reviews, tagged

_WORDS = "the stock market fell paris man king woman queen russia river new york a of in rose city france"


def _lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _sentences(count=30, longest=8):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(_WORDS.split(), rng.integers(2, longest))) for _ in range(count)]


def _corpus(path):
    _lines(path, _sentences())


def _even_corpus(path):
    """Every word is common enough to get a vector."""
    rng = np.random.default_rng(0)
    words = [*_WORDS.split(), *(f"w{number}" for number in range(20))]
    _lines(path, (" ".join(rng.permutation(words)) for _ in range(6)))


def _translated(path):
    _lines(path, (sentence.upper() for sentence in _sentences()))


def _table(path):
    with open(path, "w", newline="") as file:
        rows = [(number, *row) for number, row in enumerate(zip(*reviews.reviews(), strict=True))]
        csv.writer(file).writerows([("id", "review", "sentiment"), *rows])


def _photos(path):
    images.write_folder(path, *images.stripes(24))


def _idx(path):
    for split in ("train", "t10k"):
        images.write_idx_pair(path, split, *images.stripes(24))


# The first pattern that fits a word of an example says how that file is made.
_FILES = {
    r"corpus\.txt": _even_corpus,
    r"(train|valid|test|more|sentences|article)\.txt": _corpus,
    r"\w+\.(de|fr|src)": _corpus,
    r"\w+\.(en|tgt)": _translated,
    r"\w+\.gold": lambda path: _lines(path, ["0-0 1-1"] * len(_sentences())),
    r"(train|test)\.csv": _table,
    r"(more-|new-)?photos/": _photos,
    r"flickr8k/": lambda path: captioned.write_flickr(path, *captioned.squares()),
    r"(fashion-)?mnist/": _idx,
    r"shoe\.png": lambda path: images.picture(images.stripes(1)[0][0]).save(path),
    r"eng\.(train|testa|testb)": lambda path: tagged.write_conll(path, *tagged.entities(15)),
    r"[\w-]+\.conllu": lambda path: tagged.write_conllu(path, *tagged.speech(15)),
    r"questions-words\.txt": lambda path: _lines(path, [": family", "man king woman queen"]),
    r"wordsim353\.tsv": lambda path: _lines(path, ["man\twoman\t8", "king\tqueen\t9", "river\tstock\t1"]),
    r"glove[\w.]+\.txt": lambda path: _lines(path, (f"{word} {len(word)} 0.5" for word in _WORDS.split())),
}


def write_files(folder, code):
    """Makes the files that `code` names and that are not there yet."""
    for name in sorted(set(re.findall(r"[\w.-]+/?", code))):
        make = next((make for pattern, make in _FILES.items() if re.fullmatch(pattern, name)), None)
        if make and not (folder / name).exists():
            make(folder / name)


def values():
    """What examples may use without defining it, since it stands for the reader's own data."""
    pixels, labels = images.stripes(24)
    return {"images": pixels, "labels": labels, "new_images": pixels, "test_images": pixels, "test_labels": labels}
