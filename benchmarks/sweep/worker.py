"""One library's process in the sweep."""

import importlib
import os
import pickle
import sys
import traceback

import numpy as np

from benchmarks.sweep.trial import Runner


def main(name: str, threads: str) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    importlib.import_module(name).set_num_threads(int(threads))
    # glibc keeps freed blocks only up to the largest size it has seen, so early cases would pay for page faults.
    np.empty(31 << 20, np.uint8)
    runner = Runner(name)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = True, getattr(runner, method)(*arguments)
        except Exception:
            answer = False, traceback.format_exc()
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
