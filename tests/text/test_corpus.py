import bz2
import gzip
import io
import lzma
import sys
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import pydl
from pydl.text import Corpus, Tokenizer, Vocabulary, WordCounter

LINES = ["the café is  open", "", "The end\tof the day"]
TOKENS = [line.split() for line in LINES]


def decoded(block, vocabulary):
    return [[vocabulary.words[i] for i in block.ids[start:end]] for start, end in pairwise(block.offsets)]


def read(corpus):
    vocabulary = corpus.count()
    return decoded(corpus.encode(vocabulary), vocabulary)


@pytest.fixture(scope="module")
def sentences():
    """Enough for many pieces and blocks, with one line longer than a block."""
    rng = np.random.default_rng(0)
    words = [f"{'wörter' * (i % 4)}{i}" for i in range(5000)]
    lengths = [*rng.integers(0, 30, 2000), 60_000, *rng.integers(1, 30, 500)]
    return [[words[i] for i in rng.zipf(1.2, length) % len(words)] for length in lengths]


@pytest.mark.parametrize("threads", [1, 3])
def test_counts_and_ids_of_a_large_file(tmp_path, sentences, threads, request):
    request.addfinalizer(lambda usual=pydl.get_num_threads(): pydl.set_num_threads(usual))  # noqa: B008
    pydl.set_num_threads(threads)
    path = tmp_path / "corpus.txt"
    path.write_text("\n".join(map(" ".join, sentences)), encoding="utf-8")
    corpus, expected = Corpus(path), Counter(word for sentence in sentences for word in sentence)
    vocabulary = corpus.count()
    assert list(zip(vocabulary.words, vocabulary.counts, strict=True)) == expected.most_common()
    assert corpus.sentences == Corpus(path).sentences == len(sentences)
    assert decoded(corpus.encode(vocabulary), vocabulary) == list(corpus) == sentences

    counter = WordCounter()
    blocks = list(corpus.blocks(counter, end=-1, size=1))
    assert any(block.unfinished for block in blocks) and max(len(block.ids) for block in blocks) < 30_000
    assert counter.vocabulary().words == list(expected)
    ids = {word: index for index, word in enumerate(expected)}
    assert np.concatenate([block.ids for block in blocks]).tolist() == [
        i for sentence in sentences for i in (*map(ids.get, sentence), -1)
    ]


def test_a_large_iterator_is_read_many_times(sentences):
    assert read(Corpus(iter(sentences))) == sentences


@pytest.mark.parametrize(
    "make",
    [
        lambda: LINES,
        lambda: TOKENS,
        lambda: (LINES[0], [], tuple(TOKENS[2])),
        lambda: iter(TOKENS),
        lambda: io.StringIO("\n".join(LINES)),
        lambda: np.array(LINES),
        lambda: pd.Series(LINES, index=[7, 3, 5]),
        lambda: pd.DataFrame({"id": [1, 2, 3], "Text": LINES}),
        lambda: Corpus(iter(LINES)),
    ],
)
def test_kinds_of_sequences(make):
    assert read(Corpus(make())) == TOKENS


@pytest.mark.parametrize(
    ("suffix", "compress"), [("", bytes), (".gz", gzip.compress), (".bz2", bz2.compress), (".xz", lzma.compress)]
)
@pytest.mark.parametrize(("start", "newline", "end"), [("", "\n", ""), ("\ufeff", "\r\n", "\r\n"), ("", "\r", "\r")])
def test_kinds_of_files(tmp_path, suffix, compress, start, newline, end):
    path = tmp_path / f"corpus.txt{suffix}"
    path.write_bytes(compress((start + newline.join(LINES) + end).encode()))
    assert read(Corpus(path)) == TOKENS


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(LINES).encode())))
    assert read(Corpus("-")) == TOKENS
    assert not sys.stdin.closed


def test_another_encoding(tmp_path):
    path = tmp_path / "old.txt"
    path.write_text("\n".join(LINES), encoding="cp1252")
    assert read(Corpus(path, encoding="cp1252")) == TOKENS
    with pytest.raises(ValueError, match=r"old\.txt is not utf-8 text, near b'the caf.*encoding="):
        Corpus(path).count()
    with pytest.raises(ValueError, match="no text encoding called 'klingon'"):
        Corpus(path, encoding="klingon").count()


def test_a_column(tmp_path):
    path = tmp_path / "posts.csv"
    path.write_text('id;body\n1;"two\nlines"\n2;a, b\n')
    assert read(Corpus(path, column="body")) == [["two", "lines"], ["a,", "b"]]
    with pytest.raises(ValueError, match="no column called 'text'; its columns are 'id', 'body'"):
        Corpus(path).count()


def test_token_lists_are_not_split_and_strings_are_not_cut_at_newlines():
    corpus = Corpus([["New York", "", "U.S."], "U.S.\nA"], Tokenizer(lowercase=True, punctuation="drop"))
    assert read(corpus) == [["new york", "u.s."], ["u", "s", "a"]]


def test_a_corpus_takes_a_tokenizer_unless_it_has_one():
    splitting = Corpus(Corpus({"body": ["a,b"]}, column="body"), Tokenizer(punctuation="split"))
    assert read(splitting) == read(Corpus(splitting)) == [["a", ",", "b"]]
    with pytest.raises(ValueError, match="has the tokenizer"):
        Corpus(splitting, Tokenizer(lowercase=True))


def test_a_function_as_tokenizer(tmp_path):
    (tmp_path / "a.txt").write_text("a b|c\nd\n")
    assert read(Corpus(tmp_path / "a.txt", lambda text: text.split("|"))) == [["a b", "c"], ["d"]]


def test_unknown_words_and_ends():
    corpus, vocabulary = Corpus(["a z b", ""]), Vocabulary(["a", "b"])
    assert corpus.encode(vocabulary).ids.tolist() == [0, 1]
    block = corpus.encode(vocabulary, unknown=7, end=9)
    assert (block.ids.tolist(), block.offsets.tolist()) == ([0, 7, 1, 9, 9], [0, 4, 5])
    taken = block.take(np.array([1, 0]))
    assert (taken.ids.tolist(), taken.offsets.tolist()) == ([9, 0, 7, 1, 9], [0, 1, 5])


def test_nothing():
    assert len(Corpus([]).count()) == 0
    assert Corpus([]).encode(Vocabulary()).offsets.tolist() == [0]


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (None, ValueError, "row 40 is missing"),
        (np.nan, ValueError, "row 40 is missing"),
        (pd.NA, ValueError, "row 40 is missing"),
        (42, TypeError, "row 40 holds 42"),
        (b"bytes", TypeError, "row 40 holds b'bytes'"),
        (["a", None], TypeError, "row 40 holds"),
        ("\udcff", ValueError, "row 40 is not valid Unicode"),
    ],
)
def test_a_bad_row_is_named(value, error, message):
    with pytest.raises(error, match=message):
        Corpus(["fine"] * 40 + [value]).count()


def test_a_source_that_runs_dry_or_fails_is_never_taken_for_a_short_one():
    class Once:
        lines = iter(LINES)

        def __iter__(self):
            return self.lines

    with pytest.raises(ValueError, match="changed between two passes, from 3 to 0 sentences"):
        read(Corpus(Once()))
    corpus = Corpus(iter(["a", None, "b"]))
    for message in ("missing", "that reading failed", "that reading failed"):
        with pytest.raises(ValueError, match=message):
            corpus.count()


def test_an_array_of_one_column_holds_texts():
    assert list(Corpus(np.array([["red fox"], ["dog"]]))) == [["red", "fox"], ["dog"]]
