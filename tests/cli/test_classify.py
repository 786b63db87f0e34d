import csv
import io
import json
import sys

import numpy as np
import pytest

from pydl.cli import main
from pydl.models import TextClassifier
from pydl.text import Tokenizer
from tests.reviews import reviews, write_lines

TEXTS, LABELS = reviews()


def write_table(path, rows, delimiter=","):
    with open(path, "w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)


def table(text):
    return list(csv.reader(io.StringIO(text, newline="")))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs `pydl classify ...` in a folder with train.csv and train.txt, and gives (status, output, errors)."""
    monkeypatch.chdir(tmp_path)
    write_table("train.csv", [("review", "mood"), *zip(TEXTS, LABELS, strict=True)])
    write_lines(tmp_path / "train.txt", TEXTS, LABELS)
    return lambda line: (main(["classify", *line.split()]), *capsys.readouterr())


def test_a_competition_entry(run, tmp_path, device):
    assert run(f"train train.csv --text review --label mood -o model -q --epochs 5 --device {device}") == (0, "", "")
    tests = [
        ("007", "Fine;\nreally"),
        ("1e5", "dull"),
        ("007", "weird"),
        ("-x9_F", "poor"),
        ("a\r b", "great"),
        ("9", ""),
    ]
    write_table("test.csv", [("Test set",), (), ("key", "review"), *tests[:2], ("", ""), *tests[2:]], ";")
    assert run("predict model test.csv --id key -o entry.csv") == (0, "", "")
    header, *rows = table((tmp_path / "entry.csv").read_bytes().decode())
    assert header == ["key", "mood"] and [key for key, _ in rows] == [key for key, _ in tests]
    assert [mood for _, mood in rows[:5]] == ["good", "bad", "odd", "bad", "good"]

    header, *rows = table(run("predict model test.csv --id key --proba")[1])
    assert header == ["key", "mood", "bad", "good", "odd"]
    expected = TextClassifier.load("model").predict_proba([text for _, text in tests])
    np.testing.assert_array_equal(np.array([row[2:] for row in rows], np.float32), expected)
    assert run("evaluate model train.csv")[1].startswith("accuracy 1.0000\nprecision 1.0000\n")
    assert json.loads(run("evaluate model train.txt --json")[1])["confusion"] == (30 * np.eye(3)).tolist()


def test_formulas_stay_text(run):
    write_table(
        "odd.csv", [("id", "text", "label"), ("=1+1", "x", "=A1"), ("@SUM(A1)", "y", "-1"), ("-2-3", "y", "-1")]
    )
    run("train odd.csv -o model -q")
    _, out, err = run("predict model odd.csv --id id")
    assert table(out)[1:] == [["'=1+1", "'=A1"], ["'@SUM(A1)", "-1"], ["'-2-3", "-1"]] and "3 ids" in err
    assert table(run("predict model odd.csv --id id --verbatim")[1])[1] == ["=1+1", "=A1"]


def test_a_table_under_another_name_is_not_taken_for_lines(run, tmp_path):
    assert run("train train.csv --text review --label mood -o model -q")[0] == 0
    write_table("test.dat", [("id", "Review"), ("1", "fine")], ";")
    status, out, err = run("predict model test.dat")
    assert status and not out and "starts like a table" in err
    assert len(table(run("predict model test.dat --text review")[1])) == 2
    (tmp_path / "test.dat").write_text("Review, review\nfine\n")
    assert len(table(run("predict model test.dat")[1])) == 3


def test_standard_input(run, monkeypatch):
    def feed(text):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))

    feed("label;text\n" + "".join(f"{label};{text}\n" for text, label in zip(TEXTS, LABELS, strict=True)))
    assert run("train - --text text -o model -q")[0] == 0
    feed("fine\n\n__label__good dull\n")
    rows = table(run("predict model - -k 2")[1])
    assert len(rows) == 4 and rows[1][0].startswith("good,") and rows[3][0].startswith("bad,")


def test_several_labels(run):
    rows = [("hot", "a", 1, 0), ("cold", "b", 0, 1), ("hot cold", "a|b", 1, 1), ("mild", "", 0, 0)]
    write_table("tags.csv", [("text", "tags", "A", "B"), *rows])
    run("train tags.csv --label tags --multilabel --separator | -o model -q")
    predicted = [sorted(cell.split("|")) for (cell,) in table(run("predict model tags.csv")[1])]
    assert predicted == [["tags"], ["a"], ["b"], ["a", "b"], [""]]
    run("train tags.csv --label A --label B --multilabel -o model -q")
    assert table(run("predict model tags.csv")[1]) == [["A", "B"], ["1", "0"], ["0", "1"], ["1", "1"], ["0", "0"]]
    assert run("evaluate model tags.csv")[1].startswith("accuracy 1.0000\nprecision 1.0000\nrecall 1.0000\n")


def test_flags_give_the_model_that_python_gives(run):
    flags = "--encoder gru --dim 6 --hidden 5 --layers 2 --dropout 0.1 --epochs 2 --batch-size 8 --lr 0.01 --seed 3"
    assert run(f"train train.txt -o model {flags} --keep-case --class-weight bad=2 --valid 0.2 -q") == (0, "", "")
    options = {"dim": 6, "hidden": 5, "layers": 2, "dropout": 0.1, "epochs": 2, "batch_size": 8, "lr": 0.01, "seed": 3}
    model = TextClassifier("gru", tokenizer=Tokenizer(punctuation="split"), class_weight={"bad": 2}, **options)
    expected = model.fit("train.txt", valid=0.2).predict_proba(["Fine", "dull!"])
    np.testing.assert_array_equal(TextClassifier.load("model").predict_proba(["Fine", "dull!"]), expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train train.csv -o model", "no column called 'text'; its columns are 'review', 'mood'"),
        ("train train.txt -o train.txt", "would replace"),
        ("train train.txt -o model --valid train.csv --class-weight heavy", "neither balanced"),
        ("train train.txt -o model --class-weight nice=2", "'nice', which is not among"),
        ("train train.txt -o model --char-ngrams 6,3", "char_ngrams must be"),
        ("train missing.txt -o model", "missing.txt: No such file"),
        ("predict train.csv train.csv", "not a safetensors file"),
    ],
)
def test_mistakes_are_one_line(run, line, message):
    status, out, err = run(line)
    assert status and not out and err.count("\n") == 1 and message in err
