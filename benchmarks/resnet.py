"""Check ResNet-18's logits against PyTorch's, from the same file of weights, and time both on random images.

The libraries take turns in processes of their own, under inference_mode. The ratio is to the faster of PyTorch as it
comes and PyTorch with channels-last weights and images.
"""

import argparse
import sys
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import pydl
from benchmarks.process import Worker, WorkerError
from benchmarks.report import Table, number
from benchmarks.resnet_job import inference
from benchmarks.worker import PLAIN, TUNED
from benchmarks.workloads import Setting, Workload

_TOLERANCE = 1e-3
_TURN_SECONDS = 0.1


def _row(contestants: dict[str, tuple[Worker, str]], batch: int, options: argparse.Namespace) -> list[str]:
    workload = Workload("conv", partial(inference, str(options.weights.resolve())), (batch, options.side))
    logits = {
        name: worker.call("prepare", workload, Setting(options.device), variant)[0]
        for name, (worker, variant) in contestants.items()
    }
    error = float(np.abs(logits["pydl"] - logits["torch"]).max())
    if not error <= _TOLERANCE:
        sys.exit(f"The logits differ from PyTorch's by {error:.2g}, more than the {_TOLERANCE} allowed.")
    turns: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(options.rounds):
        for name, (worker, variant) in contestants.items():
            turns[name].append(1000 * worker.call("turn", variant, _TURN_SECONDS))
    ours, *theirs = map(median, turns.values())
    return [str(batch), *map(number, (ours, *theirs)), f"{min(theirs) / ours:.2f}", f"{error:.1e}"]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.resnet", description=__doc__)
    parser.add_argument("weights", type=Path, help="a safetensors file, such as that of timm/resnet18.a1_in1k")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32], metavar="N", help="default: %(default)s")
    parser.add_argument("--side", type=int, default=224, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=pydl.get_num_threads(), help="default: %(default)s")
    options = parser.parse_args(argv)
    if not options.weights.is_file():
        parser.error(f"there is no file {options.weights}")

    with Worker("pydl", options.threads) as ours, Worker("torch", options.threads) as theirs:
        contestants = {"pydl": (ours, PLAIN), "torch": (theirs, PLAIN), "torch channels-last": (theirs, TUNED)}
        header = ["images", *(f"{name} ms" for name in contestants), "ratio", "largest logit error"]
        rows = []
        for batch in options.batches:
            try:
                rows.append(_row(contestants, batch, options))
            except WorkerError as error:
                sys.exit(str(error))
            print(dict(zip(header, rows[-1], strict=True)), file=sys.stderr, flush=True)
    title = f"ResNet-18 at {options.side}x{options.side} on {options.device}, {options.threads} threads"
    print(Table(title, header, rows).text())


if __name__ == "__main__":
    main(sys.argv[1:])
