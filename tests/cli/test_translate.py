import csv
import io
import json
import shlex

import pytest

from pydl.cli import main
from pydl.models import NGramLM, PhraseTranslator, Translator
from tests.sentences import write_lines
from tests.translated import pairs

SOURCE, TARGET = pairs(40)
TEST = ["w1 w2", "", "w3 never w4"]
QUICK = "--hidden 8 --epochs 2"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds `de`, `en`, `both` and `test`, and gives (status, output, errors)."""
    monkeypatch.chdir(tmp_path)
    both = [f"{source} ||| {target}" for source, target in zip(SOURCE, TARGET, strict=True)]
    for name, lines in (("de", SOURCE), ("en", TARGET), ("both", both), ("test", TEST)):
        write_lines(tmp_path / name, lines)
    return lambda line: (main(["translate", *shlex.split(line)]), *capsys.readouterr())


def test_each_command_gives_what_python_gives(run, tmp_path):
    status, out, err = run(f"train de en -o model --valid de --valid en {QUICK}")
    assert (status, out, err.count("valid_bleu")) == (0, "", 2)
    model = Translator(hidden=8, epochs=2).fit(SOURCE, TARGET, (SOURCE, TARGET))
    assert run("predict model test --beam 2")[1].split("\n") == [*model.predict(TEST, beam=2), ""]
    _, *rows = csv.reader(io.StringIO(run("predict model test --nbest 2")[1]))
    expected = [(str(line), text) for line, best in enumerate(model.nbest(TEST, 2), 1) for text, _ in best]
    assert [(line, text) for line, _, text in rows] == expected
    for data in ("de en", "both", "de en en --plot lengths.svg"):
        assert json.loads(run(f"evaluate model {data} --json")[1]) == model.evaluate(SOURCE, TARGET)
    assert run("plot model 'w1 w2' -o attention.svg")[0] == 0
    assert all("<svg" in (tmp_path / name).read_text() for name in ("lengths.svg", "attention.svg"))


def test_an_ensemble(run):
    run(f"train both -o one --valid 0.1 {QUICK}")
    run(f"train de en -o two --attention none --seed 1 {QUICK}")
    models = [Translator.load(name) for name in ("one", "two")]
    assert models[1].attention is None
    _, (_, score, text), *_ = csv.reader(io.StringIO(run("predict one test --ensemble two --nbest 1")[1]))
    assert [(text, pytest.approx(float(score), abs=1e-4))] == Translator.ensemble(models).nbest(TEST[0], 1)


@pytest.mark.filterwarnings("ignore:the counts of")
def test_phrases(run):
    NGramLM(order=2).fit(TARGET).save("model.arpa")
    assert run("train de en -o model --method phrases --max-phrase 2 --ngram model.arpa")[0] == 0
    model = PhraseTranslator(max_phrase=2).fit(SOURCE, TARGET, language_model=NGramLM.load("model.arpa"))
    assert run("predict model test")[1].split("\n") == [*model.predict(TEST), ""]
    assert run("predict model test --nbest 1")[1].count("\n") == 4
    assert json.loads(run("evaluate model de en --beam 3 --json")[1]) == model.evaluate(SOURCE, TARGET, beam=3)
    assert run("phrases model w1")[1].splitlines()[1].startswith("w1,")
    assert "does not apply to a model of phrases" in run("predict model test --ensemble model")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train de test -o model", "de has 40 lines, but test has 3 lines"),
        ("train de -o model", "name that too"),
        ("train de en -o en", "would replace"),
        ("train de en -o model --order 3", "does not apply to --method neural"),
        ("train de en -o model --method phrases --patience 3", "does not apply to --method phrases"),
        ("train de en -o model --method rules", "neither"),
        ("predict de test", "not a safetensors file"),
    ],
)
def test_a_mistake_is_one_line(run, line, message):
    status, out, err = run(line)
    assert (status > 0, out, err.count("\n")) == (True, "", 1)
    assert message in err


def test_a_csv_file_gets_a_table_whose_text_stays_text(run, tmp_path):
    assert run("train de en -o model --method phrases --beam 7 --device cpu")[0] == 0
    assert PhraseTranslator.load("model").beam == 7
    (tmp_path / "in.csv").write_text('text\n=1+1\n\n"x,y"\n')
    assert run("predict model in.csv -o out.csv")[0] == 0
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines())) == [["text"], ["'=1+1"], [""], ["x,y"]]
