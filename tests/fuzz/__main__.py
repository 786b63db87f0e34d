"""Fuzz the parsers, guided by the coverage of their Python and their C++. `make fuzz` runs this.

A parser may return, or raise a ValueError that names the file. The inputs behind anything else, a crash and a hang
are kept in build/fuzz/NAME/faults, and `--replay FILE` runs one again.
"""

import argparse
import contextlib
import ctypes
import faulthandler
import hashlib
import io
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import atheris
import numpy as np

ROOT = Path(__file__).parents[2]
SECONDS_FOR_ONE_INPUT = 10
# Tracing the layers and optimisers would slow the run and guide it nowhere.
UNTRACED = ["pydl.nn", "pydl.optim", "pydl._tensor", "pydl.autograd", "pydl.utils"]

with atheris.instrument_imports(include=["pydl"], exclude=UNTRACED), contextlib.redirect_stderr(io.StringIO()):
    import pydl
    from tests.fuzz import documents, targets

    for sample in documents.SAMPLES.values():
        getattr(pydl.models, sample.kind)
    import pydl._torch_files
    import pydl.text.treebank


class NativeEdges:
    """Hands what coverage.cpp records to atheris."""

    def __init__(self):
        self._taken = np.ctypeslib.as_array((ctypes.c_bool * 2**14).in_dll(ctypes.CDLL(pydl._C.__file__), "pydl_edges"))
        self._counters = [atheris._reserve_counter() for _ in self._taken]

    def report(self):
        for edge in np.flatnonzero(self._taken).tolist():
            atheris._trace_branch(self._counters[edge])
        self._taken[:] = False


def fuzz(name, seconds, scratch):
    """Ends the process, since libFuzzer never returns."""
    corpus, faults = (ROOT / "build" / "fuzz" / name / part for part in ("corpus", "faults"))
    for folder in (corpus, faults):
        folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(targets.seeds(name, scratch)):
        (corpus / f"seed-{number}").write_bytes(seed)
        targets.run(name, seed, scratch)
    edges, found, runs = NativeEdges(), set(), 0
    # CPU time, so that a busy machine neither shortens the run nor makes an input look slow.
    deadline = time.process_time() + seconds
    faulthandler.register(signal.SIGPROF, chain=True)
    current = os.open(faults / "last", os.O_WRONLY | os.O_CREAT)

    def attempt(data):
        nonlocal runs
        if time.process_time() > deadline:
            (faults / "last").unlink()
            print(f"{name}: {runs} inputs, {len(os.listdir(corpus))} in the corpus, {len(found)} faults", flush=True)
            os._exit(bool(found))
        runs += 1
        os.ftruncate(current, os.pwrite(current, data, 0))
        signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_ONE_INPUT)
        try:
            targets.run(name, data, scratch)
        except Exception as error:
            *_, (frame, line) = traceback.walk_tb(error.__traceback__)
            if (kind := (type(error), frame.f_code, line)) not in found:
                found.add(kind)
                (path := faults / hashlib.sha1(data).hexdigest()[:10]).write_bytes(data)
                print(f"{path}:", *traceback.format_exception(error, limit=-3, chain=False), sep="\n", flush=True)
        edges.report()

    options = [
        "-max_len=4096",
        "-rss_limit_mb=2048",
        "-verbosity=0",
        "-detect_leaks=0",
        "-report_slow_units=600",
        f"-artifact_prefix={faults}/",
    ]
    atheris.Setup([sys.argv[0], str(corpus), *options], attempt)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(targets.TARGETS)}")
    parser.add_argument("--seconds", type=float, default=120, help="of CPU time for each")
    parser.add_argument("--replay", type=Path, metavar="FILE")
    options = parser.parse_args()
    if unknown := set(options.names) - targets.TARGETS.keys():
        parser.error(f"there is no parser called {min(unknown)}")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as scratch:
        if options.replay:
            return targets.run(options.replay.resolve().parts[-3], options.replay.read_bytes(), Path(scratch))
        failed = []
        for name in options.names or targets.TARGETS:
            child = multiprocessing.get_context("fork").Process(
                target=fuzz, args=(name, options.seconds, Path(scratch))
            )
            child.start()
            child.join()
            failed += [name] * bool(child.exitcode)
    sys.exit(f"Faults in: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
