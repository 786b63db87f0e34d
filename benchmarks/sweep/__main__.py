"""python -m benchmarks.sweep: every op against PyTorch on fresh random sizes, the worst ratios first."""

import argparse
import json
import random
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import pydl
from benchmarks.process import Worker, WorkerError
from benchmarks.sweep.draw import SIZES
from benchmarks.sweep.trial import CASES, Trial, chosen

_GOAL = 0.9
_CLOSER_LOOK = 3  # times as many turns


class SweepWorker(Worker):
    module = "benchmarks.sweep.worker"


@dataclass
class Row:
    """`ratio` is PyTorch's time over pydl's. With `backward`, the times are of both passes."""

    name: str
    family: str
    size: str
    backward: bool
    operands: str = ""
    pydl_us: float = 0
    torch_us: float = 0
    ratio: float = 0
    failure: str = ""

    def __str__(self) -> str:
        case = f"{self.name}{' +backward' * self.backward}: {self.operands}"
        if self.failure:
            return f"FAILED {case}: {self.failure}"
        return f"{self.ratio:6.2f}x {self.pydl_us:9.1f} {self.torch_us:9.1f}  {self.family:10} {case}"


def _trials(options: argparse.Namespace) -> Iterator[Trial]:
    """A case's draws depend on the seed and on its name alone, so a filtered run repeats those of a whole one."""
    for case in chosen(options.only):
        chance = random.Random(f"{options.seed} {case.name}")
        sizes = chance.sample(options.sizes, len(options.sizes))
        for draw in range(options.draws):
            yield Trial(case.name, chance.getrandbits(32), sizes[draw % len(sizes)])


def _time(row: Row, workers: list[SweepWorker], options: argparse.Namespace, rounds: int) -> None:
    turns = [[worker.call("turn", options.turn / 1000, options.cpu_time) for worker in workers] for _ in range(rounds)]
    row.pydl_us, row.torch_us = (1e6 * median(times) for times in zip(*turns, strict=True))
    row.ratio = row.torch_us / row.pydl_us


def _measure(trial: Trial, workers: list[SweepWorker], options: argparse.Namespace) -> Iterator[Row]:
    """The trial's row, and that of its backward pass if it has one."""
    case = CASES[trial.name]
    row = Row(case.name, case.family, trial.size, trial.backward)
    try:
        reference = workers[1].call("prepare", trial)
        if reference is None:
            return
        row.operands = reference.operands
        outcome = workers[0].call("prepare", trial)
        row.failure = outcome.difference(reference, case.random) if outcome else "has no gradient"
        if not row.failure:
            _time(row, workers, options, options.rounds)
            if row.ratio < 1:  # Some short timings are disturbed. The longer one counts, better or worse.
                _time(row, workers, options, _CLOSER_LOOK * options.rounds)
    except WorkerError as error:
        row.failure = str(error)
    yield row
    if not row.failure and not trial.backward and reference.differentiable:
        yield from _measure(replace(trial, backward=True), workers, options)


def _summary(rows: list[Row]) -> dict[str, Any]:
    ratios = [row.ratio for row in rows]
    return {
        "rows": len(ratios),
        "geometric_mean": geometric_mean(ratios),
        "worst": min(ratios),
        "below_goal": sum(ratio < _GOAL for ratio in ratios),
    }


def _options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    add = parser.add_argument
    add("only", nargs="*", help="families, or regular expressions for whole names of cases")
    add("--seed", type=int, default=random.randrange(10**6), help="repeats an earlier run's sizes")
    add("--sizes", nargs="+", choices=list(SIZES), default=list(SIZES))
    add("--draws", type=int, default=2, help="of each case, in different sizes")
    add("--rounds", type=int, default=3, help="turns of each library")
    add("--turn", type=float, default=6, help="milliseconds a turn")
    add("--threads", type=int, default=pydl.get_num_threads())
    add("--cpu-time", action="store_true", help="time one thread by its CPU time, for a busy machine")
    add("--worst", type=int, default=40, help="rows to list")
    add("--verbose", action="store_true", help="print each row as it comes")
    add("--json", type=Path, help="write every row and the means here")
    options = parser.parse_args(arguments)
    if options.cpu_time:
        options.threads = 1
    if not chosen(options.only):
        parser.error(f"no case matches. The families are {', '.join(sorted({c.family for c in CASES.values()}))}")
    return options


def main(arguments: list[str] | None = None) -> int:
    options = _options(arguments)
    print(f"seed {options.seed}, threads {options.threads}", flush=True)
    rows: list[Row] = []
    with SweepWorker("pydl", options.threads) as ours, SweepWorker("torch", options.threads) as theirs:
        for trial in _trials(options):
            for row in _measure(trial, [ours, theirs], options):
                rows.append(row)
                if options.verbose or row.failure:
                    print(row, flush=True)
    rows.sort(key=lambda row: row.ratio)
    timed = [row for row in rows if not row.failure]
    names = sorted({row.family for row in timed})
    families = {name: _summary([row for row in timed if row.family == name]) for name in names}
    total = {"all": _summary(timed)} if timed else {}
    print("  ratio   pydl us  torch us", *timed[: options.worst], sep="\n")
    print(f"\nfamily      rows   mean  worst  below {_GOAL}x")
    for name, summary in (families | total).items():
        print("{:10} {rows:5} {geometric_mean:6.2f} {worst:6.2f} {below_goal:6}".format(name, **summary))
    if options.json:
        setting = {name: getattr(options, name) for name in ("seed", "threads", "cpu_time")}
        result = setting | total | {"families": families, "rows": [asdict(row) for row in rows]}
        options.json.write_text(json.dumps(result, indent=1))
    return int(len(timed) < len(rows))


if __name__ == "__main__":
    sys.exit(main())
