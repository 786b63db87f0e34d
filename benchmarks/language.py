"""Language models on a folder with files that end in train.txt, valid.txt and test.txt, such as the Penn Treebank.

quality: trains an n-gram model and recurrent ones, and reports perplexities and times.
speed:   an epoch and the score of one sentence, beside the same network and recipe in PyTorch.
ngram:   estimation and scoring, beside KenLM.

Each library runs in a process of its own.
"""

import argparse
import importlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import pydl
from benchmarks.process import output_of, seconds_of
from benchmarks.report import Table
from pydl.models import NGramLM, RecurrentLM
from pydl.models.language.network import INPUT_SCALE
from pydl.models.seeding import Stream, seeded

_MODEL_OPTIONS = {"hidden": int, "layers": int, "epochs": int, "batch_size": int, "dropout": float, "lr": float}
_TIMED_SENTENCES = 100
_ROUNDS = 15


def _split(options: argparse.Namespace, name: str) -> Path:
    found = list(options.data.glob(f"*{name}.txt"))
    if len(found) != 1:
        sys.exit(f"{options.data} needs one file whose name ends in {name}.txt, and has {len(found)}.")
    return found[0]


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines()


def _recurrent(options: argparse.Namespace, cell: str, kind: Any = RecurrentLM) -> Any:
    given = {name: value for name in _MODEL_OPTIONS if (value := getattr(options, name)) is not None}
    pydl.set_float32_matmul_precision(options.precision)
    return kind(cell, device=options.device, **given)


def _child(options: argparse.Namespace, library: str, *arguments: str) -> dict[str, float]:
    """Runs this command again, as one library's measurement."""
    output = output_of(options.threads, "-m", "benchmarks.language", *options.argv, "--library", library, *arguments)
    return json.loads(output)


def _quality(options: argparse.Namespace) -> Table:
    train, valid, test = (_split(options, name) for name in ("train", "valid", "test"))
    lines = []

    def report(name: str, model: Any, seconds: float | None = None, epochs: object = "-") -> None:
        scores = [f"{model.evaluate(split)['perplexity']:.1f}" for split in (valid, test)]
        lines.append([name, str(epochs), "-" if seconds is None else f"{seconds:.1f}", *scores])
        print(*lines[-1], sep="  ", file=sys.stderr)

    counted = NGramLM()
    report("5-gram", counted, seconds_of(lambda: counted.fit(train)))
    for cell in options.cells:
        model, start = _recurrent(options, cell), time.perf_counter()
        model.fit(train, valid, verbose=True)
        name = f"{model.layers}x{model.hidden} {cell}"
        report(name, model, time.perf_counter() - start, len(model.history))
        report(f"{name} + 5-gram", model.interpolate(counted, valid=valid))
    title = f"Perplexity on {options.device}, {options.threads} threads, precision {options.precision}"
    return Table(title, ["model", "epochs", "seconds", "valid", "test"], lines)


class _TorchLM(RecurrentLM):
    """Prepares a run as RecurrentLM does. PyTorch trains it from the same weights, on the same batches."""

    torch_device = "cpu"

    def _train(self, task: Any, seed: int, *, validated: bool, **run: Any) -> None:
        import torch

        ours, words = task.network, len(self._vocabulary)
        twin = torch.nn.Module()
        twin.embedding, twin.output = torch.nn.Embedding(words, self.hidden), torch.nn.Linear(self.hidden, words)
        twin.output.weight = twin.embedding.weight
        twin.dropout = torch.nn.Dropout(ours.dropout.p)
        between = ours.rnn.dropout if self.layers > 1 else 0
        twin.rnn = getattr(torch.nn, self.cell.upper())(self.hidden, self.hidden, self.layers, dropout=between)
        twin.load_state_dict({name: torch.tensor(value.numpy()) for name, value in ours.state_dict().items()})
        self._twin = twin.to(self.torch_device)
        groups = [
            {"params": [each for each in twin.parameters() if each.ndim == axes], "weight_decay": decay}
            for axes, decay in ((2, task.weight_decay), (1, 0))
        ]
        optimizer = torch.optim.AdamW(groups, lr=task.lr, betas=(0.9, 0.99), fused=True)
        steps = task.epochs * task.steps_per_epoch
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: task.schedule((step + 0.5) / steps))
        for epoch in range(1, task.epochs + 1):
            start = time.perf_counter()
            with seeded(seed, Stream.EPOCH, epoch) as rng:
                columns = zip(*(batch.tensors for batch in task.batches(rng)), strict=True)
                ids, carried = (torch.from_numpy(np.stack(column)).to(self.torch_device) for column in columns)
            state = [torch.tensor(part.numpy(), device=self.torch_device) for part in ours.zero_state(task.batch_size)]
            total = torch.zeros((), device=self.torch_device)
            for window, kept in zip(ids.long(), carried, strict=True):
                optimizer.zero_grad()
                loss, state = self._loss(window, [part.detach() * kept for part in state])
                loss.backward()
                torch.nn.utils.clip_grad_norm_(twin.parameters(), task.clip)
                optimizer.step()
                schedule.step()
                total += loss.detach()
            self.history.append({"loss": float(total) / len(ids), "seconds": time.perf_counter() - start})
        twin.eval()

    def _loss(self, ids: Any, state: Any) -> tuple[Any, Any]:
        import torch

        twin: Any = self._twin
        paired = self.cell == "lstm"
        x = twin.dropout(twin.embedding(ids[:-1]) * INPUT_SCALE)
        y, state = twin.rnn(x, state if paired or state is None else state[0])
        loss = torch.nn.functional.cross_entropy(twin.output(twin.dropout(y)).flatten(0, 1), ids[1:].flatten())
        return loss, state if paired else [state]

    def _score_one(self, sentence: str) -> float:
        import torch

        ids = self._vocabulary.ids(["</s>", *sentence.split(), "</s>"], unknown=0).astype(np.int64)
        with torch.inference_mode():
            loss = self._loss(torch.from_numpy(ids[:, None]).to(self.torch_device), None)[0]
        return float(loss) * (1 - len(ids)) / math.log(10)


def _time_recurrent(options: argparse.Namespace) -> dict[str, float]:
    options.epochs = options.epochs or 2
    if options.library == "pydl":
        model = _recurrent(options, options.cell)
    else:
        import torch

        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, options.precision != "highest"
        torch.set_float32_matmul_precision(options.precision)
        model = _recurrent(options, options.cell, _TorchLM).set_params(device="cpu")
        model.torch_device = options.device
    text = _lines(_split(options, "train"))
    if options.sentences:
        # The output layer keeps its size, since the words of the whole text follow as one more sentence.
        text = [*text[: options.sentences], " ".join(sorted({word for line in text for word in line.split()}))]
    last = model.fit(text, verbose=False).history[-1]
    sentences = _lines(_split(options, "test"))[:_TIMED_SENTENCES]
    scoring = seconds_of(lambda: [model.score(sentence) for sentence in sentences], rounds=3) / len(sentences)
    return {"loss": last["loss"], "epoch": last["seconds"], "sentence": scoring}


def _speed(options: argparse.Namespace) -> Table:
    runs = {library: _child(options, library) for library in ("pydl", "torch")}
    lines = []
    for library, run in runs.items():
        epoch, sentence = (f"{run[name] / runs['pydl'][name]:.2f}" for name in ("epoch", "sentence"))
        lines.append(
            [library, f"{run['loss']:.3f}", f"{run['epoch']:.2f}", epoch, f"{run['sentence'] * 1e3:.3f}", sentence]
        )
    model = _recurrent(options, options.cell)
    title = f"{model!r}, {options.threads} threads, precision {options.precision}"
    return Table(title, ["library", "loss", "last epoch, s", "/ pydl's", "a sentence, ms", "/ pydl's"], lines)


def _estimate(command: list[str], threads: int) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a command."""
    start = time.perf_counter()
    with subprocess.Popen(
        command, stderr=subprocess.DEVNULL, env=os.environ | {"PYDL_NUM_THREADS": str(threads)}
    ) as run:
        _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed.")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def _time_scoring(options: argparse.Namespace) -> dict[str, float]:
    """Millions of words a second: of a model that was just loaded, and of one that has been in use."""
    sentences = _lines(_split(options, "test"))
    words = sum(len(sentence.split()) for sentence in sentences)
    load: Any = NGramLM.load if options.library == "pydl" else importlib.import_module("kenlm").Model

    def each(model: Any) -> Any:
        return [model.score(sentence) for sentence in sentences]

    def speed(call: Any, model: Any, rounds: int) -> float:
        return words / seconds_of(partial(call, model), rounds) / 1e6

    together = (lambda model: model.score(sentences)) if options.library == "pydl" else each
    first = {"first, together": speed(together, load(options.arpa), 1)}
    first["first, each"] = speed(each, model := load(options.arpa), 1)
    return {
        "perplexity": pydl.metrics.perplexity(together(model), words + len(sentences), base=10),
        "together": speed(together, model, _ROUNDS),
        "each": speed(each, model, _ROUNDS),
        **first,
    }


def _ngram(options: argparse.Namespace) -> Table:
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        corpus, arpa = str(options.corpus or _split(options, "train")), f"{folder}/model.arpa"
        commands = {"pydl": [sys.executable, "-m", "pydl", "ngram", "train", corpus, "-o", arpa]}
        if options.lmplz:
            commands["kenlm"] = [options.lmplz, "-o5", "-S1G", "-T", folder, "--text", corpus, "--arpa", arpa]
        for library in ("pydl", "kenlm"):
            line = [library, *["-"] * 7]
            if library in commands:
                line[1:3] = (f"{figure:.2f}" for figure in _estimate(commands[library], options.threads))
            if not options.corpus:
                line[3:] = (f"{figure:.2f}" for figure in _child(options, library, "--arpa", arpa).values())
            lines.append(line)
    speeds = ["M words/s, a list", "one by one", "just loaded, a list", "just loaded, one by one"]
    columns = ["library", "text to ARPA, s", "peak GB", "perplexity", *speeds]
    return Table(f"5-gram Kneser-Ney, {options.threads} threads", columns, lines)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.language", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    quality, speed, ngram = (commands.add_parser(name) for name in ("quality", "speed", "ngram"))
    quality.set_defaults(table=_quality)
    speed.set_defaults(table=_speed, measure=_time_recurrent)
    ngram.set_defaults(table=_ngram, measure=_time_scoring)
    for command in (quality, speed, ngram):
        command.add_argument("data", type=Path)
        command.add_argument("--threads", type=int, default=pydl.get_num_threads(), help="default: %(default)s")
        command.add_argument("--library", help=argparse.SUPPRESS)
    for command in (quality, speed):
        command.add_argument("--device", default="cpu")
        command.add_argument("--precision", default="highest", choices=["highest", "high", "medium"])
        for name, kind in _MODEL_OPTIONS.items():
            command.add_argument(f"--{name.replace('_', '-')}", type=kind, help="default: the model's choice")
    quality.add_argument("--cells", nargs="+", default=["lstm"], choices=["lstm", "gru", "rnn"])
    speed.add_argument("--cell", default="lstm", choices=["lstm", "gru", "rnn"])
    speed.add_argument("--sentences", type=int, help="train on only so many, with the whole vocabulary")
    ngram.add_argument("--lmplz", help="KenLM's estimator, which refuses text that holds <unk>")
    ngram.add_argument("--corpus", type=Path, help="only time the estimation, on this text")
    ngram.add_argument("--arpa", help=argparse.SUPPRESS)
    return parser


def main(argv: list[str]) -> None:
    options = _parser().parse_args(argv)
    # A child starts in the checkout's root.
    options.argv = [str(options.data.resolve()) if Path(word) == options.data else word for word in argv]
    pydl.set_num_threads(options.threads)
    print(json.dumps(options.measure(options)) if options.library else options.table(options).text())


if __name__ == "__main__":
    main(sys.argv[1:])
