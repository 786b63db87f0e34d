from itertools import pairwise

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from pydl.text import Corpus, Vocabulary, bag_of_words, hash_ngrams, one_hot

TEXTS = ["the cat saw the dog", "", "dog the saw", "é", "the café saw the cat"]


def test_one_hot():
    assert one_hot(["b", "z", "a"], Vocabulary(["a", "b"])).tolist() == [[0, 1], [0, 0], [1, 0]]


@pytest.mark.parametrize("binary", [False, True])
def test_bag_of_words(binary):
    vocabulary = Corpus(TEXTS).count().prune(2)
    oracle = CountVectorizer(analyzer=str.split, vocabulary=vocabulary.words, binary=binary)
    np.testing.assert_array_equal(bag_of_words(TEXTS, vocabulary, binary=binary), oracle.transform(TEXTS).toarray())


def spelled_out(text, ngrams, shortest, longest):
    words = text.split()
    marked = ["<s>", *words, "</s>"] if words else []
    grams = [(word,) for word in words]
    grams += [tuple(marked[i : i + n]) for n in range(2, ngrams + 1) for i in range(len(marked) - n + 1)]
    runs = [
        f"<{word}>"[i : i + n] for word in words for n in range(shortest, longest + 1) for i in range(len(word) + 3 - n)
    ]
    return grams + [run for run in runs if run not in ("", "<", ">")]


def overlaps(bags):
    """For each pair of bags, how many pairs of their members are equal. Renaming the members changes nothing."""
    return [[sum(x == y for x in first for y in second) for second in bags] for first in bags]


@pytest.mark.parametrize(("ngrams", "lengths"), [(1, None), (2, None), (4, None), (1, (1, 2)), (3, (3, 6))])
def test_equal_ngrams_and_only_those_share_an_id(ngrams, lengths):
    ids, offsets, _ = hash_ngrams(TEXTS, ngrams=ngrams, char_ngrams=lengths)
    bags = [ids[start:end].tolist() for start, end in pairwise(offsets)]
    assert overlaps(bags) == overlaps([spelled_out(text, ngrams, *(lengths or (0, 0))) for text in TEXTS])


def test_hashes_never_change_because_saved_models_hold_them():
    ids = hash_ngrams(["a extraordinarily"], ngrams=2, char_ngrams=16).ids
    assert ids.tolist() == [263427, 2012616, 942484, 1754367, 1494858, 534867, 772857]


def test_known_words_follow_the_buckets():
    ids = hash_ngrams(["b z"], buckets=10, vocabulary=Vocabulary(["a", "b"]), end=99).ids
    assert ids[ids >= 10].tolist() == [11, 99] and len(ids) == 5


def test_a_huge_line_of_a_file_is_one_text(tmp_path):
    text = " ".join(map(str, range(50_000)))
    (tmp_path / "a.txt").write_text(text)
    np.testing.assert_array_equal(hash_ngrams(tmp_path / "a.txt").ids, hash_ngrams([text]).ids)


@pytest.mark.parametrize("options", [{"ngrams": 0}, {"char_ngrams": (5, 3)}, {"char_ngrams": "3"}, {"buckets": 2**40}])
def test_mistakes(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        hash_ngrams(TEXTS, **options)
