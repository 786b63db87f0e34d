"""One draw of one case, in one library."""

import re
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from benchmarks.sweep import elementwise, layers, movement, rare, reductions, training
from benchmarks.sweep.draw import Case, Draw

CASES = {case.name: case for part in (elementwise, reductions, movement, layers, training, rare) for case in part.CASES}
# Of the 2-norm. It tells a wrong result from a right one; the tests hold the kernels to much less.
TOLERANCE = 2e-3
_SAMPLE = 20_000
_BATCHES = 16


@dataclass(frozen=True)
class Trial:
    name: str
    seed: int
    size: str
    backward: bool = False


@dataclass
class Outcome:
    """What a call gave: each result's shape and type, and a sample of its values."""

    operands: str
    kinds: list[str]
    samples: list[np.ndarray]
    differentiable: bool

    def difference(self, reference: "Outcome", random: bool) -> str:
        """What is wrong with these results, or nothing."""
        if self.kinds != reference.kinds:
            return f"gave {self.kinds}, not {reference.kinds}"
        for number, (ours, theirs) in enumerate(zip(self.samples, reference.samples, strict=True)):
            allowed = TOLERANCE**2 * np.square(theirs).sum() + 1e-16 * theirs.size
            if not (np.isfinite(ours).all() if random else np.square(ours - theirs).sum() <= allowed):
                return f"result {number} differs by up to {np.abs(ours - theirs).max():.2g}"
        return ""


def chosen(only: list[str]) -> list[Case]:
    """The cases whose family is in `only`, or whose whole name an entry matches. Without entries, all."""
    return [
        case
        for case in CASES.values()
        if not only or any(word == case.family or re.fullmatch(word, case.name) for word in only)
    ]


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list) and not (value and isinstance(value[0], float)):
        for item in value:
            yield from _flatten(item)
    elif value is not None:
        yield value


class Runner:
    """With `wide`, it computes in float64 on the same values."""

    def __init__(self, library: str, wide: bool = False) -> None:
        self._library, self._wide = library, wide
        self._call: Callable[[], Any] = lambda: None

    def prepare(self, trial: Trial) -> Outcome | None:
        """Build the trial's call and make it once. Gives nothing for a backward pass that does not exist."""
        case = CASES[trial.name]
        seed = trial.seed, zlib.crc32(case.name.encode())
        draw = Draw(self._library, seed, trial.size, trial.backward, case.weight, self._wide)
        lib = draw.lib
        lib.set_default_dtype(lib.float64 if self._wide else lib.float32)
        lib.set_grad_enabled(True)
        self._call = forward = case.call(draw)
        lib.set_grad_enabled(trial.backward)
        results = list(_flatten(forward()))
        if trial.backward:
            tracked = [i for i, result in enumerate(results) if getattr(result, "requires_grad", False)]
            if not tracked:
                return None
            seeds = [lib.tensor(draw.values(results[i].shape), dtype=results[i].dtype) for i in tracked]

            def both() -> Any:
                outputs = forward()
                if isinstance(outputs, tuple | list):
                    flat = list(_flatten(outputs))
                    outputs = [flat[i] for i in tracked]
                return lib.autograd.grad(outputs, draw.leaves, seeds)

            self._call = both
            results = list(both())
        arrays = [result.detach().numpy() if lib.is_tensor(result) else np.asarray(result) for result in results]
        return Outcome(
            " ".join(draw.notes),
            [f"{array.dtype}{list(array.shape)}" for array in arrays],
            [array.flat[:: array.size // _SAMPLE | 1].astype(np.float64) for array in arrays],
            bool(draw.leaves) and any(array.dtype.kind == "f" for array in arrays),
        )

    def turn(self, seconds: float, cpu_time: bool) -> float:
        """Seconds a call, over about `seconds`: the median of several batches, since any one may be interrupted."""
        clock, call = time.thread_time if cpu_time else time.perf_counter, self._call

        def batch(calls: int) -> float:
            start = clock()
            for _ in range(calls):
                call()
            return clock() - start

        call()  # refills the caches after the other library's turn
        calls = 1
        while (elapsed := batch(calls)) < seconds / _BATCHES:
            calls *= 2
        more = max(2, int(seconds / 2 / elapsed)) if calls > 1 or elapsed < seconds else 0
        return median([elapsed, *(batch(calls) for _ in range(more))]) / calls
