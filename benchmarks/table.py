"""All workloads, and choosing among them by name."""

from argparse import ArgumentParser

from benchmarks import recurrent, workloads
from benchmarks.workloads import Workload

WORKLOADS = [*workloads.WORKLOADS, *recurrent.WORKLOADS]


def choose(parser: ArgumentParser, words: list[str]) -> list[Workload]:
    """The workloads whose family or name contains one of `words`, or all of them."""
    chosen = set()
    for word in words or [""]:
        matches = {workload for workload in WORKLOADS if word.lower() in f"{workload.family} {workload.name}"}
        if not matches:
            parser.error(f"no workload matches {word!r}; `python -m benchmarks --list` shows them")
        chosen |= matches
    return [workload for workload in WORKLOADS if workload in chosen]
