import numpy as np
import pandas as pd
import pytest

from pydl.models import Embeddings
from pydl.models.embeddings import evaluation
from tests.vectors import in_gensim, random_table

RULES = [{}, {"restrict_vocab": 90}, {"case_insensitive": False}]
PAIRS = [("w1", "w2", 1.5), ("w3", "w4", 7.25), ("w1", "w5", 3), ("w6", "unknown", 2), ("w7", "w8", 3)]


@pytest.fixture(scope="module")
def table():
    """Word n<i>f<j> is stem i plus ending j. Upper-case spellings of some lie beside them, and crowd the answers."""
    rng = np.random.default_rng(0)
    stems, endings = rng.standard_normal((20, 1, 12)), rng.standard_normal((4, 12))
    vectors = (stems + endings + 0.6 * rng.standard_normal((20, 4, 12))).reshape(80, 12)
    words = [f"n{stem}f{ending}" for stem in range(20) for ending in range(4)]
    spellings = [spell(word) for spell in (str.upper, str.title, str.capitalize) for word in words[:40]]
    spellings = [word.replace("N", "n") if 40 <= row < 80 else word for row, word in enumerate(spellings)]
    vectors = np.concatenate([vectors, np.tile(vectors[:40], (3, 1)) + 0.1 * rng.standard_normal((120, 12))])
    order = rng.permutation(200)
    return Embeddings(np.array(words + spellings)[order], vectors[order])


@pytest.mark.parametrize("rules", RULES)
def test_analogies_give_gensims_figures(table, rules, tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "_SCORES_AT_ONCE", 1)
    lines = []
    for ending in (1, 2, 3):
        lines += [f": ending {ending}"]
        lines += [f"n{a}f0 n{a}f{ending} n{b}f0 n{b}f{ending}" for a in range(21) for b in range(14)]
    path = tmp_path / "questions.txt"
    path.write_text("\n".join([*lines, ": unknown", "a b c d"]))
    accuracy, sections = in_gensim(table).evaluate_word_analogies(str(path), **rules)
    scores = table.evaluate_analogies(path, **rules)
    assert 0.1 < scores["accuracy"] == accuracy < 0.9
    assert scores["questions"] + scores["skipped"] == 3 * 21 * 14 + 1
    ours = [(name, part["correct"], part["questions"] - part["correct"]) for name, part in scores["sections"].items()]
    assert ours == [(part["section"], len(part["correct"]), len(part["incorrect"])) for part in sections[:-1]]
    assert scores["sections"]["unknown"]["accuracy"] is None


@pytest.mark.parametrize("rules", RULES)
def test_similarity_gives_gensims_figures(table, rules, tmp_path):
    rng = np.random.default_rng(1)
    words = [f"n{stem}f{ending}" for stem in range(22) for ending in range(4)]
    path = tmp_path / "pairs.tsv"
    rows = ("\t".join([*rng.choice(words, 2, replace=False), str(rng.integers(6))]) for _ in range(200))
    path.write_text("\n".join(["# a comment", *rows]))
    pearson, spearman, unknown = in_gensim(table).evaluate_word_pairs(str(path), **rules)
    scores = table.evaluate_similarity(path, **rules)
    assert (scores["pearson"], scores["spearman"]) == pytest.approx((pearson[0], spearman[0]), abs=1e-6)
    assert (scores["skipped"], scores["pairs"]) == pytest.approx((2 * unknown, 200 - 2 * unknown))


@pytest.mark.parametrize(
    ("top", "row", "columns"),
    [
        ("", "{} {} {}\n", None),
        ("\ufeffWord 1,Word 2,Human (mean)\r\n", '"{}",{}, {},,\r\n,,\r\n', None),
        ("My pairs, 2nd try\n\nfirst;second;score\n", "{};{};{}\n", None),
        ("a\tb\tPOS\tSimLex999\tSD\n", "{}\t{}\tN\t{}\t0.5\n", ["a", "b", "simlex999"]),
    ],
)
def test_pairs_as_people_save_them(top, row, columns, tmp_path):
    text = "".join(row.format(*pair) for pair in PAIRS)
    (tmp_path / "pairs").write_bytes((top + (text.replace(".", ",") if ";" in row else text)).encode())
    table = random_table()
    assert table.evaluate_similarity(tmp_path / "pairs", columns=columns) == table.evaluate_similarity(PAIRS)


def test_rows_in_memory():
    table = random_table()
    frame = pd.DataFrame(PAIRS, columns=["a", "b", "score"])
    expected = table.evaluate_similarity(PAIRS)
    assert table.evaluate_similarity(frame) == expected
    assert table.evaluate_similarity(frame.assign(extra=1), columns=["a", "b", "score"]) == expected
    answer = table.analogy("w1", "w2", "w3")[0][0]
    scores = table.evaluate([f"w1 w2 w3 {answer}", ["w1", "w2", "w3", "w1"], "w1 w2 w3 x"], PAIRS)
    assert (scores["accuracy"], scores["skipped_questions"], scores["skipped_pairs"]) == (0.5, 1, 1)
    assert scores["spearman"] == expected["spearman"]
    with pytest.raises(ValueError, match="columns picks those of the similarity pairs"):
        table.evaluate(["w1 w2 w3 w4"], columns=["a", "b", "score"])


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("analogies", ": one\nw1 w2 w3 w4\nw1 w2 w3\n", "line 3: an analogy is four words"),
        ("analogies", "a b c d\n", "0 of 1 have all their words"),
        ("analogies", "", "too few analogies"),
        ("similarity", "w1 w2 1\nw1 w3 high\n", "line 2: expected two words and a score"),
        ("similarity", "a,b,score\nw1,w2,n/a\nw1,w3,1\nw1,w4,2\n", "line 2: expected"),
        ("similarity", "w1 w2 nan\nw1 w3 1\nw1 w4 2\n", "line 1: expected"),
        ("similarity", "w1 w2\n", "has no row of two words and a score"),
        ("similarity", "0,w1,w2,1\n1,w1,w3,2\n", "name three of the columns"),
        ("similarity", "w1 w2 1\nw1 x 2\n", "1 of 2 have"),
        ("similarity", "w1 w2 1\nw1 w3 1\n", "no correlation"),
    ],
)
def test_bad_files_are_refused(kind, text, message, tmp_path):
    (tmp_path / "bad").write_text(text)
    with pytest.raises(ValueError, match=message):
        random_table().evaluate(**{kind: tmp_path / "bad"})
