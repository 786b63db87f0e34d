import csv
import io
import json
import sys

import pytest

from pydl.cli import main
from pydl.cli.phrases import phrases
from pydl.models import PhraseTranslator
from pydl.text.pharaoh import write_alignments
from tests.aligned import pairs, write_lines


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs `pydl align ...` in a folder with `source`, `target`, `gold` and `model`; gives (status, output, errors)."""
    monkeypatch.chdir(tmp_path)
    sources, targets, links = pairs()
    write_lines(tmp_path / "source", sources)
    write_lines(tmp_path / "target", targets)
    write_alignments(tmp_path / "gold", links)

    def run(line, *more, given=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(given.encode())))
        return main(["align", *line.split(), *more]), *capsys.readouterr()

    assert run("train source target -o model --seed 1 -q") == (0, "", "")
    return run


def test_a_line_for_each_pair(run):
    given = "red cat sees dog . ||| ku mm t1 pe !\n\ncat ||| \n"
    assert run("predict model -", given=given) == (0, "0-1 1-0 2-2 3-3 4-4\n\n\n", "")


def test_training_can_write_the_links(run, tmp_path):
    assert run("train source target --alignments links -q") == (0, "", "")
    assert run("predict model source target")[1] == (tmp_path / "links").read_text()
    assert run("train - --alignments - -q", given="a b ||| a b\n")[1] == "0-0 1-1\n"


def test_scores(run):
    assert json.loads(run("evaluate model source target gold --json")[1])["aer"] < 0.02
    assert "sentences 300" in run("evaluate model source target gold --symmetrize union")[1]


def test_a_picture(run, tmp_path):
    assert run("plot model -o links.svg", "red cat", "ku mm") == (0, "", "")
    assert b"<svg" in (tmp_path / "links.svg").read_bytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train source target", "--alignments"),
        ("train source target --alignments target", "would replace"),
        ("train source target -o model --alignments model", "would replace"),
        ("train source - -o other", "source has 300 lines, but standard input has 0"),
        ("predict model source", "line 1 is not a source and a target"),
        ("predict model source target --symmetrize both", "symmetrize must be one of"),
        ("evaluate model target source gold", "is outside"),
        ("evaluate model gold", "then the gold links"),
    ],
)
def test_mistakes(run, line, message):
    status, output, errors = run(line)
    assert status and not output
    assert message in errors and errors.count("\n") == 1


def test_the_phrase_table_is_listed(tmp_path):
    model = PhraseTranslator().fit(["a b", "a", "=1"], ["x y", "z", "w"], alignments=["0-0 1-1", "0-0", "0-0"])
    model.save(tmp_path / "model")
    phrases(tmp_path / "model", None, tmp_path / "table.csv")
    rows = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert sorted((row["source"], row["target"], row["direct"]) for row in rows) == [
        ("'=1", "w", "1"),
        ("a", "x", "0.5"),
        ("a", "z", "0.5"),
        ("a b", "x y", "1"),
        ("b", "y", "1"),
    ]
