"""The training loop of every neural model. A model describes its part as a `Task`."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

import pydl
from pydl import Tensor, nn, optim
from pydl.distributed._reducer import Reducer
from pydl.models.base import Record
from pydl.models.progress import Progress
from pydl.models.replay import Replayer, can_replay
from pydl.models.seeding import Stream, seeded
from pydl.models.team import ALONE, Team

# Reading the loss makes a GPU drain its queue, so it is summed on the device and read after this many steps.
_STEPS_PER_READ = 32
# Normalisation layers can keep a wrecked run finite for long, so sheer size counts as divergence too.
_MOST_LOSS_GROWTH = 100
_LARGEST_WEIGHT = 1e8


class DivergenceError(FloatingPointError, ValueError, RuntimeError):
    """The loss or the weights grew without bound."""


class Batch(NamedTuple):
    """The arguments of `Task.loss`, on the device, and how many examples or tokens that loss is the mean of."""

    tensors: tuple[Tensor, ...]
    size: int


NO_BATCH = Batch((), 0)


class Task(ABC):
    """A network, its data and its loss."""

    network: nn.Module
    epochs: int
    steps_per_epoch: int
    lr: float
    weight_decay: float = 0
    clip: float | None = None
    warm_up: float = 0.2
    replayable: bool = True  # false if `loss` reads a tensor on the host, which a graph would not do again

    @abstractmethod
    def batches(self, rng: np.random.Generator) -> Iterable[Batch]:
        """One epoch. Its order comes from `rng`, which all ranks share; noise may also come from pydl's generators."""

    def turns(self, rng: np.random.Generator, rank: int, ranks: int) -> Iterator[Batch]:
        """One rank's part in each step of an epoch, or `NO_BATCH`. By default the ranks take turns over `batches`.

        A task overrides this if a batch hands a state to the next, or to spare preparing the others' batches.
        """
        count = 0
        for batch in self.batches(rng):
            if count % ranks == rank:
                yield batch
            count += 1
        if 0 < count % ranks <= rank:
            yield NO_BATCH

    def steps_among(self, ranks: int) -> int:
        """How many steps `turns` gives."""
        return -(-self.steps_per_epoch // ranks)

    @abstractmethod
    def loss(self, *tensors: Tensor) -> Tensor:
        """The mean loss of a batch. It reads no value back, and what varies between batches is in `tensors`."""

    @abstractmethod
    def validate(self) -> Record:
        """Scores on the validation data, or nothing if there is none."""

    @abstractmethod
    def data(self) -> Iterable[Any]:
        """Arrays and plain values that tell this task's training and validation data from any other."""

    def merit(self, record: Record) -> tuple[float, ...]:
        """Ranks the records of validated epochs: the best has the largest."""
        return (-record["valid_loss"],)

    def make_optimizer(self, lr: Tensor) -> optim.Optimizer:
        """AdamW, which leaves biases and normalisation gains undecayed."""
        trained = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        groups = [
            {"params": [parameter for parameter in trained if parameter.ndim > 1], "weight_decay": self.weight_decay},
            {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
        ]
        return optim.AdamW([group for group in groups if group["params"]], lr=lr, betas=(0.9, 0.99))

    def schedule(self, done: float) -> float:
        """The share of `lr` to use when `done` of the run is over: one linear rise, and a fall to zero."""
        return min(done / self.warm_up, (1 - done) / (1 - self.warm_up))

    def finish_epoch(self, steps: int, rng: np.random.Generator) -> None:  # noqa: B027
        """Called before validation, when the run has taken `steps` steps."""


def copy_weights(network: nn.Module) -> dict[str, Tensor]:
    """A copy of the network's state, on the CPU."""
    return {name: tensor.detach().to("cpu").clone() for name, tensor in network.state_dict().items()}


class Trainer:
    """One run of a task. Each epoch's random numbers follow from the seed and the epoch's number alone."""

    def __init__(
        self, task: Task, seed: int, device: str | pydl.device, earlier_epochs: int = 0, team: Team = ALONE
    ) -> None:
        self.task = task
        self._team = team
        self._steps = task.steps_among(team.size)
        self.records: list[Record] = []
        self.stopped = False
        self._seed = seed
        self._device = device
        self._earlier_epochs = earlier_epochs
        self._lr = pydl.tensor(float(task.lr), dtype=pydl.float32, device=device)
        self._optimizer = task.make_optimizer(self._lr)
        self._best_weights: dict[str, Tensor] | None = None
        self._loss_limit: float | None = None

    def step(self, *tensors: Tensor) -> Tensor:
        """Forward, loss, backward and update. It depends only on device memory, so a graph can replay it."""
        self._optimizer.zero_grad()
        loss = self.task.loss(*tensors)
        loss.backward()
        self._update()
        return loss.detach()

    def _joint_step(self, reducer: Reducer, batch: Batch) -> Tensor:
        """`step` on the batches of all ranks as if they were one. Gives the loss of this rank's."""
        # The network may have weights that the optimiser lacks, and the reducer's gradients must not be added to.
        self.task.network.zero_grad()
        (joined,) = self._team.total(batch.size)
        if batch.size:
            loss = self.task.loss(*batch.tensors)
            (loss * (batch.size / joined)).backward()
        else:
            loss = pydl.zeros((), device=self._device)
            reducer.finish()
        self._update()
        return loss.detach()

    def _update(self) -> None:
        if self.task.clip is not None:
            nn.utils.clip_grad_norm_(self.task.network.parameters(), self.task.clip)
        self._optimizer.step()

    @contextmanager
    def _stepping(self) -> Iterator[Callable[[Batch], Tensor]]:
        """How to take a step. It lasts one epoch, because a callback may change the network between two."""
        network = self.task.network
        if self._team.size == 1:
            step = Replayer(self.step) if self.task.replayable and can_replay(network) else self.step
            yield lambda batch: step(*batch.tensors)
            return
        reducer = Reducer(network, self._team.group, mean=False, lend=True)
        try:
            yield partial(self._joint_step, reducer)
        finally:
            reducer.active = False

    def epochs(self, verbose: bool | None) -> Generator[Record, None, None]:
        """Train what is left of the run, and yield after each epoch. Setting `stopped` ends it."""
        steps, team = self._steps, self._team
        with Progress(self.task.epochs * steps, len(self.records) * steps, verbose) as self.progress:
            while len(self.records) < self.task.epochs and not self.stopped:
                start = time.perf_counter()
                epoch = self._earlier_epochs + len(self.records) + 1
                with seeded(self._seed, Stream.EPOCH, epoch, self._device, team.rank) as rng:
                    record = {"epoch": epoch, **self._train_epoch(epoch, rng)}
                    scores = team.first(self.task.validate)
                record |= {f"valid_{name}": score for name, score in scores.items()}
                record["seconds"] = team.first(partial(float, time.perf_counter() - start))
                self.records.append(record)
                if scores and self.best() is record:
                    self._best_weights = copy_weights(self.task.network)
                yield record

    def _train_epoch(self, epoch: int, rng: np.random.Generator) -> Record:
        task, team = self.task, self._team
        task.network.train()
        step = len(self.records) * self._steps
        batches = task.turns(rng, team.rank, team.size)
        lr, total, count = 0.0, 0.0, 0.0
        with self._stepping() as take_step:
            while True:
                first, own = step, 0
                window = pydl.zeros((), device=self._device)
                # The very first loss is read alone: it is the yardstick of divergence.
                for batch in islice(batches, 1 if self._loss_limit is None else _STEPS_PER_READ):
                    lr = task.lr * task.schedule((step + 0.5) / (task.epochs * self._steps))
                    self._lr.fill_(lr)
                    with pydl.enable_grad():
                        window.add_(take_step(batch), alpha=batch.size)
                    own += batch.size
                    step += 1
                if step == first:
                    break
                summed, size = team.total(float(window), own)
                loss = summed / size
                self._check_loss(loss, epoch)
                self.progress.advance(step - first, epoch, loss)
                total += loss * size
                count += size
        task.network.zero_grad()
        task.finish_epoch(step, rng)
        task.network.eval()
        # Each rank has its own running statistics, and machines of different kinds round differently.
        team.group.copy_from_first(task.network.state_dict().values())
        self._check_weights(epoch, task.network)
        return {"loss": total / count, "lr": lr}

    def _diverged(self, epoch: int, symptom: str) -> DivergenceError:
        return DivergenceError(
            f"training diverged in epoch {epoch}: {symptom}. Try a learning rate below lr={self.task.lr:g}"
        )

    def _check_loss(self, loss: float, epoch: int) -> None:
        if self._loss_limit is None:
            self._loss_limit = _MOST_LOSS_GROWTH * max(1.0, abs(loss))
        if not math.isfinite(loss) or loss > self._loss_limit:
            raise self._diverged(epoch, f"the loss reached {loss:.3g}")

    def _check_weights(self, epoch: int, network: nn.Module) -> None:
        for name, tensor in network.state_dict(keep_vars=True).items():
            if tensor.is_floating_point() and tensor.numel():
                largest = float(tensor.detach().abs().amax())
                # Buffers may rightly hold infinities, as masks do.
                if math.isnan(largest) or (tensor.requires_grad and largest > _LARGEST_WEIGHT):
                    raise self._diverged(epoch, f"{name} reached {largest:.3g}")

    def best(self) -> Record:
        """The record of the best epoch so far; of equals, the earliest. The task must have validation data."""
        return max(self.records, key=self.task.merit)

    def keep_best(self) -> None:
        """Give the network the weights of the best validated epoch, if there is one."""
        if self._best_weights is not None:
            self.task.network.load_state_dict(self._best_weights)

    def state_dict(self) -> dict[str, Any]:
        """All that a resumed run needs, beside the network's weights."""
        return {
            "records": self.records,
            "stopped": self.stopped,
            "optimizer": self._optimizer.state_dict(),
            "best_weights": self._best_weights,
            "loss_limit": self._loss_limit,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from the result of `state_dict`."""
        self.records, self.stopped = state["records"], state["stopped"]
        self._best_weights, self._loss_limit = state["best_weights"], state["loss_limit"]
        self._optimizer.load_state_dict(state["optimizer"])
        for group in self._optimizer.param_groups:
            group["lr"] = self._lr
