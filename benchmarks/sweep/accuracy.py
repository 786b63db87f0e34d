"""python -m benchmarks.sweep.accuracy: each case's float32 error against float64, beside PyTorch's."""

import argparse
import importlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.report import Table
from benchmarks.sweep.trial import Outcome, Runner, Trial, chosen

# Half a unit in the last place, which PyTorch's error is taken to be at least.
_ROUNDING = 6e-8
_GOAL = 4


class Errors(NamedTuple):
    """In the 2-norm, relative to the exact result."""

    case: str
    family: str
    pydl: float
    torch: float

    @property
    def ratio(self) -> float:
        return self.pydl / max(self.torch, _ROUNDING)


def _relative(outcome: Outcome, exact: Outcome) -> list[float]:
    return [
        float(np.linalg.norm(values - truth) / (np.linalg.norm(truth) or 1))
        for values, truth in zip(outcome.samples, exact.samples, strict=True)
    ]


def errors(seed: int = 0, only: list[str] | None = None, size: str = "medium") -> Iterator[Errors]:
    """A row for each result and gradient of the cases that are not random."""
    runners = Runner("torch", wide=True), Runner("torch"), Runner("pydl")
    torch, pydl = (importlib.import_module(name) for name in ("torch", "pydl"))
    with torch.enable_grad(), pydl.enable_grad():  # which restore the modes
        for case in (case for case in chosen(only or []) if not case.random):
            for backward in (False, True):
                exact, theirs, ours = (runner.prepare(Trial(case.name, seed, size, backward)) for runner in runners)
                if not (exact and theirs and ours):
                    break
                for pair in zip(_relative(ours, exact), _relative(theirs, exact), strict=True):
                    yield Errors(case.name + " +backward" * backward, case.family, *pair)
                if not exact.differentiable:
                    break


def _summary(rows: list[Errors]) -> Table:
    lines = []
    for family in sorted({row.family for row in rows}):
        own = [row for row in rows if row.family == family]
        worst, largest = max(own, key=lambda row: row.ratio), max(row.pydl for row in own)
        cases = len({row.case for row in own})
        lines.append([family, str(cases), f"{largest:.1e}", f"{worst.ratio:.1f}", worst.case if largest else ""])
    header = ["family", "cases", "largest error", "largest ratio to PyTorch's", "in"]
    return Table("Error against float64", header, lines)


def table(only: list[str]) -> Table:
    """A row for each family among the cases that `only` chooses, as in the sweep."""
    return _summary(list(errors(only=only)))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep.accuracy", description=__doc__)
    parser.add_argument("only", nargs="*", help="families, or regular expressions for whole names of cases")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    rows = list(errors(options.seed, options.only))
    for row in sorted((row for row in rows if row.ratio > _GOAL), key=lambda row: -row.ratio):
        print(f"{row.ratio:6.1f}x  pydl {row.pydl:.1e}  torch {row.torch:.1e}  {row.case}")
    print(_summary(rows).text())


if __name__ == "__main__":
    main()
