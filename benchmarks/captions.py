"""The BLEU of Captioner's default model, against the same model when the images tell it nothing.

One control captions shuffled images with the trained model. The other is also trained on shuffled images, and so learns
the best caption to write without looking.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import pydl
from benchmarks.report import Table
from pydl.models import Captioner
from pydl.models.caption.data import Captioned, Reader
from pydl.text import Tokenizer

RUNS = ["cnn", "shuffled", "resnet18"]
_HEADER = ["model", "epochs", "seconds", "BLEU", "BLEU on shuffled images", "different captions"]


def _shuffled(data: Captioned) -> Captioned:
    order = np.random.default_rng(0).permutation(len(data.images))
    return data._replace(images=[data.images[row] for row in order])


def _row(run: str, train: Captioned, test: Captioned, options: argparse.Namespace) -> list[str]:
    encoder: dict[str, Any] = {"encoder": run, "weights": options.weights} if run == "resnet18" else {}
    model = Captioner(epochs=options.epochs, device=options.device, **encoder)
    start = time.perf_counter()
    model.fit(*(_shuffled(train) if run == "shuffled" else train))
    seconds = time.perf_counter() - start
    scores = [f"{model.evaluate(*data)['bleu']:.1f}" for data in (test, _shuffled(test))]
    name = {"cnn": "default", "shuffled": "trained on shuffled images", "resnet18": "frozen ResNet-18"}[run]
    return [name, str(len(model.history)), f"{seconds:.0f}", *scores, str(len(set(model.predict(test.images))))]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.captions", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder laid out like Flickr8k")
    parser.add_argument("--weights", type=Path, metavar="FILE", help="ResNet-18's, which adds the run resnet18")
    parser.add_argument("--runs", nargs="+", choices=RUNS, help="default: all that are possible")
    parser.add_argument("--split", choices=["test", "val"], default="test", help="to score on; default: test")
    parser.add_argument("--epochs", type=int, help="default: the model's choice")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=pydl.get_num_threads(), help="default: %(default)s")
    options = parser.parse_args(argv)
    runs = options.runs or (RUNS if options.weights else RUNS[:2])
    if "resnet18" in runs and not (options.weights and options.weights.is_file()):
        parser.error("the run resnet18 needs the file of --weights")

    pydl.set_num_threads(options.threads)
    train, test = (Reader(Tokenizer()).read(options.data, None, split) for split in ("train", options.split))
    rows = []
    for run in runs:
        rows.append(_row(run, train, test, options))
        print(dict(zip(_HEADER, rows[-1], strict=True)), file=sys.stderr, flush=True)
    title = f"Captioner on {options.data.name}, {options.split} split, on {options.device}, {options.threads} threads"
    print(Table(title, _HEADER, rows).text())


if __name__ == "__main__":
    main(sys.argv[1:])
