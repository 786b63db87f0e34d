"""Texts as numbers: one-hot rows, word counts and hashed n-grams."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from pydl import _C
from pydl.text.corpus import Block, Corpus
from pydl.text.vocabulary import Vocabulary

BUCKETS = 1 << 21
_MOST_BUCKETS = 1 << 27
_LONGEST_NGRAM = 32


def one_hot(tokens: Iterable[str], vocabulary: Vocabulary) -> np.ndarray:
    """A float32 array (tokens, words) with a 1 at each token's id. An unknown token's row is zero."""
    return (vocabulary.ids(tokens)[:, None] == np.arange(len(vocabulary))).astype(np.float32)


def bag_of_words(texts: Any, vocabulary: Vocabulary, tokenizer: Any = None, *, binary: bool = False) -> np.ndarray:
    """A float32 array (texts, words) of how often each word is in each text, or with `binary` of whether it is."""
    block = Corpus(texts, tokenizer).encode(vocabulary)
    counts = np.zeros((len(block.offsets) - 1, len(vocabulary)), np.float32)
    np.add.at(counts, (block.rows(), block.ids), 1)
    return np.minimum(counts, 1, out=counts) if binary else counts


def _within(value: Any, most: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 1 <= int(value) <= most


def check_ngrams(ngrams: Any, char_ngrams: Any, buckets: Any) -> tuple[int, int]:
    """Raise for arguments that `hash_ngrams` refuses, and return the shortest and longest run of characters."""
    for name, value, most in (("ngrams", ngrams, _LONGEST_NGRAM), ("buckets", buckets, _MOST_BUCKETS)):
        if not _within(value, most):
            raise ValueError(f"{name} must be an integer from 1 to {most}, got {value!r}")
    if not char_ngrams:
        return 0, 0
    lengths = (3, 6) if char_ngrams is True else char_ngrams
    pair = list(lengths) if isinstance(lengths, list | tuple) else [lengths, lengths]
    if len(pair) != 2 or not all(_within(length, _LONGEST_NGRAM) for length in pair) or pair[0] > pair[1]:
        raise ValueError(
            f"char_ngrams must be a length or (shortest, longest), from 1 to {_LONGEST_NGRAM}; got {char_ngrams!r}"
        )
    return int(pair[0]), int(pair[1])


def hash_ngrams(
    texts: Any,
    tokenizer: Any = None,
    *,
    ngrams: int = 2,
    char_ngrams: int | Sequence[int] | None = None,
    buckets: int = BUCKETS,
    vocabulary: Vocabulary | None = None,
    end: int | None = None,
) -> Block:
    """The words and n-grams of each text as ids below `buckets`, which are the same on every machine.

    ngrams: the longest run of words. In runs, the start and the end of a text count as words.
    char_ngrams: a length or (shortest, longest) of runs of the characters of "<word>"; True is (3, 6).
    vocabulary: with one, a word is not hashed: it is `buckets` plus its id, and is left out if it has none.
    end: an id to append to each text.
    """
    shortest, longest = check_ngrams(ngrams, char_ngrams, buckets)
    corpus = Corpus(texts, tokenizer)
    table = None if vocabulary is None else vocabulary._table
    arguments = (corpus._alphabet, table, ngrams, shortest, longest, buckets, end)
    return Block.join(corpus._encode_pieces(lambda pieces: _C._encode_ngrams(pieces, *arguments), whole=True))
