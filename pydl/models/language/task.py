"""How a recurrent language model is trained: truncated backpropagation through time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import pydl
from pydl import Tensor
from pydl.metrics.perplexity import perplexity
from pydl.models.base import Record
from pydl.models.language.network import RecurrentNetwork, token_losses
from pydl.models.training import Batch, Task
from pydl.text import Block

# Scoring starts from a state of zeros, so training must meet it too: this share of the windows start from it.
_RESTARTS = 0.02


@dataclass(kw_only=True)
class LanguageTask(Task):
    """The text as `batch_size` streams side by side, in windows of `bptt` tokens that hand their state on."""

    network: RecurrentNetwork
    train: np.ndarray
    valid: Block | None
    words: list[str]
    epochs: int
    batch_size: int
    bptt: int
    lr: float
    weight_decay: float
    clip: float | None
    warm_up: float = 0.05

    def __post_init__(self) -> None:
        self.steps_per_epoch = -(-len(self.train) // (self.batch_size * self.bptt))
        # A replayed step finds the state of the step before in this memory.
        self._state = self.network.zero_state(self.batch_size)

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        return self.turns(rng, 0, 1)

    def turns(self, rng: np.random.Generator, rank: int, ranks: int) -> Iterator[Batch]:
        """Each rank has streams of its own, and keeps their state."""
        # The text is a ring, cut at other places in each epoch. The last stream runs on into the first, so that all
        # windows have one shape.
        steps, count, device = self.steps_among(ranks), ranks * self.batch_size, self.network.device
        length, own = steps * self.bptt, slice(rank, None, ranks)
        ring = np.resize(np.roll(self.train, rng.integers(len(self.train))), count * length + 1)
        streams = np.lib.stride_tricks.sliding_window_view(ring, length + 1)[::length]
        ids = pydl.from_numpy(streams[own].T.copy()).to(device)
        carried = rng.random((steps, count, 1))[:, own] >= _RESTARTS
        carried[0] = False
        for start, kept in zip(range(0, length, self.bptt), pydl.from_numpy(carried).to(device), strict=True):
            yield Batch((ids[start : start + self.bptt + 1], kept), self.batch_size * self.bptt)

    def loss(self, *tensors: Tensor) -> Tensor:
        ids, carried = tensors
        features, state = self.network.features(ids[:-1], [part * carried for part in self._state])
        for held, part in zip(self._state, state, strict=True):
            held.copy_(part.detach())
        return self.network.loss(features, ids[1:])

    def validate(self) -> Record:
        if self.valid is None:
            return {}
        loss = float(token_losses(self.network, self.valid, running=True).mean(dtype=np.float64))
        return {"loss": loss, "perplexity": perplexity([-loss])}

    def data(self) -> Iterable[Any]:
        return (self.words, self.train, None if self.valid is None else self.valid.ids)
