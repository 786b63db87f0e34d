import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import pydl
from pydl.cli import main
from pydl.models import ImageClassifier
from tests.images import stripes, write_folder, write_idx_pair

QUICK = "--arch softmax --epochs 8 --lr 0.05"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds the data set `idx`, and gives (status, output, errors)."""
    monkeypatch.chdir(tmp_path)
    write_idx_pair(tmp_path / "idx", "train", *stripes())
    write_idx_pair(tmp_path / "idx", "t10k", *stripes(6, seed=1))
    return lambda line: (main(line.split()), *capsys.readouterr())


def table(text):
    return list(csv.reader(io.StringIO(text)))


def test_train_evaluate_predict(run, device):
    status, out, err = run(f"image train idx -o model {QUICK} --device {device}")
    assert (status, out, err.count("epoch")) == (0, "", 8)
    assert run("image evaluate model idx")[1].startswith("accuracy 1.0000\nf1 1.0000\nloss ")
    scores = json.loads(run("image evaluate model idx/train-images-idx3-ubyte.gz --json")[1])
    assert scores["confusion"] == (16 * np.eye(3)).tolist()
    assert table(run("image predict model idx")[1]) == [["image", "label"], *([str(n), str(n % 3)] for n in range(6))]
    header, *rows = table(run("image predict model idx --proba")[1])
    assert header == ["image", "label", "0", "1", "2"]
    np.testing.assert_array_equal(np.array(rows, np.float32)[:, 2:], ImageClassifier.load("model").predict_proba("idx"))


def test_flags_give_the_model_that_python_gives(run):
    flags = "--arch mlp --hidden 9,7 --dropout 0.1 --epochs 2 --batch-size 8 --augment --image-size 6x5 --seed 3"
    assert run(f"image train idx -o model {flags} --weight-decay 0 --valid 0.25 --checkpoint run -q") == (0, "", "")
    options = {"hidden": [9, 7], "dropout": 0.1, "epochs": 2, "batch_size": 8, "augment": True, "image_size": [6, 5]}
    model = ImageClassifier("mlp", seed=3, weight_decay=0, **options).fit("idx", valid=0.25)
    np.testing.assert_array_equal(ImageClassifier.load("model").predict_proba("idx"), model.predict_proba("idx"))


def test_files_folders_and_standard_input_keep_their_order_and_text_stays_text(run, tmp_path, monkeypatch):
    images, labels = stripes()
    files = write_folder(tmp_path / "photos", images, np.array(["=1+1", 'é,"b"', "-3"])[labels])
    assert run(f"image train photos -o model {QUICK}")[0] == 0
    (tmp_path / "@new").mkdir()
    files[1].rename(tmp_path / "@new/b.png")
    files[0].rename(tmp_path / "z.png")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(files[2].read_bytes())))
    assert run("image predict model z.png @new - -o out.csv") == (0, "", "")
    rows = table((tmp_path / "out.csv").read_text("utf-8"))
    assert rows[1:] == [["z.png", "'=1+1"], ["'@new/b.png", 'é,"b"'], ["stdin", "-3"]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("image train absent -o model", "absent: No such file"),
        ("image train absent -o nowhere/model", "nowhere"),
        ("image train idx -o idx", "folder"),
        ("image train idx -o model --checkpoint model", "would replace"),
        ("image train idx", "--output"),
        ("image train idx -o model --epochs many", "--epochs"),
        ("image train idx -o model --hidden 1;2", "--hidden"),
        ("image train idx -o model --arch big", "arch must be"),
        ("image train idx -o model --device tpu", "tpu"),
        ("image train idx -o model --valid idx", "no val split"),
        ("image train idx -o model --arch mlp --lr 1e6 -q", "learning rate"),
        ("image predict idx/t10k-labels-idx1-ubyte.gz idx", "t10k-labels"),
        ("image evaluate absent idx", "absent"),
        ("imgae", "imgae"),
    ],
)
def test_a_mistake_is_one_line(run, tmp_path, line, cause):
    status, out, err = run(line)
    assert status in (1, 2)
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("line", ["", "image", "image train -h"])
def test_help(run, line):
    status, out, _ = run(line)
    assert status == 0
    assert out.startswith("Usage: pydl")


@pytest.mark.parametrize(("task", "files"), [("ngram", 1), ("align", 2)])
def test_counting_loads_no_layers(tmp_path, task, files):
    (text := tmp_path / "text.txt").write_text("a b\nb c\n")
    command = ["-X", "importtime", "-m", "pydl", task, "train", *[text] * files, "-o", tmp_path / "model"]
    loaded = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True).stderr.split()
    assert "pydl.models.base" in loaded and not {"pydl.nn", "pydl.optim", "numpy.random", "rich"} & set(loaded)


def test_info_loads_no_model_code():
    result = subprocess.run([sys.executable, "-X", "importtime", "-m", "pydl", "info"], capture_output=True, text=True)
    assert f"version: {pydl.__version__}\n" in result.stdout
    assert [line.split(":")[0] for line in result.stdout.splitlines()] == [
        "version",
        "instruction set",
        "threads",
        "GPUs",
    ]
    assert not {"pydl.models", "PIL", "rich"} & set(result.stderr.split())


def test_demo(run):
    status, out, _ = run("demo --epochs 2")
    assert status == 0
    assert float(out.split()[1]) > 0.95
    with Image.open("demo.png") as image:
        assert np.asarray(image.convert("L")).std() > 30


def test_demo_without_the_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    status, _, err = run("demo")
    assert status == 1
    assert "analysis extra" in err
