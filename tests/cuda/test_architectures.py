"""The matrix kernels choose their method and their stages by the card, so the emulator plays each kind in turn."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import pydl

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("architecture", "names"), [*((number, ["gemm", "conv"]) for number in (75, 86, 90)), (90, ["large_products"])]
)
def test_matrix_kernels(architecture, names):
    if not pydl.cuda.get_device_name().startswith("Emulated"):
        pytest.skip("only the emulator can be another card")
    files = [Path(__file__).with_name(f"test_{name}.py") for name in names]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files],
        env={**os.environ, "PYDL_EMULATED_ARCH": str(architecture)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "skipped" not in run.stdout
