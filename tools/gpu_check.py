"""Check pydl on a real GPU: build it, test it against PyTorch, run compute-sanitizer and the benchmarks, and report.

It needs no network and installs nothing. It works on a copy of the Python sources in build/gpu-check, with the
packages of the Python that runs it.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "build" / "gpu-check"
TREE = WORK / "tree"

# The parts, with the seconds that each may take on 16 cores. Together they stay within 8 minutes.
LIMITS = {"build": 100, "test": 90, "sanitize": 90, "bench": 190}
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "gpu")
USES_GPU = re.compile(r"\bdevice\b|mark\.gpu")
SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
# The tests that take the kernels through their tilings and edges.
SANITIZED = (
    *(f"tests/cuda/test_{name}.py" for name in ("kernels", "gemm", "conv", "recurrent")),
    *(f"tests/nn/test_{name}.py" for name in ("pooling", "dropout", "embedding", "rnn", "attention", "crf")),
    *("tests/nn/test_ctc.py", "tests/nn/test_resampling.py", "tests/ops/test_scattering.py"),
    "tests/ops/test_statistics.py",
)
PROBE = """
import pydl
assert pydl._C.cuda.version != "emulated", "this pydl is the emulator, whose results say nothing about a GPU"
print(pydl.cuda.get_device_properties(), "CUDA", pydl._C.cuda.version)
"""


class Outcome(NamedTuple):
    name: str
    failure: str
    seconds: float
    log: str


def run(name: str, command: Sequence[str | Path], limit: float, env: Mapping[str, str] | None = None) -> Outcome:
    """Run a command in the copy, and stop it with all its children after `limit` seconds."""
    start, log = time.monotonic(), WORK / f"{name}.log"
    if not shutil.which(command[0]):
        return Outcome(name, f"{command[0]} is not on the PATH", 0, "")
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=TREE, env={**os.environ, **(env or {})}, stdout=output, stderr=output, start_new_session=True
        )
    try:
        failure = f"exit status {process.returncode}" if process.wait(limit) else ""
    except subprocess.TimeoutExpired:
        failure = f"stopped after {limit:.0f} s"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    outcome = Outcome(name, failure, time.monotonic() - start, log.read_text(errors="replace"))
    print(f"{name}: {failure or 'passed'} ({outcome.seconds:.0f} s)", file=sys.stderr)
    return outcome


def copy_sources() -> None:
    shutil.rmtree(TREE, ignore_errors=True)
    for folder in ("pydl", "tests", "benchmarks"):
        shutil.copytree(ROOT / folder, TREE / folder, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", TREE)


def build(limit: float, library: Path | None) -> list[Outcome]:
    import pybind11

    settings = {
        "CMAKE_BUILD_TYPE": "Release",
        "PYDL_CUDA": "on",
        "PYDL_CUDA_LIBRARY": library.resolve() if library else "",
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": pybind11.get_cmake_dir(),
    }
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    configured = run("configure", ["cmake", "-G", "Ninja", "-S", ROOT, "-B", WORK, *defines], limit)
    if configured.failure:
        return [configured]
    return [configured, run("build", ["cmake", "--build", WORK], limit - configured.seconds)]


def test(limit: float) -> list[Outcome]:
    # The other files would import peers that a machine without a network may lack.
    files = [path for path in sorted(TREE.glob("tests/**/test_*.py")) if USES_GPU.search(path.read_text("utf-8"))]
    # Each worker holds a context on the GPU, and they take turns on it.
    return [run("test", [*PYTEST, "-n", str(min(8, os.cpu_count() or 1)), *files], limit)]


def sanitize(limit: float) -> list[Outcome]:
    def with_tool(tool: str) -> Outcome:
        command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *PYTEST, *SANITIZED]
        return run(tool, command, limit, {"PYDL_CUDA_NO_CACHE": "1"})

    with ThreadPoolExecutor(len(SANITIZERS)) as pool:
        return list(pool.map(with_tool, SANITIZERS))


def bench(limit: float) -> list[Outcome]:
    options = ["--device", "cuda", "--rounds", "3", "--no-footprint", "--json", str(WORK / "bench.json")]
    return [run("bench", [sys.executable, "-m", "benchmarks", *options], limit)]


def check(parts: list[str], library: Path | None, patience: float) -> list[Outcome]:
    outcomes = build(patience * LIMITS["build"], library) if "build" in parts else []
    later = [part for part in (test, sanitize, bench) if part.__name__ in parts]
    if not later or any(outcome.failure for outcome in outcomes):
        return outcomes
    modules = list(WORK.glob("_C.*.so"))
    if not modules:
        return [Outcome("device", "nothing is built yet; run the part `build` first", 0, "")]
    for module in modules:
        shutil.copy(module, TREE / "pydl")
    outcomes.append(run("device", [sys.executable, "-c", PROBE], 60))
    if not outcomes[-1].failure:
        for part in later:
            outcomes += part(patience * LIMITS[part.__name__])
    return outcomes


def report(outcomes: list[Outcome]) -> str:
    lines = ["# pydl on a GPU", "", "| step | result | seconds |", "|---|---|---|"]
    lines += [f"| {step.name} | {step.failure or 'passed'} | {step.seconds:.0f} |" for step in outcomes]
    for step in outcomes:
        output = step.log.splitlines()
        shown = output if step.name == "bench" else output[-60 if step.failure else -3 :]
        if shown:
            lines += ["", f"## {step.name}", "", "```", *shown, "```"]
    return "\n".join(lines) + "\n"


def main() -> int:
    """Gives 1 if any step failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(LIMITS)} (default: all)")
    parser.add_argument("--library", type=Path, help="a libpydl_cuda.a built elsewhere from the same sources")
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time limits, for a smaller machine")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in LIMITS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(LIMITS)}")
    if options.library and not options.library.is_file():
        parser.error(f"{options.library} is not a file")
    copy_sources()
    outcomes = check(options.parts or list(LIMITS), options.library, options.patience)
    text = report(outcomes)
    (WORK / "report.md").write_text(text)
    print(f"{text}\nThe report and the full logs are in {WORK}")
    return int(any(outcome.failure for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
