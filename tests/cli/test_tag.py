import io
import json
import sys

import pytest

from pydl.cli import main
from tests.tagged import entities, speech, write_conll, write_conllu


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs `pydl tag ...` in a folder with `train` and its `model`, and gives (status, output, errors)."""
    monkeypatch.chdir(tmp_path)
    write_conll(tmp_path / "train", *entities())

    def run(line, given=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(given.encode())))
        return main(["tag", *line.split()]), *capsys.readouterr()

    assert run("train train -o model --encoder features --epochs 8 -q") == (0, "", "")
    return run


def test_scores(run):
    assert {"f1 1.0000", "accuracy 1.0000", "PER.recall 1.0000"} <= set(run("evaluate model train")[1].splitlines())
    assert json.loads(run("evaluate model train --json")[1])["by_type"]["LOC"]["entities"] == 24


def test_a_conll_file_gets_one_more_column(run, tmp_path):
    assert run("predict model train -o out") == (0, "", "")
    expected = [f"{line} {line.split()[1]}" if line else "" for line in (tmp_path / "train").read_text().splitlines()]
    assert (tmp_path / "out").read_text().splitlines() == expected
    assert run("predict model -", "Oslo\nis\nfar\n")[1] == "Oslo\tB-LOC\nis\tO\nfar\tO\n"


def test_a_header_names_the_new_column(run, tmp_path):
    assert run("predict model - -o out --format conll", "word tag\nOslo B-LOC\nis O\nfar O\n")[0] == 0
    assert (tmp_path / "out").read_text().startswith("word tag predicted\nOslo B-LOC B-LOC\n")
    assert "accuracy 1.0000" in run("evaluate model out --column predicted")[1]


def test_raw_text(run):
    text = "it rains\r\n\r\nAnn lives in Oslo.\r\n"
    assert run("predict model -", text)[1] == "it\tO\nrains\tO\n\nAnn\tB-PER\nlives\tO\nin\tO\nOslo\tB-LOC\n.\tO\n\n"
    assert "Oslo\tB-LOC\t25\t29\n" in run("predict model - --offsets", text)[1]
    assert run("predict model - --entities", text)[1] == "text,type,start,end\nAnn,PER,12,15\nOslo,LOC,25,29\n"
    assert run("predict model - --format lines", "it rains\nit rains\n")[1] == "it\tO\nrains\tO\n\n" * 2
    assert run("predict model -") == (0, "", "")


def test_conllu_is_filled_in(run, tmp_path):
    sentences, tags = speech()
    full = write_conllu(tmp_path / "full", sentences, tags).read_text()
    assert run("train full -o speech --encoder window --hidden 16 --epochs 8 --valid 0.2 -q")[0] == 0
    assert run("predict speech -", full.replace("PROPN", "_"))[1] == full
    assert run("predict model full")[1].splitlines()[1].split("\t")[3::7] == ["PROPN", "B-PER"]


def test_column_numbers_of_another_format_neither_replace_nor_miss_the_words_of_conllu(run, tmp_path):
    write_conll(tmp_path / "two", *speech())
    full = write_conllu(tmp_path / "full", *speech()).read_text()
    assert run("train two -o speech --encoder features --column 1 -q")[0] == 0
    tagged = run("predict speech full")[1]
    assert [line.split("\t")[:10] for line in tagged.splitlines()] == [line.split("\t") for line in full.splitlines()]
    assert run("train two -o speech --encoder features --text 0 --column 1 -q")[0] == 0
    assert "column 0 numbers the tokens" in run("predict speech full")[2]
    assert run("predict speech full --text form")[1] == tagged


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train train -o train", "would replace"),
        ("train train -o new --column 5", "no column '5'"),
        ("train train -o new --loss crf", "loss must be one of"),
        ("predict model train --entities", "--entities needs raw text"),
        ("evaluate model train --beam 2", "beam does not apply"),
    ],
)
def test_a_mistake_is_one_line(run, line, message):
    status, output, errors = run(line)
    assert status and not output and message in errors and errors.count("\n") == 1
