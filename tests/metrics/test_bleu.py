import math

import numpy as np
import pytest

from pydl.metrics import bleu, bleu_by_length, bleu_scores, sentence_bleu

HYPOTHESES, REFERENCES = ["a b c d", "e f g h"], ["a b c d", "w x y z"]


def test_references_come_with_their_sentence():
    assert bleu(HYPOTHESES, REFERENCES) == pytest.approx(50)
    assert bleu(np.array(HYPOTHESES), [[line] for line in REFERENCES]) == pytest.approx(50)
    assert bleu(HYPOTHESES, ["a b c d", ["w x y z", "q", "e f g h"]]) == 100
    with pytest.raises(ValueError, match="2 hypotheses, but references for 1"):
        bleu(HYPOTHESES, [REFERENCES])


def test_a_missing_alternative_is_not_an_empty_one():
    assert bleu(["a b c d", "e f g h"], [["a b c d", "x"], ["e f g h i j k l m n"]]) == pytest.approx(
        100 * math.exp(1 - 14 / 8)
    )


def test_short_and_empty_sentences():
    assert (bleu(["a b"], ["a b"]), sentence_bleu("a b", "a b")) == (0, 100)
    assert bleu(["a b c d", ""], REFERENCES) == pytest.approx(100 / math.e)
    assert bleu(HYPOTHESES, ["a b c d", ""]) == pytest.approx(50)


def test_the_parts_are_those_of_the_definition():
    scores = bleu_scores(["a a b c d"], ["a b c d e f"])
    assert scores["precisions"] == pytest.approx([400 / 5, 300 / 4, 200 / 3, 100 / 2])
    assert scores["length_ratio"] == pytest.approx(5 / 6)
    assert scores["bleu"] == pytest.approx(100 * math.exp(1 - 6 / 5) * (1 / 5) ** 0.25)


def test_tokens_are_taken_as_given_unless_a_tokenizer_is_named():
    pair = ["It is so, I say."], ["it is so , i say ."]
    assert bleu(*pair) < 20
    assert bleu(*pair, tokenize="13a", lowercase=True) == 100
    assert bleu(["我们 走吧"], [["我们走吧", "走吧"]], tokenize="zh") == 100


def test_by_length():
    groups = bleu_by_length([*HYPOTHESES, "a b c d"], [*REFERENCES, "a b c d"], [3, 10, 31])
    assert groups == [
        {"shortest": 3, "longest": 10, "sentences": 2, "bleu": pytest.approx(50)},
        {"shortest": 31, "longest": 31, "sentences": 1, "bleu": 100},
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bleu("a b", "a b"), "must be a sequence"),
        (lambda: bleu([["a", "b"]], ["a b"]), "join tokens"),
        (lambda: bleu(["a"], [math.nan]), "row 0"),
        (lambda: bleu(["a"], [[]]), "no reference"),
        (lambda: bleu(["a b c"], [["a", "b", "c"]]), "join tokens"),
        (lambda: bleu([], []), "at least one"),
        (lambda: bleu(["a"], ["a"], tokenize="flores200"), "tokenize must be"),
        (lambda: bleu_by_length(["a"], ["a"], [1, 2]), "lengths"),
        (lambda: bleu_by_length(["a"], ["a"], [1], (5, 3)), "rise"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
