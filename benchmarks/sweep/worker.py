"""One library's process in the sweep."""

import importlib

import numpy as np

from benchmarks.sweep.trial import Runner
from benchmarks.worker import serve


def _runner(name: str, threads: int) -> Runner:
    importlib.import_module(name).set_num_threads(threads)
    # glibc keeps freed blocks only up to the largest size it has seen, so early cases would pay for page faults.
    np.empty(31 << 20, np.uint8)
    return Runner(name)


if __name__ == "__main__":
    serve(_runner)
