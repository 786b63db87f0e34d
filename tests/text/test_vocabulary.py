import io
import pickle

import numpy as np
import pytest

import pydl
from pydl.text import Corpus, Vocabulary

WORDS = ["b", "new york", "é", "a-long-word-1", "a-long-word-2", "a\0", "a"]


def test_lookups():
    vocabulary = Vocabulary(WORDS)
    assert [vocabulary[word] for word in WORDS] == list(range(7))
    assert list(vocabulary) == vocabulary.words == WORDS
    assert "é" in vocabulary and "e" not in vocabulary and 3 not in vocabulary
    assert vocabulary.ids(["a", "z"], unknown=9).tolist() == [6, 9]
    assert vocabulary.ids(Vocabulary(["z", "é"])).tolist() == [-1, 2]
    with pytest.raises(KeyError, match="z"):
        vocabulary["z"]


def test_words_that_differ_in_one_byte_or_in_length_are_different():
    words = ["a" * before + middle + "a" * after for before in range(14) for middle in "b\0" for after in range(14)]
    assert Corpus([" ".join(words)]).encode(Vocabulary(words)).ids.tolist() == list(range(len(words)))


def test_prune_and_merge():
    vocabulary = Vocabulary(["a", "b", "c", "d"], [2, 5, 1, 2])
    assert vocabulary.prune(2).words == ["b", "a", "d"]
    special = vocabulary.prune(2, max_size=4, first=["<unk>", "c"])
    assert (special.words, special.counts.tolist()) == (["<unk>", "c", "b", "a"], [0, 1, 5, 2])
    merged = vocabulary.merged(Vocabulary(["e", "a"], [7, 1]))
    assert (merged.words, merged.counts.tolist()) == (list("abcde"), [3, 5, 1, 2, 7])
    assert len(vocabulary) == 4 and "e" not in vocabulary


@pytest.mark.parametrize("words", [WORDS, []])
def test_saving_and_pickling(words):
    vocabulary = Vocabulary(words, np.arange(len(words)))
    file = io.BytesIO()
    pydl.save(vocabulary.state(), file)
    file.seek(0)
    for copy in (Vocabulary.from_state(pydl.load(file)), pickle.loads(pickle.dumps(vocabulary))):
        assert (copy.words, copy.counts.tolist()) == (words, list(range(len(words))))


def test_mistakes():
    with pytest.raises(ValueError, match="'a' is in the vocabulary twice"):
        Vocabulary(["a", "b", "a"])
    with pytest.raises(TypeError, match="must be a string, got 1"):
        Vocabulary(["a", 1])
    with pytest.raises(ValueError, match="2 words"):
        Vocabulary(["a", "b"], [1])
    with pytest.raises(ValueError, match="offsets"):
        Vocabulary.from_state({**Vocabulary(["a"]).state(), "starts": np.array([0, 9])})
