"""Compare the CPU time of one epoch on all of a task's data with that on every tenth example, for each model.

The networks are small, so that the work around them shows, and the batch size and any softmax are the same in both
runs. The two take turns, and the best time of each counts. DATA holds mnist/, mr/train.txt, conll2003/eng.train,
ptb/ptb.train.txt, wiki/wiki.txt, multi30k/train.{de,en} and flickr8k/.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pydl
from pydl import models, text, vision

Columns: TypeAlias = Sequence[Sequence[Any]]


class Case(NamedTuple):
    kind: str
    options: dict[str, Any]
    read: Callable[[Path], Columns]


def _lines(*names: str) -> Callable[[Path], Columns]:
    return lambda data: [(data / name).read_text("utf-8").removesuffix("\n").split("\n") for name in names]


def _digits(data: Path) -> Any:
    return [vision.read_idx(data / "mnist" / f"train-{name}-ubyte.gz") for name in ("images-idx3", "labels-idx1")]


def _reviews(data: Path) -> Columns:
    texts, labels = text.read_labelled(data / "mr" / "train.txt")
    return texts, [label for (label,) in labels]


def _entities(data: Path) -> Columns:
    return text.read_conll(data / "conll2003" / "eng.train")


def _photos(data: Path) -> Columns:
    from pydl.vision.captions import read_captions

    folder = data / "flickr8k"
    captions = read_captions(folder / "Flickr8k.token.txt")
    names = (folder / "Flickr_8k.trainImages.txt").read_text("utf-8").split()
    return [folder / "images" / name for name in names], [captions[name] for name in names]


_ONE_EPOCH = {"epochs": 1, "batch_size": 64}
_DECODER = {**_ONE_EPOCH, "hidden": 16, "layers": 1, "max_vocab": 500}
_NEWS, _WIKI = _lines("ptb/ptb.train.txt"), _lines("wiki/wiki.txt")
_PAIRS = _lines("multi30k/train.de", "multi30k/train.en")

CASES = {
    "images": Case("ImageClassifier", {**_ONE_EPOCH, "arch": "mlp", "hidden": 32, "layers": 1}, _digits),
    "bag": Case("TextClassifier", {"epochs": 1}, _reviews),
    "lstm-classifier": Case("TextClassifier", {**_ONE_EPOCH, "encoder": "lstm", "dim": 16, "hidden": 16}, _reviews),
    "feature-tagger": Case("Tagger", {**_ONE_EPOCH, "encoder": "features"}, _entities),
    "lstm-tagger": Case("Tagger", {**_ONE_EPOCH, "dim": 16, "hidden": 16}, _entities),
    "n-grams": Case("NGramLM", {}, _NEWS),
    "recurrent-lm": Case("RecurrentLM", _DECODER, _NEWS),
    # Subsampling and min_count would keep a smaller share of the smaller corpus.
    "word2vec": Case("Word2Vec", {"epochs": 1, "dim": 16, "min_count": 1, "sample": 0}, _WIKI),
    "counts": Case("CountEmbeddings", {"dim": 16}, _NEWS),
    "translator": Case("Translator", _DECODER, _PAIRS),
    "aligner": Case("WordAligner", {"epochs": 1}, _PAIRS),
    "phrases": Case("PhraseTranslator", {}, _PAIRS),
    "captioner": Case("Captioner", {**_DECODER, "image_size": 16}, _photos),
}


def _seconds(case: Case, columns: Columns, step: int) -> float:
    rows = [column[::step] for column in columns]
    model = getattr(models, case.kind)(**case.options)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        model.fit(*rows, verbose=False)
    return time.process_time() - start


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES), metavar="NAME", help=" ".join(CASES))
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth example as all of the data")
    parser.add_argument("--rounds", type=int, default=2, help="default: %(default)s")
    options = parser.parse_args(arguments)
    pydl.set_num_threads(1)  # Idle workers spin, which counts as CPU time.
    print("| model | examples | a tenth, s | all, s | ratio |\n|---|--:|--:|--:|--:|")
    for name in options.models:
        case = CASES[name]
        columns = [column[:: options.every] for column in case.read(options.data)]
        # The first round also pays for imports, and for memory that later ones find in the allocator's cache.
        rounds = [[_seconds(case, columns, step) for step in (10, 1)] for _ in range(options.rounds)]
        tenth, whole = map(min, zip(*rounds, strict=True))
        print(f"| {name} | {len(columns[0]):,} | {tenth:.3f} | {whole:.3f} | {whole / tenth:.1f} |", flush=True)


if __name__ == "__main__":
    main()
