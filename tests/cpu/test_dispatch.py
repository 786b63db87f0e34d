"""Choosing an instruction set, and keeping the sets' code apart."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pydl

BUILD = Path(__file__).parents[2] / "build"
SUPPORTED = pydl._C._cpu_isas()


def import_with(isa):
    script = "import pydl; print(pydl._C._cpu_isa(), pydl.ones(100).exp().log().sum().round().item())"
    return subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, "PYDL_CPU_ISA": isa}, capture_output=True, text=True
    )


@pytest.mark.parametrize("isa", SUPPORTED)
def test_each_supported_set_can_be_forced(isa):
    assert import_with(isa).stdout.split() == [isa, "100.0"]


def test_the_default_is_the_fastest():
    assert import_with("").stdout.split()[0] == SUPPORTED[-1]


@pytest.mark.parametrize("isa", ["sse9", *sorted({"avx2", "avx512", "neon"} - set(SUPPORTED))])
def test_a_set_that_cannot_run_is_refused_with_the_choices(isa):
    result = import_with(isa)
    assert result.returncode == 1
    assert f"PYDL_CPU_ISA={isa}" in result.stderr
    assert ", ".join(SUPPORTED) in result.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has several copies")
@pytest.mark.skipif(not shutil.which("nm"), reason="needs nm")
@pytest.mark.parametrize("isa", ["avx2", "avx512"])
def test_wide_code_cannot_be_linked_into_another_copy(isa):
    """The linker keeps one copy of a weak function, and code that runs at load time runs on every CPU."""
    objects = sorted(BUILD.glob(f"**/cpu_{isa}.dir/**/*.o"))
    if not objects:
        pytest.skip("there are no object files under build/")
    symbols = subprocess.run(["nm", "--defined-only", *objects], capture_output=True, text=True, check=True).stdout
    namespace = f"4pydl3cpu{len(isa)}{isa}"  # as mangled; a template that takes one of its types has it too
    rows = [row for row in map(str.split, symbols.splitlines()) if len(row) == 3]
    assert any(namespace in name for _, _, name in rows)
    assert [name for _, kind, name in rows if kind in "WT" and namespace not in name] == []
    assert [name for _, _, name in rows if name.startswith("_GLOBAL__sub_I")] == []
