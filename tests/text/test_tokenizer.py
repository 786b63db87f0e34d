import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pydl.text import Tokenizer, as_tokenizer
from pydl.text.tokenizer import saved_tokenizer

SPACES = "".join(character for character in map(chr, range(0x3100)) if character.isspace())
TEXT = st.text(st.characters(codec="utf-8") | st.sampled_from(SPACES + "aB.\0"))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(TEXT)
def test_words_and_characters_are_those_of_python(text):
    assert Tokenizer()(text) == text.split()
    assert Tokenizer(lowercase=True)(text) == text.lower().split()
    assert Tokenizer(unit="char")(text) == list(text)


@pytest.mark.parametrize(
    ("text", "split", "dropped"),
    [
        ("Don't stop... $5", "Don ' t stop . . . $ 5", "Don t stop 5"),
        ("«Ça va?» — snake_case", "« Ça va ? » — snake_case", "Ça va snake_case"),
        ("हिन्दी। cafe\u0301!", "हिन्दी । cafe\u0301 !", "हिन्दी cafe\u0301"),
        ("ok👍🏽❤\ufe0f", "ok 👍🏽 ❤\ufe0f", "ok"),
        ("\ufeffa\u200bb", "a b", "a b"),
    ],
)
def test_punctuation(text, split, dropped):
    assert Tokenizer(punctuation="split")(text) == split.split()
    assert Tokenizer(punctuation="drop")(text) == dropped.split()


def test_long_texts_split_as_a_regular_expression_does():
    rng = np.random.default_rng(0)
    for characters in ("ab1_ .,", "aaaab  .-é«", "...a", "a" * 50 + " ", " " * 50 + "a"):
        text = "".join(rng.choice(list(characters), 5000))
        assert Tokenizer(punctuation="split")(text) == re.findall(r"\w+|\S", text)
        assert Tokenizer(punctuation="drop")(text) == re.findall(r"\w+", text)


def test_ideographs_are_split_on_request():
    assert Tokenizer(split_ideographs=True)("我爱GPUです 한국어") == ["我", "爱", "GPU", "で", "す", "한국어"]


def test_join():
    for tokenizer in (Tokenizer(), Tokenizer(unit="char")):
        assert tokenizer.join(tokenizer("a bc")) == "a bc"


def test_options_are_saved_but_functions_are_not():
    tokenizer = Tokenizer(lowercase=True, punctuation="drop")
    assert as_tokenizer(saved_tokenizer(tokenizer)) == tokenizer
    with pytest.raises(ValueError, match="pass tokenizer="):
        as_tokenizer(saved_tokenizer(str.split))


def test_mistakes():
    with pytest.raises(ValueError, match="punctuation must be one of 'keep', 'split', 'drop'"):
        Tokenizer(punctuation=True)
    with pytest.raises(TypeError, match="tokenizer must be"):
        as_tokenizer("spacy")
    with pytest.raises(TypeError, match="must return a list of strings"):
        as_tokenizer(str.lower)("Text")
