"""Parallel text in two made-up languages, whose true links are known."""

from contextlib import contextmanager

import numpy as np

import pydl

NOUNS = {"cat": "ku", "dog": "pe", "bird": "zi", "fish": "lo", "horse": "wu", "mouse": "xa", "goat": "vy", "bear": "qo"}
ADJECTIVES = {"red": "mm", "big": "jj", "old": "kk", "shy": "zz", "wet": "qq"}
VERBS = {"sees": "t1", "bites": "t2", "feeds": "t3", "calls": "t4"}
WORDS = {**NOUNS, **ADJECTIVES, **VERBS, ".": "!"}


def pairs(count=300, seed=0):
    """Sources, targets and links. The target puts adjectives after their nouns, and has no word for "the"."""
    rng = np.random.default_rng(seed)
    sources, targets, links = [], [], []
    for _ in range(count):
        words, order = [], []
        for last in (rng.choice(list(VERBS)), "."):
            phrase = [*rng.choice(list(ADJECTIVES), rng.integers(2)), rng.choice(list(NOUNS))]
            words += ["the"] * rng.integers(2)
            order += [*reversed(range(len(words), len(words) + len(phrase))), len(words) + len(phrase)]
            words += [*phrase, last]
        sources.append(" ".join(words))
        targets.append(" ".join(WORDS[words[i]] for i in order))
        links.append(sorted((i, j) for j, i in enumerate(order)))
    return sources, targets, links


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def damaged(state, seed):
    """Changes one array of a model's `state` in place: a number in it, or its length."""
    rng, places = np.random.default_rng(seed), []

    def visit(holder):
        for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            if isinstance(value, np.ndarray) and value.size:
                places.append((holder, key))
            elif isinstance(value, dict | list):
                visit(value)

    visit(state)
    holder, key = places[seed % len(places)]
    array = holder[key] = holder[key].copy()
    if rng.random() < 0.2:
        holder[key] = array[:-1]
    elif array.dtype != np.uint8:
        values = [-1, 0, 1000, np.iinfo(array.dtype).max] if array.dtype.kind == "i" else [-1, 0, 1e30, np.nan, np.inf]
        array.flat[rng.integers(array.size)] = values[rng.integers(len(values))]


@contextmanager
def threads(count):
    before = pydl.get_num_threads()
    pydl.set_num_threads(count)
    try:
        yield
    finally:
        pydl.set_num_threads(before)
