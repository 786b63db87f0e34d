import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pydl.text.treebank import Splitter


def shown(text, splitter=None):
    return " | ".join(" ".join(token.text for token in sentence) for sentence in (splitter or Splitter())(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I didn't, can't and won't.", "I did n't , ca n't and wo n't ."),
        ("She\u2019s sure they'd've gone; I cannot.", "She \u2019s sure they 'd 've gone ; I can not ."),
        ("The U.S. Army paid $1,000.50 (5%) at 9:30.", "The U.S. Army paid $ 1,000.50 ( 5 % ) at 9:30 ."),
        (
            "Mr. J. O'Neil met Dr. Who. They left the U.S. It rained.",
            "Mr. J. O'Neil met Dr. Who . | They left the U.S. | It rained .",
        ),
        ('"Why?" he asked. "Go!" Then... nothing.', '" Why ? " he asked . | " Go ! " | Then ... nothing .'),
        ("See http://a.org/x?y=1, or a.b@c.com. ok", "See http://a.org/x?y=1 , or a.b@c.com . | ok"),
        ("A title\r\n\r\nA well-known\nline", "A title | A well-known line"),
        ("the dogs' 18,000th bone -- AT&T :)", "the dogs ' 18,000th bone -- AT&T :)"),
        ("cafe\u0301 \u0939\u093f\u0902\u0926\u0940!", "cafe\u0301 \u0939\u093f\u0902\u0926\u0940 !"),
        (" \n", ""),
    ],
)
def test_rules(text, expected):
    assert shown(text) == expected


def test_a_treebank_decides_hyphens_and_exceptions():
    universal = Splitter.imitating({"-": 50, "x-ray": 3, "it": 99, "'s": 99, "it's": 1, "it.": 1, "Abbr.": 2})
    assert (
        shown("A well-known e-mail (X-ray), abbr. as it's it.", universal)
        == "A well - known e-mail ( X-ray ) , abbr. as it 's it ."
    )
    assert shown("well-known, didn't", Splitter.imitating({"-": 2, "x-ray": 3, "didn't": 2})) == "well-known , didn't"


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*"aB1.,'\"-?@/ \n\u00e9\u200d\U0001f600", "n't", "U.S.", "www.", "'s"])), st.booleans()
)
def test_tokens_cover_the_text_in_order(pieces, hyphens):
    text = "".join(pieces)
    tokens = [token for sentence in Splitter(hyphens=hyphens)(text) for token in sentence]
    assert all(token.text and text[token.start : token.end] == token.text for token in tokens)
    assert "".join(token.text for token in tokens) == "".join(text.split())
