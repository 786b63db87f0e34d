"""Train TextClassifier and fastText from a file, then score and time their predictions.

Each run has a process of its own, and the libraries take turns. Each round has another seed; times are medians, and
P@1 is a mean with its standard deviation. fastText gets a copy of the file that is already lower-cased and has its
punctuation split off, with dim 100, bigrams, 25 epochs, lr 1 and 200,000 buckets. Its time as a command is only that of
training and saving, while pydl's is the whole process of `pydl classify train`.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import pydl
from benchmarks.process import output_of, seconds_of
from benchmarks.report import Table
from pydl._files import atomic_write, check_writable
from pydl.text import read_labelled

DATA_SETS = {
    "cooking": ("cooking.train", "cooking.valid"),
    "sst2": ("train.txt", "test.txt"),
    "trec": ("train.txt", "test.txt"),
    "mr": ("train.txt", "test.txt"),
}
PEER = "fasttext"
OPTIONS: dict[str, dict[str, Any]] = {
    "named": {"dim": 100, "ngrams": 2, "epochs": 25},
    "default": {},
    **{encoder: {"encoder": encoder} for encoder in ("cnn", "lstm", "gru")},
}
_PUNCTUATION = re.compile(r"([.!?,'/()])")


def _prediction_times(predict: Any, texts: list[str]) -> dict[str, float]:
    """Microseconds for each text, in one call and in a call each."""
    together = seconds_of(lambda: predict(texts), rounds=3)
    alone = seconds_of(lambda: [predict([text]) for text in texts[:200]])
    return {"batch": together / len(texts) * 1e6, "single": alone / len(texts[:200]) * 1e6}


def _run_peer(train: Path, test: Path, scratch: Path, options: argparse.Namespace) -> dict[str, float]:
    import fasttext

    copies = [scratch / "train", scratch / "test"]
    for source, copy in zip((train, test), copies, strict=True):
        copy.write_text(_PUNCTUATION.sub(r" \1 ", source.read_text("utf-8")).lower(), "utf-8")
    settings = {"dim": 100, "wordNgrams": 2, "epoch": 25, "lr": 1, "bucket": 200_000, "thread": options.threads}
    trained: list[Any] = []
    settings |= {"seed": options.seed, "verbose": 0}
    seconds = seconds_of(lambda: trained.append(fasttext.train_supervised(str(copies[0]), **settings)))
    model = trained[0]
    saving = seconds_of(lambda: model.save_model(str(scratch / "model")))
    times = _prediction_times(model.predict, read_labelled(copies[1]).texts)
    return {"python": seconds, "command": seconds + saving, "accuracy": model.test(str(copies[1]))[1], **times}


def _run_pydl(name: str, train: Path, test: Path, options: argparse.Namespace) -> dict[str, float]:
    pydl.empty(1, device=options.device)
    model = pydl.models.TextClassifier(**OPTIONS[name], seed=options.seed, device=options.device)
    seconds = seconds_of(lambda: model.fit(train, verbose=False))
    with warnings.catch_warnings(action="ignore"):  # about test labels that training lacks
        accuracy = model.score(test)
    return {"python": seconds, "accuracy": accuracy, **_prediction_times(model.predict, read_labelled(test).texts)}


def _files(options: argparse.Namespace, data_set: str) -> list[Path]:
    return [options.data.resolve() / data_set / name for name in DATA_SETS[data_set]]


def _round(options: argparse.Namespace, data_set: str, name: str, seed: int, scratch: str) -> dict[str, float]:
    shared = ["--sets", data_set, "--models", name, "--device", options.device, "--threads", options.threads]
    shared += ["--seed", seed, "--child", scratch]
    run = json.loads(output_of(options.threads, "-m", "benchmarks.classifier", options.data.resolve(), *shared))
    if name != PEER:
        flags = [f"--{flag}={value}" for flag, value in {**OPTIONS[name], "device": options.device}.items()]
        command = ["-m", "pydl", "classify", "train", _files(options, data_set)[0], "-q", "-o", Path(scratch, "model")]
        run["command"] = seconds_of(lambda: output_of(options.threads, *command, *flags))
    return run


def _summary(runs: list[dict[str, float]]) -> dict[str, float]:
    accuracies = [run["accuracy"] for run in runs]
    medians = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    return medians | {"accuracy": statistics.mean(accuracies), "deviation": statistics.pstdev(accuracies)}


def _table(results: dict[str, dict[str, dict[str, float]]], options: argparse.Namespace) -> Table:
    columns = {"python": "fit, s", "command": "command, s", "batch": "predict, µs a text", "single": "one text, µs"}
    lines = []
    for data_set, runs in results.items():
        for name, run in runs.items():
            peer = runs.get(PEER) if name != PEER else None
            cells = [f"{run[key]:.3g}" + (f" ({peer[key] / run[key]:.1f}x)" if peer else "") for key in columns]
            lines.append([data_set, name, f"{100 * run['accuracy']:.1f} ± {100 * run['deviation']:.1f}", *cells])
    title = f"TextClassifier on {options.device}, {options.threads} threads; {options.rounds} rounds"
    return Table(title, ["data", "model", "P@1, %", *columns.values()], lines)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.classifier", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--sets", nargs="+", default=list(DATA_SETS), choices=DATA_SETS, help="default: all")
    parser.add_argument(
        "--models",
        nargs="+",
        default=[PEER, "named", "default"],
        choices=[PEER, *OPTIONS],
        help="named is dim=100, ngrams=2, epochs=25; default: %(default)s",
    )
    parser.add_argument("--device", default="cpu", help="pydl's")
    parser.add_argument("--threads", type=int, default=pydl.get_num_threads(), help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="of the first round; default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if options.child:
        name, (train, test) = options.models[0], _files(options, options.sets[0])
        run = _run_peer(train, test, options.child, options) if name == PEER else _run_pydl(name, train, test, options)
        print(json.dumps(run))
        return
    if missing := [str(path) for name in options.sets for path in _files(options, name) if not path.is_file()]:
        parser.error(f"there is no {missing[0]}; choose other data with --sets")
    if options.json:
        check_writable(options.json)

    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        for data_set in options.sets:
            rounds = [
                {name: _round(options, data_set, name, seed, scratch) for name in options.models}
                for seed in range(options.seed, options.seed + options.rounds)
            ]
            results[data_set] = {name: _summary([each[name] for each in rounds]) for name in options.models}
            print(data_set, json.dumps(results[data_set]), file=sys.stderr)
    print(_table(results, options).text())
    if options.json:
        with atomic_write(options.json) as file:
            file.write(json.dumps(results, indent=1).encode() + b"\n")


if __name__ == "__main__":
    main(sys.argv[1:])
