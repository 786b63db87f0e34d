"""How a tagger is trained and scored."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pydl import Tensor, metrics, optim
from pydl.models.base import Record
from pydl.models.tagging.encoders import LSTMEncoder, placed
from pydl.models.tagging.lexicon import Encoded
from pydl.models.tagging.network import TaggerNetwork
from pydl.models.tagging.packing import Packing
from pydl.models.tagging.tagset import Tagset, histories
from pydl.models.team import current_team
from pydl.models.training import NO_BATCH, Batch, Task
from pydl.text import Block

# What training saw n times is hidden with probability _RARITY / (_RARITY + n).
_RARITY = 1.0
_WORD_DROPOUT = 0.05
# Adagrad starts as if each weight had had this squared gradient from one token.
_FIRST_SQUARES = 0.1


def score(tagset: Tagset, truth: list[list[Any]], predicted: list[list[Any]]) -> dict[str, Any]:
    """Token accuracy, and for entities their scores. `truth` may be in another scheme."""
    entities = metrics.entity_scores(truth, predicted) if tagset.has_entities else {}
    accuracy = metrics.token_accuracy(tagset.rewritten(truth), predicted)
    return {"accuracy": accuracy, **entities, "tokens": sum(map(len, truth))}


@dataclass(kw_only=True)
class TaggingTask(Task):
    """Shuffled batches of sentences of any lengths."""

    network: TaggerNetwork
    train: Encoded
    gold: Block
    valid: tuple[Encoded, list[list[Any]]] | None
    beam: int
    dropout: float
    epochs: int
    lr: float
    batch_size: int

    def __post_init__(self) -> None:
        self._count = len(self.gold.offsets) - 1
        self._histories = histories(self.gold)
        self._device = next(self.network.parameters()).device
        # The host reads the lengths of packed sentences.
        self.replayable = not isinstance(self.network.encoder, LSTMEncoder)
        self.steps_per_epoch = -(-self._count // self.batch_size)

    def hide(self, rng: np.random.Generator, rows: np.ndarray) -> np.ndarray:
        """Make some of `rows` (tokens, columns) unknown, as they will be in new text."""
        return rows * (rng.random(rows.shape, np.float32) >= self.hidden_share(rows))

    def hidden_share(self, rows: np.ndarray) -> np.ndarray | float:
        return self.dropout

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        return self.turns(rng, 0, 1)

    def turns(self, rng: np.random.Generator, rank: int, ranks: int) -> Iterator[Batch]:
        for joined in np.array_split(rng.permutation(self._count), self.steps_among(ranks)):
            if not len(sentences := joined[rank::ranks]):
                yield NO_BATCH
                continue
            packing = Packing(self.gold.offsets, sentences)
            inputs = self.network.encoder.inputs(self.train, packing, partial(self.hide, rng))
            targets = self.network.decoder.targets(self.gold.ids, self._histories, packing)
            self._input_count = len(inputs)
            yield Batch((*inputs, *placed(targets, self._device)), len(packing.tokens))

    def loss(self, *tensors: Tensor) -> Tensor:
        return self.network.decoder(self.network(*tensors[: self._input_count]), *tensors[self._input_count :])

    def validate(self) -> Record:
        if self.valid is None:
            return {}
        data, truth = self.valid
        scores = score(self.network.tagset, truth, self.network.tags(data, self.beam))
        return {name: scores[name] for name in ("accuracy", "f1") if name in scores}

    def merit(self, record: Record) -> tuple[float, ...]:
        return record.get("valid_f1", 0), record["valid_accuracy"]

    def data(self) -> Iterable[Any]:
        held = [] if self.valid is None else [*self.valid[0].arrays(), self.valid[1]]
        return self.network.tagset.state(), self.gold.ids, *self.train.arrays(), *held


class LinearTask(TaggingTask):
    """Adagrad, which touches only the rows of a batch's features and takes long steps on the rare ones."""

    def make_optimizer(self, lr: Tensor) -> optim.Optimizer:
        tokens = len(self.gold.ids) / self.steps_among(current_team().size)
        trained = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        return optim.Adagrad(trained, lr=lr, initial_accumulator_value=_FIRST_SQUARES / tokens**2)

    def schedule(self, done: float) -> float:
        return 1 - done


class NeuralTask(TaggingTask):
    """AdamW. The rarer a word or a suffix, the more often it is hidden."""

    weight_decay = 0.05
    warm_up = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        occurrences = np.bincount(self.train.tokens.ids)
        counts = [np.bincount(column, occurrences) for column in self.train.rows.T]
        self._starts = np.cumsum([0, *map(len, counts[:-1])])
        self._shares = _RARITY / (_RARITY + np.concatenate(counts))
        self._shares[: len(counts[0])] += _WORD_DROPOUT

    def hidden_share(self, rows: np.ndarray) -> np.ndarray:
        return self._shares[rows + self._starts]
