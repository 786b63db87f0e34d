"""The base of the models that train a network: callbacks, early stopping, checkpoints and undoing a failed run."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, TypedDict, Unpack

import numpy as np

import pydl
from pydl import nn, serialization
from pydl._files import StrPath, check_writable
from pydl.models.base import Model
from pydl.models.callbacks import Callback, as_callbacks, should_stop
from pydl.models.checks import check_integer, check_number
from pydl.models.progress import describe
from pydl.models.seeding import Stream, chosen_seed, seeded
from pydl.models.team import Team, current_team, together
from pydl.models.training import Task, Trainer, copy_weights


class RunOptions(TypedDict, total=False):
    """The keyword arguments of every `fit` and `partial_fit`."""

    callbacks: Callback | Sequence[Callback] | None
    checkpoint: StrPath | None
    patience: int | None
    verbose: bool | None


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(repr((part.dtype.str, part.shape)).encode())
            for block in np.array_split(np.atleast_1d(part), part.nbytes // 2**24 + 1):
                digest.update(block.tobytes())
        else:
            digest.update(ascii(part).encode())
    return digest.hexdigest()


def _difference(other: dict[str, Any], identity: dict[str, Any]) -> str | None:
    """In words, what another run has that this one has not."""
    # Defaults follow from the data, so a difference there is the one to report.
    for name in ("data", *identity):
        if other.get(name) != identity[name]:
            what = {"data": "other data", "network": "another network"}.get(name)
            return what or f"{name}={other.get(name)!r}, not {identity[name]!r}"
    return None


class NeuralModel(Model):
    """A model whose `network` is an `nn.Module`, trained by a `Trainer`."""

    epochs: int | None
    lr: float | None
    batch_size: int | None
    seed: int | None
    device: str | pydl.device
    _network: nn.Module

    @property
    def network(self) -> nn.Module:
        """The trained network, in evaluation mode."""
        self._check_fitted()
        return self._network

    def _check_options(self) -> None:
        check_integer("epochs", self.epochs)
        check_integer("batch_size", self.batch_size)
        check_integer("seed", self.seed, least=0)
        check_number("lr", self.lr)
        pydl.device(self.device)

    def _state(self) -> dict[str, Any]:
        return {"network": dict(self._network.state_dict())}

    def _adopt(self, build: Callable[[], nn.Module], seed: int = 0) -> None:
        """Take on a new network. It is initialised on the CPU, so a seed gives the same weights on any device."""
        with seeded(seed, Stream.WEIGHTS):
            self._network = build().to(self.device).eval()

    @contextmanager
    def _fitting(self, run: RunOptions, *, further: bool) -> Iterator[int]:
        """Wraps all of a `fit`, and yields its seed. If the block raises, the model is as it was before."""
        self._check_options()
        if unknown := run.keys() - RunOptions.__annotations__.keys():
            name = min(unknown)
            remedy = f"; it is an option of {type(self).__name__}(...)" if name in self._defaults() else ""
            raise TypeError(f"fit takes no argument {name!r}{remedy}")
        check_integer("patience", run.get("patience"))
        weights = None
        try:
            with self._all_or_nothing(), together() as team:
                # Reading the data can take long, so learn first whether the checkpoint and the device can be had.
                if (checkpoint := run.get("checkpoint")) is not None:
                    team.first(lambda: check_writable(checkpoint))
                pydl.empty(1, device=self.device)
                weights = copy_weights(self._network.to(self.device)) if further else None
                self.history = list(self.history) if further else []
                yield team.first(lambda: chosen_seed(self.seed))
        except BaseException:
            if weights is not None:
                self._network.load_state_dict(weights)
                self._network.eval()
            raise

    def _train(
        self,
        task: Task,
        seed: int,
        *,
        validated: bool,
        trainer_type: type[Trainer] = Trainer,
        **run: Unpack[RunOptions],
    ) -> None:
        """Run `task`, which trains this model's network."""
        checkpoint, patience, callbacks = run.get("checkpoint"), run.get("patience"), as_callbacks(run.get("callbacks"))
        if patience is not None and not validated:
            raise ValueError("patience needs validation data; pass valid")

        self._fitted = True
        team = current_team()
        if checkpoint is not None or team.size > 1:
            identity = {**self._identity(task, seed, patience), "ranks": team.size}
        if team.size > 1:
            self._check_same_run(identity, team)
            team.group.copy_from_first(self._network.state_dict().values())
        trainer = trainer_type(task, seed, self.device, earlier_epochs=len(self.history), team=team)
        if checkpoint is not None and (saved := team.first(lambda: self._read_checkpoint(checkpoint, identity))):
            self._network.load_state_dict(saved["network"])
            trainer.load_state_dict(saved["trainer"])
            self.history += trainer.records
        with closing(trainer.epochs(run.get("verbose"))) as epochs:
            for record in epochs:
                self.history.append(record)
                trainer.progress.say(describe(record))
                trainer.stopped = patience is not None and record["epoch"] - trainer.best()["epoch"] >= patience
                # Saving comes first, so that a callback that fails costs no epoch.
                if checkpoint is not None and team.rank == 0:
                    training = {"identity": identity, "trainer": trainer.state_dict()}
                    serialization.save({**self._document(), "training": training}, checkpoint)
                (wishes,) = team.total(should_stop(callbacks, self, record))
                trainer.stopped |= wishes > 0
        trainer.keep_best()

    def _starts_pretrained(self) -> bool:
        """Whether a run starts from weights that the options of a file do not name."""
        return self.get_params().get("embeddings") is not None

    def _identity(self, task: Task, seed: int, patience: int | None) -> dict[str, Any]:
        """Everything that decides a run's result."""
        start = copy_weights(self._network).values() if self.history or self._starts_pretrained() else []
        return {
            **self._saved_options(),
            "seed": seed,
            "epochs": int(task.epochs),
            "patience": patience and int(patience),
            "data": _digest(task.data()),
            "network": _digest([self._network, len(self.history), *(tensor.numpy() for tensor in start)]),
        }

    def _check_same_run(self, identity: dict[str, Any], team: Team) -> None:
        # The first rank's weights replace the others', so only their shapes matter.
        shapes = [tuple(tensor.shape) for tensor in self._network.state_dict().values()]
        own = {**identity, "seed": self.seed, "network": _digest([shapes, len(self.history)])}
        first, *others = team.group.objects(own)
        for rank, other in enumerate(others, 1):
            if what := _difference(other, first):
                raise ValueError(
                    f"under MPI all ranks train one model, and each passes the same options and all of the data; but "
                    f"rank {rank} has {what}. To train a model in each rank, set PYDL_MPI=0"
                )

    def _read_checkpoint(self, path: StrPath, identity: dict[str, Any]) -> dict[str, Any] | None:
        """The states of the network and the trainer, if there is a checkpoint."""
        if not os.path.exists(path):
            return None
        document = self._read_document(path)
        remedy = "delete it or name another checkpoint"
        if "training" not in document:
            raise ValueError(f"{path} is a finished model and not a checkpoint; {remedy}")
        if what := _difference({"ranks": 1, **document["training"]["identity"]}, identity):
            raise ValueError(f"the checkpoint {path} is from a run with {what}; {remedy}")
        return {"network": document["state"]["network"], "trainer": document["training"]["trainer"]}
