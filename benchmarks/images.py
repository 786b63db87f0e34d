"""Train ImageClassifier with its default options, and the same network by the same recipe in PyTorch.

Each run has a process of its own and is timed from the files to the trained model. PyTorch starts from the same
weights and sees the same batches, which pydl's code reads and augments for both.
"""

import argparse
import inspect
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import pydl
from benchmarks.process import output_of
from benchmarks.report import Table
from pydl._files import atomic_write, check_writable
from pydl.models import ImageClassifier
from pydl.models.image.inputs import as_labelled
from pydl.models.seeding import Stream, seeded

DATA_SETS = ["fashion-mnist", "mnist", "cifar10-subset"]
CONTESTANTS = ["pydl", "torch", "torch-tuned"]


def _torch_network(network: Any) -> Any:
    """A Sequential of pydl's, layer by layer and with its weights, in PyTorch."""
    import torch

    layers = []
    for layer in network:
        kind = getattr(torch.nn, type(layer).__name__)
        options = {name: getattr(layer, name) for name in inspect.signature(kind).parameters if hasattr(layer, name)}
        if "bias" in options:
            options["bias"] = options["bias"] is not None
        layers.append(kind(**options))
    twin = torch.nn.Sequential(*layers)
    twin.load_state_dict({name: torch.tensor(value.numpy()) for name, value in network.state_dict().items()})
    return twin


class _TorchClassifier(ImageClassifier):
    """Prepares a run as ImageClassifier does, and has PyTorch train it, if `tuned` channels-last with fused Adam."""

    torch_device = "cpu"
    tuned = False

    def _train(self, task: Any, seed: int, *, validated: bool, **run: Any) -> None:
        import torch

        self._layout = torch.channels_last if self.tuned else torch.contiguous_format
        self._mean, self._std = (
            torch.tensor(values, device=self.torch_device).view(-1, 1, 1)
            for values in (self._format.mean, self._format.std)
        )
        self._twin = _torch_network(task.network).to(self.torch_device, memory_format=self._layout)
        twins = dict(zip(task.network.parameters(), self._twin.parameters(), strict=True))
        groups = [
            {name: group[name] for name in ("betas", "eps", "weight_decay")}
            | {"params": [twins[parameter] for parameter in group["params"]]}
            for group in task.make_optimizer(pydl.tensor(task.lr)).param_groups
        ]
        optimizer = torch.optim.AdamW(groups, lr=task.lr, fused=self.tuned or None)
        steps = task.epochs * task.steps_per_epoch
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: task.schedule((step + 0.5) / steps))
        criterion = torch.nn.CrossEntropyLoss(label_smoothing=task.smoothing)
        torch.manual_seed(seed)
        for epoch in range(1, task.epochs + 1):
            with seeded(seed, Stream.EPOCH, epoch) as rng:
                for batch in task.batches(rng):
                    pixels, targets = (tensor.numpy() for tensor in batch.tensors)
                    optimizer.zero_grad()
                    loss = criterion(self._scores(pixels), torch.from_numpy(targets).to(self.torch_device))
                    loss.backward()
                    optimizer.step()
                    schedule.step()
            self.history.append({"epoch": epoch, "loss": loss.item()})

    def _scores(self, pixels: np.ndarray) -> Any:
        import torch

        x = (torch.from_numpy(pixels).to(self.torch_device).float() - self._mean).div_(self._std)
        return self._twin(x.contiguous(memory_format=self._layout))

    def test_accuracy(self, folder: Path) -> float:
        import torch

        test = as_labelled(folder, None, "test")
        self._twin.eval()
        with torch.no_grad():
            best = [self._scores(chunk.copy()).argmax(1).cpu() for chunk in self._format.chunks(test.images, 256)]
        return float(np.mean(torch.cat(best).numpy() == self._classes.encode_truth(test.labels)))


def _run(contestant: str, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    if contestant == "pydl":
        model = ImageClassifier(options.arch, epochs=options.epochs, device=options.device)
    else:
        import torch

        torch.optim.Adam([torch.zeros(1)])  # The first optimiser imports much of PyTorch, which is not training.
        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
        model = _TorchClassifier(options.arch, epochs=options.epochs)
        model.torch_device, model.tuned = options.device, contestant == "torch-tuned"
    start = time.perf_counter()
    model.fit(folder, verbose=False)
    seconds = time.perf_counter() - start
    accuracy = (
        model.test_accuracy(folder) if isinstance(model, _TorchClassifier) else model.evaluate(folder)["accuracy"]
    )
    return {"epochs": len(model.history), "seconds": seconds, "accuracy": accuracy}


def _table(results: dict[str, dict[str, Any]], options: argparse.Namespace) -> Table:
    lines = []
    for name, runs in results.items():
        for contestant, run in runs.items():
            ratio = f"{run['seconds'] / runs['pydl']['seconds']:.2f}" if "pydl" in runs else "-"
            lines.append(
                [name, contestant, str(run["epochs"]), f"{run['seconds']:.1f}", ratio, f"{run['accuracy']:.2%}"]
            )
    title = f"ImageClassifier({options.arch!r}) on {options.device}, {options.threads} threads"
    return Table(title, ["data", "library", "epochs", "seconds", "time / pydl's", "test accuracy"], lines)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.images", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--sets", nargs="+", default=DATA_SETS, metavar="NAME", help="default: %(default)s")
    parser.add_argument("--libraries", nargs="+", default=CONTESTANTS, choices=CONTESTANTS, help="default: all")
    parser.add_argument("--arch", default="cnn")
    parser.add_argument("--epochs", type=int, help="default: the model's choice")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=pydl.get_num_threads(), help="default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if options.child:
        print(json.dumps(_run(options.libraries[0], options.data / options.sets[0], options)))
        return
    if missing := [name for name in options.sets if not (options.data / name).is_dir()]:
        parser.error(f"{options.data} has no folder {', '.join(missing)}; choose others with --sets")
    if options.json:
        check_writable(options.json)

    shared = [str(options.data.resolve()), "--child", "--arch", options.arch, "--device", options.device]
    shared += [] if options.epochs is None else ["--epochs", str(options.epochs)]
    results: dict[str, dict[str, Any]] = {name: {} for name in options.sets}
    for name in options.sets:
        for contestant in options.libraries:
            chosen = ["--sets", name, "--libraries", contestant]
            output = output_of(options.threads, "-m", "benchmarks.images", *shared, *chosen)
            results[name][contestant] = json.loads(output)
            print(f"{name}, {contestant}: {results[name][contestant]}", file=sys.stderr)
    print(_table(results, options).text())
    if options.json:
        with atomic_write(options.json) as file:
            file.write(json.dumps(results, indent=1).encode() + b"\n")


if __name__ == "__main__":
    main(sys.argv[1:])
