import runpy
import sys
from pathlib import Path

import pytest


@pytest.fixture
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(examples, tmp_path, monkeypatch):
    """Runs an example as a program, in its quick form, and gives its `results`. Pictures go to `tmp_path`."""
    monkeypatch.syspath_prepend(examples)

    def run(name, *arguments):
        path = str(examples / f"{name}.py")
        monkeypatch.setattr(sys, "argv", [path, "--quick", "--output", str(tmp_path), *map(str, arguments)])
        return runpy.run_path(path, run_name="__main__")["results"]

    return run


@pytest.fixture
def results(run, request):
    """The results of the example that the test is named after: `test_01_gates` gets those of `01_gates.py`."""
    return run(request.node.originalname.removeprefix("test_"))
