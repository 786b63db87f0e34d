"""Translation on a folder of files train.de, val.de, test*.de and the same with .en, such as Multi30k.

quality: trains the models that are not yet in the folder --models, and reports BLEU on the given tokens.
speed:   an epoch, beam search and the whole command, beside the same network in PyTorch. Each library runs in a
         process of its own, after a check that both give the same loss and the same translations.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import pydl
from benchmarks.process import output_of, seconds_of
from benchmarks.report import Table
from pydl.models import Translator
from pydl.models.seeding import Stream, seeded
from pydl.text import Block, read_parallel

_MODELS: dict[str, dict[str, Any]] = {
    "none": {"attention": None, "epochs": 6},
    "attention": {},
    "dot": {"attention": "dot", "seed": 2},
}
# Each row's models, and its beam.
_ROWS: dict[str, tuple[list[str], int | None]] = {
    "phrases": (["phrases"], None),
    "none": (["none"], 12),
    "greedy": (["attention"], 1),
    "attention": (["attention"], 12),
    "dot": (["dot"], 12),
    "ensemble": (["attention", "dot"], 12),
}
_BOUNDS = (10, 15, 20)
_TIMED_SENTENCES = 50
_CHECKED_SENTENCES = 200


def _files(options: argparse.Namespace, name: str) -> list[Path]:
    found = [sorted(options.data.glob(f"{name}*.{language}")) for language in options.languages]
    if any(len(paths) != 1 for paths in found):
        sys.exit(f"{options.data} needs exactly one file {name}*.LANGUAGE for each of {', '.join(options.languages)}.")
    return [paths[0] for paths in found]


def _pairs(options: argparse.Namespace, name: str) -> Any:
    return read_parallel(*_files(options, name))


def _translator(options: argparse.Namespace, kind: Any = Translator, **own: Any) -> Any:
    given = {name: value for name in ("hidden", "epochs") if (value := getattr(options, name, None)) is not None}
    return kind(**own | given, device=options.device)


def _trained(options: argparse.Namespace, name: str) -> tuple[Any, float]:
    """A model and the seconds that its training took, from the folder if it is there."""
    path, note, checkpoint = (options.models / f"{name}.{end}" for end in ("safetensors", "seconds", "checkpoint"))
    model: Any
    if not note.exists():
        data = (*_files(options, "train"), tuple(_files(options, "val")))
        if name == "phrases":
            model = pydl.models.PhraseTranslator(verbose=True)
            seconds = seconds_of(lambda: model.fit(*data))
        else:
            model = _translator(options, **_MODELS[name]).fit(*data, checkpoint=checkpoint, verbose=True)
            seconds = sum(record["seconds"] for record in model.history)
        model.save(path)
        note.write_text(str(seconds))
        checkpoint.unlink(missing_ok=True)
    model = (
        pydl.models.PhraseTranslator.load(path) if name == "phrases" else Translator.load(path, device=options.device)
    )
    return model, float(note.read_text())


def _quality(options: argparse.Namespace) -> Table:
    options.models.mkdir(parents=True, exist_ok=True)
    source, references = _pairs(options, options.split)
    lengths, lines = [len(line.split()) for line in source], []
    for row in options.rows:
        names, beam = _ROWS[row]
        models, seconds = zip(*(_trained(options, name) for name in names), strict=True)
        model: Any = models[0] if len(models) == 1 else Translator.ensemble(models)
        start = time.perf_counter()
        outputs = model.predict(source, beam=beam)
        times = [f"{sum(seconds):.0f}", f"{time.perf_counter() - start:.2f}"]
        groups = pydl.metrics.bleu_by_length(outputs, references, lengths, _BOUNDS)
        scores = [pydl.metrics.bleu(outputs, references), *(group["bleu"] for group in groups)]
        epochs = "-" if beam is None else "+".join(str(len(each.history)) for each in models)
        lines.append([row, str(beam or "-"), epochs, *times, *(f"{score:.1f}" for score in scores)])
        print(*lines[-1], sep="  ", file=sys.stderr)
    spans = [f"{group['shortest']}-{group['longest']} tokens" for group in groups]
    title = f"BLEU of {' to '.join(options.languages)} on {options.split}, {options.device}, {options.threads} threads"
    return Table(title, ["model", "beam", "epochs", "train, s", "translate, s", "BLEU", *spans], lines)


def _sentences(block: Block) -> list[list[int]]:
    return [block.ids[start:stop].tolist() for start, stop in pairwise(block.offsets)]


class _Shortened(Translator):
    """Learns the words of all pairs, so that the network has its real size, and trains on the first `pairs`."""

    pairs: int | None = None

    def _task(self, train: Any, held: Any, epochs: int | None, further: bool) -> Any:
        return super()._task([side[: self.pairs] for side in train], held, epochs, further)


class _TorchTrained(_Shortened):
    """Prepares a run as Translator does. PyTorch trains it, on batches of one length, which spare it most padding."""

    torch_device = "cpu"

    def _train(self, task: Any, seed: int, *, validated: bool, **run: Any) -> None:
        import torch

        from benchmarks.translation_torch import Twin, export, padded

        self._fitted = True
        twin = Twin(export(self), self.dropout or 0).to(self.torch_device)
        groups = [
            {"params": [each for each in twin.parameters() if each.ndim == axes], "weight_decay": decay}
            for axes, decay in ((2, task.weight_decay), (1, 0))
        ]
        optimizer = torch.optim.AdamW(groups, lr=task.lr, betas=(0.9, 0.99), fused=True)
        steps = task.steps_per_epoch
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: task.schedule((step + 0.5) / steps))
        sources, targets = map(_sentences, task.train)

        def batches() -> Iterator[Any]:
            with seeded(seed, Stream.EPOCH) as rng:
                order = np.lexsort([np.diff(side.offsets) for side in task.train])
                parts = np.array_split(order, steps)
                for index in rng.permutation(steps):
                    source, target = ([side[i] for i in parts[index]] for side in (sources, targets))
                    yield *padded(source, self.torch_device), padded(target, self.torch_device)[0]

        start, total = time.perf_counter(), torch.zeros((), device=self.torch_device)
        for batch in batches():
            optimizer.zero_grad()
            loss = twin.loss(batch[0], batch[1], batch[2], task.smoothing)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(twin.parameters(), task.clip)
            optimizer.step()
            schedule.step()
            total += loss.detach()
        self.history.append({"loss": float(total) / steps, "seconds": time.perf_counter() - start})


def _time_epoch(options: argparse.Namespace) -> dict[str, float]:
    kind = _Shortened if options.library == "pydl" else _TorchTrained
    model = _translator(options, kind, attention=options.attention, epochs=1, batch_size=64, dropout=0.2)
    model.pairs = options.pairs
    if options.library == "torch":
        model.torch_device, model.device = options.device, "cpu"
    record = model.fit(*_files(options, "train"), verbose=False).history[-1]
    return {"an epoch, s": record["seconds"]}


def _time_search(options: argparse.Namespace) -> dict[str, float]:
    model: Any = Translator.load(options.model, device=options.device if options.library == "pydl" else "cpu")
    if options.library == "torch":
        from benchmarks.translation_torch import Twin, export

        model = Twin(export(model)).to(options.device).eval()
    lines = _pairs(options, "test").source[: options.sentences]
    some = lines[:_TIMED_SENTENCES]
    model.predict(some[:2])
    return {
        "one sentence, ms": seconds_of(lambda: [model.predict([line]) for line in some], options.rounds)
        / len(some)
        * 1e3,
        f"{len(lines)} sentences, s": seconds_of(lambda: model.predict(lines), options.rounds),
    }


def _check(options: argparse.Namespace, twin_path: Path) -> None:
    """Exits unless PyTorch has the same loss and translations. Leaves the model for it at `twin_path`."""
    import torch

    from benchmarks.translation_torch import Twin, export, padded
    from pydl.models.translation.task import Pairs

    model = Translator.load(options.model, device=options.device)
    saved, member = export(model), model._member
    torch.save(saved, twin_path)
    twin = Twin(saved).eval()
    lines, targets = (side[: min(_CHECKED_SENTENCES, options.sentences or 1 << 30)] for side in _pairs(options, "test"))
    source = [line.split() for line in lines]
    pairs = Pairs(member.encode(source), member.target_words.encode([line.split() for line in targets]))
    with pydl.no_grad(), torch.no_grad():
        ours = float(model.network.loss(*pairs.packed(np.arange(len(lines)), options.device), 0.1))
        theirs = float(twin.loss(*twin.read(source), padded(_sentences(pairs.target), "cpu")[0], 0.1))
    same = sum(a == b for a, b in zip(model.predict(lines), twin.predict(lines), strict=True))
    print(f"loss {ours:.6f} and {theirs:.6f}; {same} of {len(lines)} translations are the same", file=sys.stderr)
    # Rounding can turn a near tie.
    if abs(ours - theirs) > 1e-4 or same < 0.99 * len(lines):
        sys.exit("The libraries disagree.")


def _time_commands(options: argparse.Namespace, library: str, twin_path: Path) -> dict[str, float]:
    lines, results = _pairs(options, "test").source[: options.sentences], {}
    for name, part in (("one line", lines[:1]), (f"{len(lines)} lines", lines)):
        text = twin_path.with_name("text")
        text.write_text("".join(f"{line}\n" for line in part), encoding="utf-8")
        command = ["pydl", "translate", "predict", options.model, text, "--device"]
        command = command if library == "pydl" else ["benchmarks.translation_torch", twin_path, text]
        run = partial(output_of, options.threads, "-m", *command, options.device)
        results[f"command on {name}, s"] = seconds_of(run, options.rounds)
    return results


def _speed(options: argparse.Namespace) -> Table:
    if options.model is None and set(options.parts) != {"epoch"}:
        sys.exit("Searching needs --model, such as attention.safetensors from quality's folder.")
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        twin_path = Path(folder, "twin.pt")
        if options.model is not None:
            _check(options, twin_path)
        for part in options.parts:
            ours, theirs = (
                _time_commands(options, library, twin_path)
                if part == "command"
                else json.loads(
                    output_of(options.threads, "-m", "benchmarks.translation", *options.argv, "--child", library, part)
                )
                for library in ("pydl", "torch")
            )
            for name in ours:
                lines.append([name, f"{ours[name]:.2f}", f"{theirs[name]:.2f}", f"{theirs[name] / ours[name]:.2f}"])
                print(*lines[-1], sep="  ", file=sys.stderr)
    title = f"Translator with a beam of 12 on {options.device}, {options.threads} threads"
    return Table(title, ["what", "pydl", "torch", "torch / pydl"], lines)


def _absolute(text: str) -> Path:
    return Path(text).resolve()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.translation", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    quality, speed = commands.add_parser("quality"), commands.add_parser("speed")
    quality.set_defaults(table=_quality, child=None)
    speed.set_defaults(table=_speed)
    for command in (quality, speed):
        command.add_argument("data", type=_absolute)
        command.add_argument("--languages", nargs=2, default=["de", "en"], metavar=("FROM", "TO"))
        command.add_argument("--threads", type=int, default=pydl.get_num_threads(), help="default: %(default)s")
        command.add_argument("--device", default="cpu")
        command.add_argument("--hidden", type=int, help="default: the model's")
    quality.add_argument("--models", type=Path, required=True, help="a folder; a run that was ended goes on from it")
    quality.add_argument("--rows", nargs="+", default=list(_ROWS), choices=list(_ROWS))
    quality.add_argument("--split", default="test", choices=["val", "test"])
    quality.add_argument("--epochs", type=int, help="for all neural models, in place of their own")
    parts = ["epoch", "search", "command"]
    speed.add_argument("--parts", nargs="+", default=parts, choices=parts)
    speed.add_argument("--model", type=_absolute, help="a trained Translator, for the check and for searching")
    speed.add_argument("--attention", default="additive", choices=["additive", "dot"], help="of the epoch's network")
    speed.add_argument("--pairs", type=int, help="train on only so many, with the whole vocabulary")
    speed.add_argument("--sentences", type=int, help="translate only so many")
    speed.add_argument("--rounds", type=int, default=3, help="of searching, of which the median counts")
    speed.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    return parser


def main(argv: list[str]) -> None:
    options = _parser().parse_args(argv)
    pydl.set_num_threads(options.threads)
    if options.child:
        options.library, part = options.child
        print(json.dumps((_time_epoch if part == "epoch" else _time_search)(options)))
        return
    # A child starts in the checkout's root.
    paths = (options.data, getattr(options, "model", None))
    options.argv = [str(_absolute(word)) if _absolute(word) in paths else word for word in argv]
    print(options.table(options).text())


if __name__ == "__main__":
    main(sys.argv[1:])
