"""From a network's scores to probabilities, labels and measures."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import pydl
from pydl import Tensor
from pydl.models.classes import UNKNOWN, Classes
from pydl.models.classify.networks import Network
from pydl.nn import functional as F
from pydl.text import Block

_SCORES_PER_CHUNK = 1 << 19
_MOST_TEXTS_PER_CHUNK = 1 << 13
USUAL_THRESHOLD = 0.5


def choose(probabilities: Tensor, k: int | None, threshold: float | None) -> Block:
    """For each text, up to `k` classes whose probability reaches `threshold`, likeliest first."""
    values, classes = probabilities.numpy(force=True), None
    if k is not None:
        values, classes = (part.numpy(force=True) for part in probabilities.topk(min(k, values.shape[1])))
    rows, columns = np.nonzero(values >= (threshold or 0))
    chosen = columns[np.lexsort((-values[rows, columns], rows))] if classes is None else classes[rows, columns]
    return Block(chosen.astype(np.int32), np.searchsorted(rows, np.arange(len(values) + 1)))


class Scorer(NamedTuple):
    """A network, and what its scores mean."""

    network: Network
    classes: Classes
    multilabel: bool

    def scores(self, texts: Block) -> Iterator[Tensor]:
        """The scores (N, classes) of consecutive chunks of the texts."""
        if self.network.training:
            self.network.eval()
        size = min(_MOST_TEXTS_PER_CHUNK, _SCORES_PER_CHUNK // len(self.classes.labels) + 1)
        for start in range(0, len(texts.offsets) - 1, size):
            with pydl.no_grad():
                scores = self.network.scores(texts.part(start, start + size))
            yield scores

    def probabilities(self, scores: Tensor) -> Tensor:
        return scores.sigmoid() if self.multilabel else scores.softmax(1)

    def indicators(self, targets: Block) -> Tensor:
        """(N, classes), with a 1 for each label of a text."""
        table = np.zeros((len(targets.offsets) - 1, len(self.classes.labels)), np.float32)
        known = targets.ids != UNKNOWN
        table[targets.rows()[known], targets.ids[known]] = 1
        return pydl.from_numpy(table).to(self.network.device)

    def loss(self, scores: Tensor, indicators: Tensor, weights: Tensor | None = None) -> Tensor:
        """The sum over the texts. Under the softmax, the labels of a text share its loss equally."""
        if self.multilabel:
            return F.binary_cross_entropy_with_logits(scores, indicators, pos_weight=weights, reduction="sum")
        shares = indicators / indicators.sum(1, keepdim=True).clamp(min=1)
        return F.cross_entropy(scores, shares, weight=weights, reduction="sum")

    def measure(
        self, texts: Block, truth: Block, k: int | None = None, threshold: float | None = None
    ) -> tuple[dict[str, Any], np.ndarray]:
        """The scores of `TextClassifier.evaluate` but for the confusion matrix, and each text's likeliest class."""
        if k is None and threshold is None:
            k, threshold = (None, USUAL_THRESHOLD) if self.multilabel else (1, None)
        likeliest, chosen, loss, count = [], [], 0.0, 0
        for scores in self.scores(texts):
            loss += float(self.loss(scores, self.indicators(truth.part(count, count + len(scores)))))
            likeliest.append(scores.argmax(1).numpy(force=True))
            chosen.append(choose(self.probabilities(scores), k, threshold))
            count += len(scores)
        best, predicted, classes = np.concatenate(likeliest), Block.join(chosen), len(self.classes.labels)
        rows, known = truth.rows(), truth.ids != UNKNOWN
        found = known & np.isin(rows * classes + truth.ids, predicted.rows() * classes + predicted.ids)
        mentions = np.bincount(np.concatenate([truth.ids[known], predicted.ids]), minlength=classes)
        f1 = 2 * np.bincount(truth.ids[found], minlength=classes) / np.maximum(mentions, 1)
        labelled, scored = int(np.count_nonzero(np.diff(truth.offsets))), len(np.unique(rows[known]))
        measures = {
            "accuracy": np.count_nonzero(best[rows] == truth.ids) / max(1, labelled),
            "precision": np.count_nonzero(found) / max(1, len(predicted.ids)),
            "recall": np.count_nonzero(found) / max(1, len(truth.ids)),
            # Labels that the model lacks count as one more class, which it always misses.
            "f1": f1.sum() / max(1, np.count_nonzero(mentions) + (not known.all())),
            "loss": loss / (count if self.multilabel else scored),
        }
        by_class = dict(zip(self.classes.labels, f1.tolist(), strict=True))
        return {**{name: float(value) for name, value in measures.items()}, "f1_by_class": by_class}, best
