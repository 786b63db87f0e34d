"""Time each ready model's fit, predict, save and load, and its commands, on a small and a large input.

The models have their default options, but train for one epoch and without validation. They predict their first 1,000
examples or fewer. DATA is that of benchmarks.scaling.
"""

import argparse
import csv
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import pydl
from benchmarks import scaling
from benchmarks.process import output_of, seconds_of
from benchmarks.report import Table, number
from benchmarks.scaling import Columns

_SMALL, _MOST_PREDICTED = 200, 1000


class Inputs(NamedTuple):
    """The files to train from, and the arguments for predicting from Python and by the command."""

    train: Sequence[Path]
    examples: Sequence[Any]
    arguments: Sequence[object]
    flags: Sequence[object] = ()


def _write(path: Path, lines: Iterable[str]) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def _sides(folder: Path, name: str, columns: Columns) -> list[Path]:
    return [_write(folder / f"{name}{side}.txt", column) for side, column in enumerate(columns)]


def _texts(folder: Path, columns: Columns, some: Columns) -> Inputs:
    return Inputs(_sides(folder, "train", columns), some[:1], _sides(folder, "new", some[:1]))


def _pairs(folder: Path, columns: Columns, some: Columns) -> Inputs:
    return Inputs(_sides(folder, "train", columns), some, _sides(folder, "new", some))


def _corpus(folder: Path, columns: Columns, some: Columns) -> Inputs:
    return Inputs(_sides(folder, "train", columns), ["the"], ["the"])


def _labelled(folder: Path, columns: Columns, some: Columns) -> Inputs:
    lines = [f"__label__{label} {text}" for text, label in zip(*columns, strict=True)]
    return _texts(folder, [lines], some)


def _tagged(folder: Path, columns: Columns, some: Columns) -> Inputs:
    def write(name: str, sentences: Columns) -> Path:
        rows = ("".join(map("{} {}\n".format, words, tags)) for words, tags in zip(*sentences, strict=True))
        return _write(folder / name, rows)

    return Inputs([write("train.conll", columns)], some[:1], [write("new.conll", some)])


def _images(folder: Path, columns: Columns, some: Columns) -> Inputs:
    (folder / "set").mkdir()
    for name, values in zip(("images-idx3", "labels-idx1"), columns, strict=True):
        pydl.vision.write_idx(folder / "set" / f"train-{name}-ubyte", np.asarray(values))
    pydl.vision.write_idx(folder / "new-idx3-ubyte", np.asarray(some[0]))
    return Inputs([folder / "set"], some[:1], [folder / "new-idx3-ubyte"])


def _captioned(folder: Path, columns: Columns, some: Columns) -> Inputs:
    table, photos = folder / "captions.csv", columns[0][0].parent
    with table.open("w", encoding="utf-8", newline="") as file:
        rows = [(photo.name, caption) for photo, captions in zip(*columns, strict=True) for caption in captions]
        csv.writer(file).writerows([("image", "caption"), *rows])
    return Inputs([photos, table], some[:1], some[0], [photos, "--captions", table])


class Case(NamedTuple):
    task: str
    data: str  # the case of benchmarks.scaling that reads it
    large: int
    lay_out: Callable[[Path, Columns, Columns], Inputs]
    options: dict[str, Any] = {"epochs": 1}  # noqa: RUF012
    predict: Callable[[Any], Callable[..., object]] = lambda model: model.predict
    command: str = "predict"
    flags: tuple[str, ...] = ()


_VECTORS: dict[str, Any] = {"predict": lambda model: model.embeddings.most_similar, "command": "similar"}
CASES = {
    "ImageClassifier": Case("image", "images", 20_000, _images),
    "Word2Vec": Case("embed", "word2vec", 100_000, _corpus, **_VECTORS),
    "CountEmbeddings": Case("embed", "counts", 20_000, _corpus, {}, **_VECTORS, flags=("--mode=counts",)),
    "TextClassifier": Case("classify", "bag", 9_000, _labelled),
    "NGramLM": Case("ngram", "n-grams", 40_000, _texts, {}, lambda model: model.score),
    "RecurrentLM": Case("lm", "recurrent-lm", 2_000, _texts, predict=lambda model: model.score),
    "Tagger": Case("tag", "lstm-tagger", 14_000, _tagged),
    "WordAligner": Case("align", "aligner", 29_000, _pairs, {}),
    "PhraseTranslator": Case("translate", "phrases", 10_000, _texts, {}, flags=("--method=phrases",)),
    "Translator": Case("translate", "translator", 2_000, _texts),
    "Captioner": Case("caption", "captioner", 1_000, _captioned),
}


def _command(*arguments: object) -> float:
    return seconds_of(partial(output_of, pydl.get_num_threads(), "-W", "ignore", "-m", "pydl", *arguments))


def _times(name: str, columns: Columns, folder: Path) -> list[float]:
    case, kind = CASES[name], getattr(pydl.models, name)
    inputs = case.lay_out(folder, columns, [column[:_MOST_PREDICTED] for column in columns])
    model, path = kind(**case.options), folder / "model.safetensors"
    flags = [*(f"--{option}={value}" for option, value in case.options.items()), *case.flags]
    with warnings.catch_warnings(action="ignore"):
        return [
            seconds_of(partial(model.fit, *inputs.train, verbose=False)),
            seconds_of(partial(case.predict(model), *inputs.examples)),
            seconds_of(partial(model.save, path)),
            seconds_of(partial(kind.load, path)),
            _command(case.task, "train", *(inputs.flags or inputs.train), *flags, "-q", "-o", path),
            _command(case.task, case.command, path, *inputs.arguments),
        ]


def measure(data: Path, names: Iterable[str] = CASES, most: int | None = None) -> Table:
    rows = []
    for name in names:
        case = CASES[name]
        columns = scaling.CASES[case.data].read(data.resolve())
        for size in (_SMALL, min(case.large, most or case.large)):
            with tempfile.TemporaryDirectory() as folder:
                times = _times(name, [column[:size] for column in columns], Path(folder))
            rows.append([name, f"{min(size, len(columns[0])):,}", *(number(1000 * seconds) for seconds in times)])
            print(*rows[-1], file=sys.stderr)
    header = ["model", "examples", "fit", "predict", "save", "load", "train command", "predict command"]
    return Table("Ready models, ms", header, rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES), metavar="NAME", help=" ".join(CASES))
    parser.add_argument("--most", type=int, metavar="N", help="at most so many examples in the large input")
    options = parser.parse_args(arguments)
    print(measure(options.data, options.models, options.most).text())


if __name__ == "__main__":
    main()
