"""word2vec's network, and its training with negative sampling or with the full softmax."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

import pydl
from pydl import _C, Tensor, nn
from pydl.models.base import Record
from pydl.models.embeddings.word2vec_text import Text, as_thresholds, keep_chances
from pydl.models.fused import FusedTask, texts_at_once
from pydl.models.training import Batch
from pydl.nn.modules.sampling import alias_table

_NOISE_POWER = 0.75
_LONGEST_BLOCK, _SHORTEST_BLOCK = 1 << 21, 1 << 10
_BLOCK_WORK = 1 << 34  # multiply-adds; a GPU's kernel cannot be interrupted, so it must be short
_BLOCK_PAIRS = 1 << 21  # for the softmax, whose windows are listed
# How many pairs with one row may be under way at once before its steps are shortened. In a model of 1,584 workers in
# lockstep, skip-gram was stable at twice this and not at nine times.
_STALE_PAIRS = 32
_TURN, _GROUP = 10, 6  # the most inputs and outputs in one of the kernel's steps


def noise_chances(counts: np.ndarray) -> np.ndarray:
    """The distribution of negatives."""
    weights = counts**_NOISE_POWER
    return weights / weights.sum()


class WordNetwork(nn.Module):
    """Scores every word as a neighbour of the mean of some words. It takes over the tables (words, dim)."""

    def __init__(self, input_vectors: Tensor, output_vectors: Tensor) -> None:
        super().__init__()
        self.input = nn.Embedding.from_pretrained(input_vectors, freeze=False)
        self.output = nn.Linear(output_vectors.shape[1], 1, bias=False)
        self.output.out_features, self.output.weight = len(output_vectors), nn.Parameter(output_vectors)

    def forward(self, ids: Tensor) -> Tensor:
        """(..., n) ids to (..., words) scores."""
        return self.output(self.input(ids).mean(-2))


@dataclass(kw_only=True)
class WordTask(FusedTask):
    """What both losses share. `counts` are those of all the text that the model has seen, and `fresh` of `train`."""

    network: WordNetwork
    train: Text
    valid: Text | None
    counts: np.ndarray
    fresh: np.ndarray
    cbow: bool
    window: int
    negative: int
    sample: float
    epochs: int
    lr: float
    merges: int = 10

    def __post_init__(self) -> None:
        self.device = self.network.input.weight.device
        self.chances = keep_chances(self.counts, self.sample)
        kept = self.fresh * self.chances + 1e-9
        self.shares = kept / kept.sum()
        # A GPU's warp takes as long for short rows as for ones of 128 values, and a small vocabulary gets few warps.
        work = max(128, self.network.input.embedding_dim) * self.scores_per_word() * max(1, 512 // len(self.counts))
        self.longest = max(_SHORTEST_BLOCK, min(self.longest_block(), _BLOCK_WORK // work))
        self.steps_per_epoch = self.train.spool.parts(self.longest)
        for name, text in (("corpus", self.train), ("validation data", self.valid)):
            if text is not None and not text.has_pair(self.longest):
                raise ValueError(
                    f"no sentence of the {name} has two words of the vocabulary; a sentence is a line or a row"
                )

    @abstractmethod
    def scores_per_word(self) -> int:
        """About how many products of two vectors a position takes."""

    def longest_block(self) -> int:
        """In words."""
        return _LONGEST_BLOCK

    @abstractmethod
    def batch(self, text: Tensor, rng: np.random.Generator) -> Batch:
        """A block of rows, with -1 between sentences, as `descend` takes it."""

    def layers(self) -> tuple[nn.Embedding, nn.Linear]:
        return self.network.input, self.network.output

    def _batches(self, text: Text, blocks: Iterator[np.ndarray], rng: np.random.Generator) -> Iterator[Batch]:
        return (self.batch(block, rng) for block in text.thinned(blocks, self.chances, rng))

    def most_batches(self) -> int:
        return self.train.spool.size // _SHORTEST_BLOCK

    def turns(self, rng: np.random.Generator, rank: int, ranks: int) -> Iterator[Batch]:
        # Every cut loses the pairs across it, so a short text leaves some ranks with nothing.
        steps = self.steps_among(ranks)
        parts = min(ranks * steps, max(self.steps_per_epoch, self.most_batches()))
        blocks = islice(chain(self.train.spool.share(parts, rank, ranks), repeat(np.zeros(0, np.int32))), steps)
        return self._batches(self.train, blocks, rng.spawn(rank)[-1] if rank else rng)

    def validate(self) -> Record:
        if self.valid is None:
            return {}
        # Every epoch is judged on the same windows and negatives.
        batches = self._batches(self.valid, self.valid.spool.blocks(self.longest), np.random.default_rng(0))
        total, count = np.sum([self.descend(batch, 0, 0).tolist() for batch in batches], axis=0)
        return {"loss": float(total / count)}

    def data(self) -> Iterator[Any]:
        yield self.counts
        for text in (self.train, self.valid):
            if text is not None:
                yield text.rows
                yield from text.spool.blocks(_LONGEST_BLOCK)


class SamplingTask(WordTask):
    """Tells each word from `negative` drawn ones."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.untrained_loss = (1 + self.negative) * math.log(2)
        noise = noise_chances(self.counts)
        keep, alias = alias_table(noise)
        self._noise = pydl.tensor(np.stack([as_thresholds(keep), alias.astype(np.int32)], axis=1), device=self.device)
        self._tolerances = pydl.tensor(self._tolerance(noise).astype(np.float32), device=self.device)

    def _tolerance(self, noise: np.ndarray) -> np.ndarray:
        """How many workers each word's input and output row can bear."""
        # CBOW has one input, but a higher rate.
        pairs = (2 if self.cbow else min(self.window + 1, _TURN)) * min(1 + self.negative, _GROUP)
        as_output = (self.shares + self.negative * noise) / (1 + self.negative)
        return np.maximum(1, _STALE_PAIRS / (pairs * np.stack([self.shares, as_output], axis=1)))

    def scores_per_word(self) -> int:
        return (1 + self.negative) + self.window if self.cbow else (1 + self.negative) * (1 + self.window)

    def batch(self, text: Tensor, rng: np.random.Generator) -> Batch:
        return Batch((text.to(self.device), pydl.tensor(int(rng.integers(2**63)))), len(text))

    def descend(self, batch: Batch, first_lr: float, last_lr: float) -> Tensor:
        (text, seed), (inputs, outputs) = batch.tensors, self.tables
        sampling = self.negative, self._noise, self._tolerances, int(seed)
        return _C._train_words(inputs, outputs, text, self.cbow, self.window, *sampling, first_lr, last_lr)


def windows(text: np.ndarray, reaches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each position the words up to its reach away in its sentence, end to end, and how many they are."""
    positions, ends = np.arange(len(text)), np.flatnonzero(text < 0)
    sentences, ends = np.searchsorted(ends, positions), np.concatenate([[-1], ends, [len(text)]])
    first = np.maximum(positions - reaches, ends[sentences] + 1)
    sizes = np.where(text < 0, 0, np.minimum(positions + reaches, ends[sentences + 1] - 1) - first)
    near = np.repeat(first - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
    return text[near + (near >= np.repeat(positions, sizes))], sizes


class SoftmaxTask(WordTask):
    """The classifier on bags, with words for labels: a context predicts its word (CBOW), or a word its context."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.untrained_loss = math.log(len(self.counts))
        self._rates = pydl.ones(len(self.counts), dtype=pydl.float32, device=self.device)
        self._at_once = texts_at_once(float(self.shares @ self.shares), len(self.counts), False, self.lr)

    def scores_per_word(self) -> int:
        return len(self.counts)

    def longest_block(self) -> int:
        return _BLOCK_PAIRS // self.window

    def batch(self, text: Tensor, rng: np.random.Generator) -> Batch:
        words = text.numpy()
        near, sizes = windows(words, rng.integers(1, self.window, len(words), endpoint=True))
        words, sizes = words[sizes > 0], sizes[sizes > 0]
        contexts, centres = (near, np.concatenate([[0], np.cumsum(sizes)])), (words, np.arange(len(words) + 1))
        # Neighbouring windows are alike, and would overshoot in the steps that they share.
        arrays = (*contexts, *centres) if self.cbow else (*centres, *contexts)
        return Batch(
            tuple(pydl.tensor(a, device=self.device) for a in (*arrays, rng.permutation(len(words)))), len(words)
        )

    def descend(self, batch: Batch, first_lr: float, last_lr: float) -> Tensor:
        (inputs, outputs), (ids, offsets, labels, label_offsets, order) = self.tables, batch.tensors
        steps = self._rates, False, self._at_once, first_lr, last_lr
        return _C._train_bags(inputs, outputs, ids, offsets, labels, label_offsets, order, *steps)
