"""The matrix kernels choose their method and their stages by the card, so the emulator plays each kind in turn."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import pydl

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("architecture", "trials", "names"),
    [
        (75, "", ["cuda/test_gemm", "cuda/test_conv", "cuda/test_recurrent"]),
        (86, "", ["cuda/test_gemm", "cuda/test_conv", "cuda/test_recurrent"]),
        (90, "", ["cuda/test_gemm", "cuda/test_conv", "ops/test_word2vec"]),
        (90, "wgmma", ["cuda/test_conv", "cuda/test_large_products"]),
    ],
)
def test_matrix_kernels(architecture, trials, names):
    if not pydl.cuda.get_device_name().startswith("Emulated"):
        pytest.skip("only the emulator can be another card")
    files = [Path(__file__).parent.parent / f"{name}.py" for name in names]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "gpu", *files],
        env={**os.environ, "PYDL_EMULATED_ARCH": str(architecture), "PYDL_CUDA_TRIALS": trials},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "skipped" not in run.stdout
