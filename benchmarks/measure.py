"""The method: check each library's result against PyTorch's, then let the libraries take turns."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from statistics import median
from typing import Any

import numpy as np

from benchmarks.limits import CpuLimits
from benchmarks.process import Worker, WorkerError, python
from benchmarks.worker import DEFAULT_PRECISION, PLAIN, TUNED
from benchmarks.workloads import UNITS, Cost, Setting, Workload, gemm

_TURN_SECONDS = 0.05
# TF32 keeps 10 bits of each operand.
_TF32_TOLERANCE_FACTOR = 30
NOT_A_PEER = f"torch {DEFAULT_PRECISION}"


@dataclass
class Row:
    """One workload in one setting. `rounds` has the milliseconds of every turn, by contestant."""

    name: str
    family: str
    setting: Setting
    rounds: dict[str, list[float]] = field(default_factory=dict)
    cost: Cost = field(default_factory=Cost)
    floor_ms: float = 0
    error: float = 0
    failure: str = ""
    busy: bool = False  # other programs were using the cores

    def ms(self, contestant: str | None) -> float | None:
        return median(self.rounds[contestant]) if contestant in self.rounds else None

    @property
    def peer(self) -> str | None:
        peers = [name for name in self.rounds if name not in ("pydl", NOT_A_PEER)]
        return min(peers, key=lambda name: median(self.rounds[name]), default=None)

    @property
    def ratio(self) -> float | None:
        ours, theirs = self.ms("pydl"), self.ms(self.peer)
        return theirs / ours if ours and theirs else None

    def throughput(self, contestant: str | None) -> float | None:
        """In the unit of the row's family."""
        work = {"GFLOP/s": self.cost.flops / 1e9, "GB/s": self.cost.bytes / 1e9, "samples/s": self.cost.samples}
        ms = self.ms(contestant)
        return 1000 * work[UNITS[self.family]] / ms if ms else None


def relative_error(results: list[np.ndarray], reference: list[np.ndarray]) -> float:
    """The largest error of a result in the 2-norm, relative to its reference. Infinite if a shape or NaN is amiss."""
    if [result.shape for result in results] != [expected.shape for expected in reference]:
        return np.inf

    def norm(values: np.ndarray) -> float:
        # Not numpy.linalg.norm, whose BLAS threads would go on spinning during the first turn.
        return np.sqrt(np.square(values).sum(dtype=np.float64))

    errors = [norm(result - expected) / norm(expected) for result, expected in zip(results, reference, strict=True)]
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


def import_seconds(library: str, threads: int, rounds: int) -> float:
    """What importing `library` takes once NumPy is loaded."""
    script = f"import numpy, time; start = time.perf_counter(); import {library}; print(time.perf_counter() - start)"
    return median(float(python(threads, "-c", script).communicate()[0]) for _ in range(rounds))


class Contest:
    def __init__(self, workers: dict[str, Worker], threads: int, avx2: bool = False) -> None:
        self._workers, self._threads = workers, threads
        self.cpu = CpuLimits(threads, avx2)
        self.libraries: dict[str, dict[str, Any]] = {name: worker.call("describe") for name, worker in workers.items()}
        self.cpu_flops = self.cpu.flops()
        self.gpu_limits = cache(self._gpu_limits)

    def _gpu_limits(self, tf32: bool) -> tuple[float, float]:
        setting = Setting("cuda", tf32=tf32)
        limits = [self._workers[name].call("gpu_limits", setting) for name, has in self.libraries.items() if has["gpu"]]
        return max(flops for flops, _ in limits), max(bandwidth for _, bandwidth in limits)

    def _contestants(self, workload: Workload, setting: Setting) -> dict[str, tuple[Worker, str]]:
        entries = [("pydl", PLAIN)]
        if setting.device == "cpu" or self.libraries["torch"]["gpu"]:
            entries += [("torch", PLAIN), *([("torch", TUNED)] if workload.tunable else [])]
            if setting.device != "cpu" and not setting.tf32 and workload.family in ("conv", "step"):
                entries.append(("torch", DEFAULT_PRECISION))
        if setting.device == "cpu" and workload.build is gemm:
            entries.append(("numpy", PLAIN))
        return {f"{library} {variant}".strip(): (self._workers[library], variant) for library, variant in entries}

    def run(self, workload: Workload, setting: Setting, rounds: int) -> Row:
        """Measure one row. One that raises or gives a wrong result is not timed, and says why in `failure`."""
        row = Row(workload.name, workload.family, setting)
        contestants = self._contestants(workload, setting)
        try:
            self._check(row, workload, contestants)
            times: dict[str, list[float]] = {name: [] for name in contestants}
            order = list(contestants)
            for _ in range(rounds):
                for name in order:
                    worker, variant = contestants[name]
                    times[name].append(1000 * worker.call("turn", variant, _TURN_SECONDS))
                order.append(order.pop(0))
            row.cost = self._workers["pydl"].call("cost")
            row.rounds = times
        except WorkerError as error:
            row.failure = str(error)
        for worker in self._workers.values():
            worker.call("release")
        if setting.device == "cpu":
            row.busy = self.cpu.is_busy()
            flops, bandwidth = self.cpu_flops, self.cpu.bandwidth(row.cost.bytes)
        else:
            flops, bandwidth = self.gpu_limits(setting.tf32)
        row.floor_ms = 1000 * max(row.cost.least_flops / flops, row.cost.bytes / bandwidth)
        return row

    def _check(self, row: Row, workload: Workload, contestants: dict[str, tuple[Worker, str]]) -> None:
        exact = (
            replace(row.setting, tf32=False, graph=False)
            if "torch" in contestants
            else Setting("cpu", row.setting.scale)
        )
        reference = self._workers["torch"].call("prepare", workload, exact, PLAIN)
        for name, (worker, variant) in contestants.items():
            if name == "torch" and exact == row.setting:
                continue
            error = relative_error(worker.call("prepare", workload, row.setting, variant), reference)
            if name == "pydl":
                row.error = error
            tf32 = row.setting.tf32 or variant == DEFAULT_PRECISION
            tolerance = workload.tolerance * (_TF32_TOLERANCE_FACTOR if tf32 else 1)
            if error > tolerance:
                raise WorkerError(f"{name} differs from PyTorch by {error:.2g}, more than the {tolerance:.2g} allowed")

    def peak_memory(self, plan: list[tuple[Workload, Setting]]) -> dict[str, dict[str, int]]:
        """Bytes, by workload and contestant."""
        peaks: dict[str, dict[str, int]] = {}
        with ExitStack() as stack:
            # On the CPU each step runs in a fork, which neither a thread pool nor CUDA in its parent would survive.
            fresh = {
                library: stack.enter_context(Worker(library, self._threads, CUDA_VISIBLE_DEVICES=""))
                for library in ("pydl", "torch")
            }
            for workload, setting in plan:
                entry = peaks[f"{workload.name} ({setting})"] = {}
                for name, (worker, variant) in self._contestants(workload, setting).items():
                    if name != NOT_A_PEER:
                        process = fresh[worker.library] if setting.device == "cpu" else worker
                        entry[name] = process.call("peak_memory", workload, setting, variant)
        return peaks
