"""Training in which one kernel takes many steps of gradient descent on two tables, without the tape or an optimiser."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pydl import _C, Tensor, nn
from pydl.distributed import ProcessGroup
from pydl.models.base import Record
from pydl.models.training import Batch, Task, Trainer

# Limits on the texts under way, times the rate. Measured on noisy synthetic texts and on five public sets: up to these
# they train about as if one by one, and the most fragile diverge at two or three times as many.
_MOST_OVERLAP = 0.07
_MOST_SOFTMAX, _MOST_ONE_VS_ALL = 48, 24

_MERGED_BYTES = 4 << 20  # at a time, which keeps them in the cache
# Ranks that all correct the same error must together go less than twice as far as one.
_MOST_OVERSHOOT = 1.5


def texts_at_once(overlap: float, labels: int, one_vs_all: bool, lr: float) -> int:
    """How many texts `_train_bags` may step from the same weights. Where their bags agree, their steps add up.

    overlap: the sum over the input rows of rate * share**2, where a share is the row's mean weight in a text's mean.
    """
    most, spread = (_MOST_ONE_VS_ALL, 1) if one_vs_all else (_MOST_SOFTMAX, labels**0.25)
    return max(1, int(min(most, _MOST_OVERLAP * spread / overlap) / max(lr, 0.01)))


def merge_rows(table: Tensor, origin: Tensor, group: ProcessGroup) -> None:
    """Combine what the ranks have done to `table` since it was `origin`, in both. Only changed rows travel.

    Changes of a row that are unrelated add up, as they would one after the other. The more they agree, as those of a
    common word do, the nearer they come to being averaged.
    """
    count = max(1, _MERGED_BYTES // (table.shape[1] * table.element_size()))
    for rows, base in zip(table.split(count), origin.split(count), strict=True):
        squares = rows.sub_(base).square().sum(1)
        group.all_reduce(squares).wait()
        changed = squares.nonzero().squeeze(1)
        change = rows.index_select(0, changed)
        group.all_reduce(change).wait()
        weights = (_MOST_OVERSHOOT * squares[changed] / change.square().sum(1)).clamp(max=1)
        rows.copy_(base.index_add_(0, changed, change.mul_(weights.unsqueeze(1))))


class FusedTask(Task):
    """Its batches are long and of about equal size, and its rate falls linearly to zero.

    Ranks train a batch each on their own tables, and then merge them.
    """

    untrained_loss: float  # the yardstick of divergence, for which the first batch is too long
    merges: int  # in a run, for each rank
    tables: list[Tensor]

    @abstractmethod
    def layers(self) -> tuple[nn.Embedding | nn.EmbeddingBag, nn.Linear]:
        """The input and output layers, whose weights (rows, dim) are trained."""

    @abstractmethod
    def descend(self, batch: Batch, first_lr: float, last_lr: float) -> Tensor:
        """Train `tables` on a batch. Gives (2,): the sum of the losses, and their number."""

    @abstractmethod
    def most_batches(self) -> int:
        """Into how many an epoch may be cut before they get too short."""

    def steps_among(self, ranks: int) -> int:
        often = min(-(-self.merges * ranks // self.epochs), self.most_batches() // ranks)
        return max(super().steps_among(ranks), often if ranks > 1 else 0)

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        return self.turns(rng, 0, 1)

    @abstractmethod
    def turns(self, rng: np.random.Generator, rank: int, ranks: int) -> Iterator[Batch]:
        """One rank's `steps_among(ranks)` batches. Some may be empty."""

    def loss(self, *tensors: Tensor) -> Tensor:
        total, count = self.descend(Batch(tensors, 0), 0, 0)
        return total / count

    def schedule(self, done: float) -> float:
        return 1 - done

    @contextmanager
    def padded(self) -> Iterator[None]:
        """The kernels' rows are whole cache lines. In this block the weights are views of such `tables`."""
        weights = [layer.weight for layer in self.layers()]
        dim = weights[0].shape[1]
        self.tables = []
        for weight in weights:
            table = weight.new_empty(len(weight), _C._padded_width(dim))
            table[:, :dim], table[:, dim:] = weight.detach(), 0
            weight.data = table[:, :dim]
            self.tables.append(table)
        yield
        del self.tables, table
        for weight in weights:
            weight.data = weight.detach().contiguous()


class FusedTrainer(Trainer):
    """Runs a `FusedTask`, inside its `padded` block."""

    task: FusedTask

    def _descents(self, rng: np.random.Generator) -> Iterator[tuple[list[float], float]]:
        """The totals and the last rate of each batch. While a GPU trains on one, the host prepares the next."""
        task, team, steps = self.task, self._team, self.task.epochs * self._steps
        totals, lr = None, task.lr
        origins = {table: table.clone() for table in task.tables if team.size > 1}
        for step, batch in enumerate(task.turns(rng, team.rank, team.size), len(self.records) * self._steps):
            if totals is not None:
                yield totals.tolist(), lr
            first_lr, lr = (task.lr * task.schedule(done / steps) for done in (step, step + 1))
            totals = task.descend(batch, first_lr, lr)
            team.group.all_reduce(totals).wait()
            for table, origin in origins.items():
                merge_rows(table, origin, team.group)
        if totals is not None:
            yield totals.tolist(), lr

    def _train_epoch(self, epoch: int, rng: np.random.Generator) -> Record:
        self._check_loss(self.task.untrained_loss, epoch)
        total, count, record = 0.0, 0.0, {}
        for (loss, size), lr in self._descents(rng):
            self._check_loss(loss / max(1, size), epoch)
            total, count = total + loss, count + size
            record = {"loss": total / max(1, count), "lr": lr}
            self.progress.advance(1, epoch, record["loss"])
        # The input rows can be too many to scan after each epoch, and they cannot run away without the output layer.
        self._check_weights(epoch, self.task.layers()[1])
        return record
