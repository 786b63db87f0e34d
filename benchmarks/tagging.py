"""Train and score taggers, and time them beside CRFsuite and PyTorch.

table: the SVM, and the three encoders under both likelihoods, on CoNLL-2003.
crfsuite: the feature model against CRFsuite, from the file to the trained model.
pytorch: an epoch of the LSTM tagger, and predicting one sentence, against the same network in PyTorch.
ewt: parts of speech on UD English EWT, from its tokens and from its raw text.

Each run has a process of its own, and the libraries take turns.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

import pydl
from benchmarks.process import python
from benchmarks.report import Table
from pydl._files import atomic_write, check_writable
from pydl.models import Tagger
from pydl.text.conll import ColumnFile, read_conll

FILES = {
    "conll2003": ("eng.train", "eng.testa", "eng.testb"),
    "ud-ewt": tuple(f"en_ewt-ud-{split}.conllu" for split in ("train", "dev", "test")),
}
ENCODERS = ("features", "window", "lstm")
LIKELIHOODS = ("word", "sentence")
_SINGLE_SENTENCES = 300

Figures = dict[str, float]


def _files(options: argparse.Namespace, data_set: str = "conll2003") -> list[Path]:
    return [options.data / data_set / name for name in FILES[data_set]]


def _fitted(options: argparse.Namespace, train: Path, encoder: str, **more: Any) -> tuple[Tagger, float]:
    pydl.empty(1, device=options.device)
    start = time.perf_counter()
    model = Tagger(encoder, **{"epochs": options.epochs, **more}, device=options.device).fit(train, verbose=False)
    return model, time.perf_counter() - start


def _entities(options: argparse.Namespace, encoder: str, loss: str, vectors: str = "") -> Figures:
    train, valid, test = _files(options)
    model, seconds = _fitted(options, train, encoder, loss=loss, embeddings=options.embeddings if vectors else None)
    return {"seconds": seconds, "valid": model.score(valid), "test": model.score(test)}


def _crfsuite(options: argparse.Namespace) -> Figures:
    from benchmarks.tagging_peers import train_crfsuite

    train, *others = _files(options)
    predict, seconds = train_crfsuite(train)
    valid, test = (pydl.metrics.entity_f1(tags, list(map(predict, words))) for words, tags in map(read_conll, others))
    return {"seconds": seconds, "valid": valid, "test": test}


def _lstm(options: argparse.Namespace, library: str, loss: str) -> Figures:
    train, valid, _ = _files(options)
    sentences = read_conll(valid).sentences[:_SINGLE_SENTENCES]
    predict: Callable[[list[list[str]]], Any]
    if library == "pydl":
        model, _ = _fitted(options, train, "lstm", loss=loss, epochs=1)
        predict, epoch = model.predict, model.history[0]["seconds"]
    else:
        from benchmarks.tagging_peers import train_pytorch

        predict, epoch = train_pytorch(train, loss, options.device)
    times = []
    for sentence in sentences * 3:
        start = time.perf_counter()
        predict([sentence])
        times.append(time.perf_counter() - start)
    return {"epoch": epoch, "single": statistics.fmean(times[len(sentences) :]) * 1e6}


def raw_accuracy(model: Tagger, path: Path) -> float:
    """The share of a CoNLL-U file's words that get both their ends and their tag right from its `# text` lines."""
    file = ColumnFile.read(path)
    texts = [line.removeprefix("# text = ") for line in file.lines if line.startswith("# text = ")]

    def located(pairs: list[tuple[str, str]]) -> set[tuple[int, str, str]]:
        ends = accumulate(len("".join(word.split())) for word, _ in pairs)
        return {(end, *pair) for end, pair in zip(ends, pairs, strict=True)}

    right = total = 0
    for text, words, tags in zip(texts, *file.tagged(), strict=True):
        found = [pair for sentence in model.annotate(text) for pair in sentence]
        right += len(located(found) & located(list(zip(words, tags, strict=True))))
        total += len(words)
    return right / total


def _parts_of_speech(options: argparse.Namespace, encoder: str) -> Figures:
    train, valid, test = _files(options, "ud-ewt")
    model, seconds = _fitted(options, train, encoder)
    scores = {"valid": model.score(valid), "test": model.score(test), "raw": raw_accuracy(model, test)}
    return {"seconds": seconds, **scores}


_JOBS: dict[str, Callable[..., Figures]] = {
    "entities": _entities,
    "crfsuite": _crfsuite,
    "lstm": _lstm,
    "speech": _parts_of_speech,
}


def _run(options: argparse.Namespace, jobs: list[list[str]], rounds: int = 1) -> list[Figures]:
    """The median figures of each job."""

    def child(job: list[str]) -> Figures:
        flags = [
            f"--{name}={value}" for name in ("device", "epochs", "embeddings") if (value := getattr(options, name))
        ]
        process = python(options.threads, "-m", "benchmarks.tagging", str(options.data), *flags, "--child", *job)
        output = process.communicate()[0]
        if process.returncode:
            sys.exit(f"This run failed: {' '.join(job)}")
        return json.loads(output)

    runs = zip(*([child(job) for job in jobs] for _ in range(rounds)), strict=True)
    return [{key: statistics.median(run[key] for run in each) for key in each[0]} for each in runs]


def _cells(run: Figures) -> list[str]:
    return [f"{value:.1f}" if key == "seconds" else f"{100 * value:.2f}" for key, value in run.items()]


def _table(options: argparse.Namespace) -> Table:
    models = [[encoder, loss, ""] for encoder in options.encoders for loss in options.losses]
    models = [model for model in models if model[1] != "hinge" or model[0] == "features"]
    if options.embeddings:
        models += [[encoder, "sentence", "pretrained"] for encoder in options.encoders if encoder != "features"]
    runs = _run(options, [["entities", *model] for model in models])
    rows = [[", ".join(filter(None, model)), *_cells(run)] for model, run in zip(models, runs, strict=True)]
    return Table("Named entities, CoNLL-2003", ["encoder, loss", "fit, s", "F1 testa", "F1 testb"], rows)


def _against_crfsuite(options: argparse.Namespace) -> Table:
    peer, own = _run(options, [["crfsuite"], ["entities", "features", "sentence"]], options.rounds)
    rows = [["CRFsuite", *_cells(peer), ""], ["pydl", *_cells(own), f"{peer['seconds'] / own['seconds']:.1f}x"]]
    return Table("A CRF on features, CoNLL-2003", ["library", "fit, s", "F1 testa", "F1 testb", "ratio"], rows)


def _against_pytorch(options: argparse.Namespace) -> Table:
    rows = []
    for loss in (loss for loss in options.losses if loss in LIKELIHOODS):
        peer, own = _run(options, [["lstm", library, loss] for library in ("torch", "pydl")], options.rounds)
        for key, name in (("epoch", "an epoch, s"), ("single", "one sentence, µs")):
            rows.append([f"{loss}: {name}", f"{peer[key]:.4g}", f"{own[key]:.4g}", f"{peer[key] / own[key]:.1f}x"])
    return Table("The LSTM tagger, CoNLL-2003", ["loss: work", "PyTorch", "pydl", "ratio"], rows)


def _ewt(options: argparse.Namespace) -> Table:
    runs = _run(options, [["speech", encoder] for encoder in options.encoders])
    rows = [[encoder, *_cells(run)] for encoder, run in zip(options.encoders, runs, strict=True)]
    return Table("UPOS accuracy, UD English EWT", ["encoder", "fit, s", "dev", "test", "test, raw text"], rows)


PARTS = {"table": _table, "crfsuite": _against_crfsuite, "pytorch": _against_pytorch, "ewt": _ewt}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.tagging", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=_absolute, help="the folder that holds conll2003/ and ud-ewt/")
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS, help="default: all")
    parser.add_argument("--encoders", nargs="+", default=ENCODERS, choices=ENCODERS, help="default: all")
    losses = ("hinge", *LIKELIHOODS)
    parser.add_argument("--losses", nargs="*", default=losses, choices=losses, help="default: all")
    parser.add_argument("--embeddings", type=_absolute, metavar="FILE", help="adds rows with these pretrained vectors")
    parser.add_argument("--epochs", type=int, help="default: each model's own")
    parser.add_argument("--device", default="cpu", help="pydl's and PyTorch's")
    parser.add_argument("--threads", type=int, default=pydl.get_num_threads(), help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="of each comparison with a peer; default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if options.child:
        print(json.dumps(_JOBS[options.child[0]](options, *options.child[1:])))
        return
    needed = [path for part in options.parts for path in _files(options, "ud-ewt" if part == "ewt" else "conll2003")]
    if missing := [path for path in needed if not path.is_file()]:
        parser.error(f"there is no {missing[0]}; choose other work with --parts")
    if options.json:
        check_writable(options.json)

    print(f"On {options.device}, {options.threads} threads")
    tables = {}
    for part in options.parts:
        table = PARTS[part](options)
        tables[part] = table._asdict()
        print(f"\n{table.text()}", flush=True)
    if options.json:
        with atomic_write(options.json) as file:
            file.write(json.dumps(tables, indent=1).encode() + b"\n")


def _absolute(path: str) -> Path:
    return Path(path).resolve()


if __name__ == "__main__":
    main(sys.argv[1:])
