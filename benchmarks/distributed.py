"""How well two ranks of one thread share an epoch, and what a model of the all-reduce predicts for many machines.

python -m benchmarks.distributed [cnn lstm word2vec] [--corpus FILE]
"""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from argparse import SUPPRESS, ArgumentParser
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_ROOT = Path(__file__).resolve().parent.parent
_NAMES = ("cnn", "lstm", "word2vec")
_MACHINES = (8, 64)


class Network(NamedTuple):
    """Assumed figures: seconds for a message, and bytes a second."""

    name: str
    latency: float
    bandwidth: float

    def all_reduce(self, size: float, machines: int, messages: int) -> float:
        """Seconds for `size` bytes in that many calls, each a reduce-scatter and an all-gather by halving."""
        return 2 * messages * math.log2(machines) * self.latency + 2 * (1 - 1 / machines) * size / self.bandwidth


_NETWORKS = (Network("10 Gb/s", 30e-6, 1.25e9), Network("100 Gb/s", 2e-6, 12.5e9))


class Run(NamedTuple):
    """The quickest epoch's seconds, and in each epoch how often how many bytes are reduced."""

    seconds: float
    rounds: int
    size: int


def _sentences(words: int, vocabulary: int) -> list[str]:
    ids = np.random.default_rng(0).zipf(1.1, (max(2, words // 20), 20)) % vocabulary
    return [" ".join(f"w{word}" for word in row) for row in ids.tolist()]


def _train(name: str, scale: float, corpus: str | None) -> None:
    """Prints a `Run`."""
    from unittest import mock

    from pydl import _launch, models
    from pydl.models.training import Trainer

    model: Any
    data: tuple[Any, ...]
    if name == "cnn":
        count = max(10, int(8192 * scale))
        model = models.ImageClassifier(batch_size=128, epochs=2)
        data = np.random.default_rng(0).integers(256, size=(count, 28, 28), dtype=np.uint8), np.arange(count) % 10
    elif name == "lstm":
        model = models.RecurrentLM(batch_size=32, epochs=2)
        data = ([*_sentences(int(1000 * scale), 10_000), " ".join(f"w{i}" for i in range(int(10_000 * scale)))],)
    else:
        # It is stopped after an epoch, whose merges are as frequent as in a whole run.
        model, data = models.Word2Vec(), (corpus or _sentences(int(2e6 * scale), 30_000),)
    with mock.patch.object(Trainer, "keep_best", autospec=True) as ended:
        model.fit(*data, callbacks=lambda *_: name == "word2vec")
    if _launch.is_first():
        size = sum(parameter.nbytes for parameter in model.network.parameters())
        print(json.dumps(Run(min(each["seconds"] for each in model.history), ended.call_args.args[0]._steps, size)))


def _measure(ranks: int, arguments: list[str], **variables: str) -> Run:
    """That of the slowest process that reports."""
    launcher = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if launcher is None:
        sys.exit("mpiexec is not on the PATH; `pip install mpi4py mpich` provides it")
    command = [launcher, "-n", str(ranks), sys.executable, "-m", "benchmarks.distributed", "--train", *arguments]
    environment = os.environ | dict.fromkeys(("PYDL_NUM_THREADS", "OMP_NUM_THREADS"), "1") | variables
    for library in Path(launcher).parent.parent.glob("lib/libmpi.so.12"):
        environment.setdefault("MPI4PY_LIBMPI", str(library))
    output = subprocess.check_output(command, cwd=_ROOT, env=environment, text=True)
    return max(Run(*json.loads(report)) for report in re.findall(r"\[.*?\]", output))


def predicted(name: str, apart: Run, two: Run, network: Network, machines: int, speed: float) -> float:
    """The efficiency if each machine computes `speed` times as fast as this core, and no transfer overlaps that.

    apart: the run of a process beside another that is not connected to it. What `two` takes beyond half of that, in
        copying and waiting, stays with each round.
    """
    work = apart.seconds / 2 / two.rounds
    overhead = max(0.0, two.seconds / two.rounds - work)
    pieces = math.ceil(two.size / 2**22)
    transfer = network.all_reduce(two.size, machines, 2 * pieces + 1 if name == "word2vec" else pieces + 2)
    return work / (work + overhead + transfer * speed)


def main(arguments: list[str] | None = None) -> None:
    """Prints two Markdown tables."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=_NAMES, help=f"some of {', '.join(_NAMES)}")
    parser.add_argument("--corpus", type=os.path.abspath, help="text for word2vec, in place of made-up words")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the made-up data")
    parser.add_argument("--speed", type=float, default=16.0, help="how many of this machine's cores a machine equals")
    parser.add_argument("--train", action="store_true", help=SUPPRESS)
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(_NAMES):
        parser.error(f"there is no workload {min(unknown)!r}")
    if options.train:
        return _train(options.names[0], options.scale, options.corpus)

    print("| seconds an epoch | one rank | two ranks | efficiency | each of two apart | efficiency over those |")
    print("|---" * 6 + "|")
    runs = {}
    for name in options.names:
        given = [name, "--scale", str(options.scale), *(["--corpus", options.corpus] if options.corpus else [])]
        one, two, apart = _measure(1, given), _measure(2, given), _measure(2, given, PYDL_MPI="0")
        runs[name] = apart, two
        cells = (
            f"{name}, {two.size / 1e6:.1f} MB",
            *(f"{run.seconds:.2f}" for run in (one, two)),
            f"{one.seconds / two.seconds / 2:.0%}",
            f"{apart.seconds:.2f}",
            f"{apart.seconds / two.seconds / 2:.0%}",
        )
        print("|", " | ".join(cells), "|", flush=True)

    cases = [(network, machines) for network in _NETWORKS for machines in _MACHINES]
    print(
        f"\nA prediction, not a measurement: efficiency on machines that each equal {options.speed:g} of these cores\n"
    )
    print("| predicted |", *(f"{machines} machines, {network.name} |" for network, machines in cases))
    print("|---" * (len(cases) + 1) + "|")
    for name, (apart, two) in runs.items():
        print(f"| {name} |", *(f"{predicted(name, apart, two, *case, options.speed):.0%} |" for case in cases))


if __name__ == "__main__":
    main()
