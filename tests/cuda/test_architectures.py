"""The matrix kernels choose their method and their stages by the card, so the emulator plays each kind in turn."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import pydl

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("architecture", [75, 86, 90])
def test_matrix_kernels(architecture):
    if not pydl.cuda.get_device_name().startswith("Emulated"):
        pytest.skip("only the emulator can be another card")
    files = [Path(__file__).with_name(name) for name in ["test_gemm.py", "test_conv.py"]]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files],
        env={**os.environ, "PYDL_EMULATED_ARCH": str(architecture)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "skipped" not in run.stdout
