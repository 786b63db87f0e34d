import csv
import io
import json
import sys

import numpy as np
import pytest

from pydl.cli import main
from pydl.models import NGramLM, RecurrentLM
from pydl.text import Tokenizer
from tests.sentences import chain, write_lines

pytestmark = pytest.mark.filterwarnings("ignore:the counts of")

TRAIN, TEST = chain(20), ["w1 w2", "", "w3 never"]
QUICK = "--hidden 8 --epochs 1 --batch-size 4 --bptt 8"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds `train` and `test`, and gives (status, output, errors)."""
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "train", TRAIN)
    write_lines(tmp_path / "test", TEST)
    return lambda line: (main(line.split()), *capsys.readouterr())


def table(text):
    return list(csv.reader(io.StringIO(text)))


@pytest.mark.parametrize(("task", "kind", "flags"), [("lm", RecurrentLM, QUICK), ("ngram", NGramLM, "--order 2")])
def test_each_command_gives_what_python_gives(run, task, kind, flags, monkeypatch):
    status, out, err = run(f"{task} train train -o model --valid test {flags}")
    assert (status, out, err.count("valid_perplexity")) == (0, "", 1)
    model = kind.load("model", seed=4)
    assert json.loads(run(f"{task} evaluate model test --json")[1]) == model.evaluate(TEST)
    assert "unknown 1" in run(f"{task} evaluate model test")[1].splitlines()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\r\n".join(TEST).encode())))
    header, *rows = table(run(f"{task} predict model -")[1])
    assert header == ["line", "log10"]
    np.testing.assert_allclose(np.array(rows, float), [*enumerate(model.score(TEST), 1)], atol=1e-5)
    expected = [[str(line), word] for line, text in enumerate(TEST, 1) for word, _ in model.next_words(text, 2)]
    assert [row[:2] for row in table(run(f"{task} predict model test --next 2")[1])[1:]] == expected
    samples = [model.generate("w1", temperature=2, top_k=5, max_tokens=6) for _ in range(3)]
    out = run(f"{task} generate model w1 -n 3 --temperature 2 --top-k 5 --max-tokens 6 --seed 4")[1]
    assert out.splitlines() == samples


def test_flags_and_their_defaults_are_the_options(run, device):
    flags = "--cell gru --unit char --layers 2 --untied --dropout 0.1 --clip 0 --min-count 2 --max-vocab 9 --lowercase"
    assert run(f"lm train test -o model {QUICK} {flags} --lr 0.1 --weight-decay 0 --seed 3 --device {device}")[0] == 0
    expected = RecurrentLM("gru", unit="char", layers=2, tied=False, dropout=0.1, clip=None, min_count=2, max_vocab=9)
    expected.set_params(hidden=8, epochs=1, batch_size=4, bptt=8, lr=0.1, weight_decay=0, seed=3)
    assert RecurrentLM.load("model").get_params() == expected.get_params() | {"tokenizer": Tokenizer(lowercase=True)}
    for task, kind in (("lm", RecurrentLM), ("ngram", NGramLM)):
        assert run(f"{task} train test -o model -q")[:2] == (0, "")
        assert kind.load("model").get_params() == kind().get_params()


def test_interpolation_with_an_arpa_file(run):
    assert run(f"lm train train -o model {QUICK} -q")[0] == run("ngram train train -o counts.arpa.gz -q")[0] == 0
    expected = RecurrentLM.load("model").interpolate(NGramLM().fit(TRAIN), 0.3).evaluate(TEST, independent=True)
    out = run("lm evaluate model test --ngram counts.arpa.gz --weight 0.3 --independent --json")[1]
    assert json.loads(out) == pytest.approx(expected)


def test_flags_say_how_an_ngram_model_splits_text(run, tmp_path):
    write_lines(tmp_path / "letters", ["ab", "ba"])
    assert run("ngram train letters --unit char -o letters.arpa -q")[0] == 0
    scores = json.loads(run("ngram evaluate letters.arpa letters --unit char --json")[1])
    assert scores == pytest.approx(NGramLM(unit="char").fit(["ab", "ba"]).evaluate(["ab", "ba"]))
    write_lines(tmp_path / "loud", ["W1, W2"])
    assert run("ngram train train --lowercase -o model -q")[0] == 0
    assert "unknown 0" in run("ngram evaluate model loud --punctuation drop")[1]
    assert "unknown 2" in run("ngram evaluate model loud --punctuation drop --keep-case")[1]
    assert "was trained with --unit word" in run("ngram evaluate model loud --unit char")[2]


def test_json_has_null_for_an_infinite_perplexity(run):
    assert run("ngram train train --smoothing none -o model -q")[0] == 0
    assert json.loads(run("ngram evaluate model test --json")[1])["perplexity"] is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lm train train -o train", "would replace"),
        ("lm train train -o test --valid test", "would replace"),
        ("lm train missing -o model", "missing"),
        ("lm evaluate model test --weight 0.5", "needs --ngram"),
        ("ngram train train -o model --smoothing add-one", "smoothing must be"),
        ("ngram generate train", "train"),
    ],
)
def test_a_mistake_is_one_line(run, line, message):
    status, out, err = run(line)
    assert status != 0
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
