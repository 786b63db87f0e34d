import re
from pathlib import Path


def test_every_example_has_a_test(examples):
    tests = "".join(path.read_text(encoding="utf-8") for path in Path(__file__).parent.glob("test_*.py"))
    tested = set(re.findall(r"^def test_(\w+)\(", tests, re.MULTILINE))
    assert {path.stem for path in examples.glob("[!_]*.py")} <= tested
