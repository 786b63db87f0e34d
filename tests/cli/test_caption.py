import json

import pytest

from pydl.cli import main
from tests.captioned import squares, write_flickr


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_flickr(tmp_path / "data", *squares(15), {"train": range(9), "dev": range(9, 12), "test": [13, 12]})
    return lambda line: (main(["caption", *line.split()]), *capsys.readouterr())


def test_train_predict_evaluate_plot(run, tmp_path):
    assert run("train data -o model --hidden 16 --epochs 30 --dropout 0 --lowercase -q") == (0, "", "")
    rows = ["data/images/13.png,a green square is here", "data/images/12.png,a red square is here"]
    assert run("predict model data")[1].splitlines() == ["image,caption", *rows]
    assert run("predict model data/images/12.png --beam 1")[1].splitlines()[1:] == rows[1:]
    assert run("evaluate model data")[1].startswith("bleu 100.0")
    assert json.loads(run("evaluate model data/Flickr_8k.devImages.txt --json")[1])["images"] == 3
    assert run("plot model data/images/14.png -o attention.png")[1] == "a blue square is here\n"
    assert (tmp_path / "attention.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent -o model", "absent: No such file"),
        ("train data/images -o model", "--captions"),
        ("train data -o data/Flickr8k.token.txt", "would replace"),
        ("train data -o data/images/01.png", "would replace an image"),
        ("predict model data -o data/images/01.png", "would replace an image"),
        ("predict model data -o data/Flickr8k.token.txt", "would replace"),
        ("predict model data -o data/Flickr_8k.testImages.txt", "would replace"),
        ("train data -o model --weights file", "weights need encoder"),
        ("train data -o model --columns a,b", "no column called 'a'"),
    ],
)
def test_a_mistake_is_one_line(run, line, message):
    status, _, errors = run(line)
    assert status != 0
    assert message in errors
    assert errors.count("\n") == 1
