import re
from pathlib import Path

import pytest
from PIL import Image


def test_every_example_has_a_test(examples):
    tests = "".join(path.read_text(encoding="utf-8") for path in Path(__file__).parent.glob("test_*.py"))
    tested = set(re.findall(r"^def test_(\w+)\(", tests, re.MULTILINE))
    assert {path.stem for path in examples.glob("[!_]*.py")} <= tested


def test_the_table_of_contents_links_to_every_example_and_no_other(examples):
    page = (examples.parent / "docs" / "course.md").read_text(encoding="utf-8")
    assert set(re.findall(r"\(\.\./examples/(\w+)\.py\)", page)) == {path.stem for path in examples.glob("[!_]*.py")}


def test_a_picture_is_named_after_its_example_and_the_seed_decides_the_result(run, tmp_path):
    folder = tmp_path / "new" / "folder"
    first, again, other = (run("01_perceptron", "--seed", seed, "-o", folder) for seed in (1, 1, 2))
    assert first == again != other
    with Image.open(folder / "01_perceptron.png") as picture:
        assert picture.size == (840, 500)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--data", "nowhere"], "nowhere does not exist"), (["--seed", -1], "negative"), (["-o", __file__], "in its way")],
)
def test_a_mistaken_argument_is_refused_before_any_work(run, capsys, arguments, message):
    with pytest.raises(SystemExit):
        run("06_lenet", *arguments)
    assert message in capsys.readouterr().err
