"""One library's process. It answers pickled (method, arguments) on standard input with a pickled (ok, value)."""

import ctypes
import importlib
import multiprocessing
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import Bench, Cost, Job, Setting, Workload

# PyTorch's variants. Its own default on a GPU is less precise than the others, so it is shown but is not a peer.
PLAIN, TUNED, DEFAULT_PRECISION = "", "tuned", "default precision"

_WARM_SECONDS = 0.01
_MEMORY_STEPS = 3


def _host_peak(name: str, workload: Workload, tuned: bool) -> int:
    def status(field: str) -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])

    library = importlib.import_module(name)
    job = workload.build(Bench(library, Setting(), tuned), *workload.sizes)
    # What making the inputs has freed would otherwise hide part of the steps' memory, and its peak count as theirs.
    if name == "pydl":
        library._C._empty_host_cache()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("RssAnon")
    for _ in range(_MEMORY_STEPS):
        job.run()
    return max(status("VmHWM") - status("RssFile"), status("RssAnon")) - before


class Library:
    """The calls that the parent process can make."""

    def __init__(self, name: str, threads: int) -> None:
        self._name = name
        self._lib: Any = importlib.import_module(name)
        if name != "numpy":
            self._lib.set_num_threads(threads)
        self._setting = Setting()
        self._jobs: dict[str, Job] = {}

    def describe(self) -> dict[str, Any]:
        cuda = getattr(self._lib, "cuda", None)
        gpu = cuda.get_device_name() if cuda and cuda.is_available() else None
        if gpu and gpu.startswith("Emulated"):  # The tests' stand-in says nothing about speed.
            gpu = None
        return {"version": str(self._lib.__version__), "gpu": gpu}

    def prepare(self, workload: Workload, setting: Setting, variant: str) -> list[np.ndarray]:
        """Build a variant of a workload and run it once. Gives its results."""
        # glibc keeps freed blocks only up to the largest size it has seen. Without this, a library that relies on
        # malloc would be slower in a filtered run than late in a full one.
        np.empty(31 << 20, np.uint8)
        self._setting = setting
        self._set_precision(variant)
        job = self._jobs[variant] = workload.build(Bench(self._lib, setting, variant == TUNED), *workload.sizes)
        results = job.results()
        if setting.graph:
            for _ in range(3):
                job.run()
            graph = self._lib.cuda.CUDAGraph()
            with self._lib.cuda.graph(graph):
                job.run()
            job.run = graph.replay
        return results

    def cost(self) -> Cost:
        return self._jobs[PLAIN].cost()

    def turn(self, variant: str, seconds: float) -> float:
        """Seconds a call, over about `seconds`."""
        self._set_precision(variant)
        return self._time(self._jobs[variant].run, seconds)

    def release(self) -> None:
        self._jobs.clear()

    def peak_memory(self, workload: Workload, setting: Setting, variant: str) -> int:
        """How far memory rises during the first steps, in bytes. On the CPU, ask before any thread has started."""
        if setting.device == "cpu":
            # The first optimiser makes PyTorch import much of itself, which is better done once than in each child.
            self._lib.optim.Adam([self._lib.zeros(1, requires_grad=True)])
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
                return child.submit(_host_peak, self._name, workload, variant == TUNED).result()
        cuda = self._lib.cuda
        job = workload.build(Bench(self._lib, setting, variant == TUNED), *workload.sizes)
        job.run()  # cuDNN's search for an algorithm takes memory that later steps do not.
        job = workload.build(Bench(self._lib, setting, variant == TUNED), *workload.sizes)
        cuda.reset_peak_memory_stats()
        before = cuda.memory_allocated()
        for _ in range(_MEMORY_STEPS):
            job.run()
        return cuda.max_memory_allocated() - before

    def gpu_limits(self, setting: Setting) -> tuple[float, float]:
        """The operations a second of a large product and the bytes a second of a large copy."""
        self._setting = setting
        self._set_precision(PLAIN)
        side = 8192
        a, b = (self._lib.randn(side, side, device=setting.device) for _ in range(2))
        return 2 * side**3 / self._time(lambda: a @ b, 0.2), 8 * side**2 / self._time(lambda: a.copy_(b), 0.1)

    def _set_precision(self, variant: str) -> None:
        if self._setting.device == "cpu" and self._name == "numpy":
            return
        self._lib.set_float32_matmul_precision("high" if self._setting.tf32 else "highest")
        if self._name == "torch":
            self._lib.backends.cudnn.benchmark = True
            self._lib.backends.cudnn.allow_tf32 = self._setting.tf32 or variant == DEFAULT_PRECISION

    def _time(self, run: Callable[[], Any], seconds: float) -> float:
        synchronize = (lambda: None) if self._setting.device == "cpu" else self._lib.cuda.synchronize
        # The warm-up refills the caches after another process's turn, and shows how many calls fit.
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < _WARM_SECONDS or not calls:
            run()
            synchronize()
            calls += 1
        calls = max(1, round(calls * seconds / elapsed))
        start = time.perf_counter()
        for _ in range(calls):
            run()
        synchronize()
        return (time.perf_counter() - start) / calls


def serve(make: Callable[[str, int], object]) -> None:
    """Answer calls to the methods of `make(library, threads)`, with both from the command line."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not mix with the answers.
    library = make(sys.argv[1], int(sys.argv[2]))
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = True, getattr(library, method)(*arguments)
        except Exception:
            answer = False, traceback.format_exc()
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


if __name__ == "__main__":
    serve(Library)
