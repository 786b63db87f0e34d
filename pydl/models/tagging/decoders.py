"""From the scores (T, states) of tokens to a loss, and to tag sequences that are legal."""

from abc import ABC, abstractmethod

import numpy as np

import pydl
from pydl import _C, Tensor, nn
from pydl.models.tagging.encoders import placed
from pydl.models.tagging.packing import Packing
from pydl.models.tagging.tagset import Tagset
from pydl.nn import functional as F

# A margin of 1 counts as this many nats when the steps of a path are added up.
_MARGIN_NATS = 2.0


class Decoder(nn.Module, ABC):
    """`forward(scores, *targets)` is the mean loss of a token."""

    @abstractmethod
    def targets(self, gold: np.ndarray, histories: np.ndarray, packing: Packing) -> list[np.ndarray]:
        """The arguments of `forward`, from the states and the `histories` of all tokens of the data."""

    @abstractmethod
    def decode(self, scores: Tensor, packing: Packing, beam: int) -> list[list[int]]:
        """The states of each of `packing.sentences`."""


class SentenceDecoder(Decoder):
    """The likelihood of whole sequences under a conditional random field, and Viterbi's search."""

    def __init__(self, tagset: Tagset) -> None:
        super().__init__()
        self.tagset = tagset
        names = [*range(len(tagset.states)), None]
        forbidden = [(names[source], names[target]) for source, target in np.argwhere(~tagset.allowed).tolist()]
        self.crf = nn.CRF(len(tagset.states), batch_first=True, forbidden=forbidden)
        for moves in self.parameters():
            moves.detach().zero_()

    def targets(self, gold: np.ndarray, histories: np.ndarray, packing: Packing) -> list[np.ndarray]:
        return [gold[packing.tokens][packing.places], packing.places, packing.mask]

    def forward(self, scores: Tensor, *targets: Tensor) -> Tensor:
        gold, places, mask = targets
        return self.crf(F.embedding(places, scores), gold, mask) / -len(scores)

    def decode(self, scores: Tensor, packing: Packing, beam: int) -> list[list[int]]:
        places, mask = placed([packing.places, packing.mask], scores.device)
        return self.crf.decode(F.embedding(places, scores), mask)

    def marginals(self, scores: Tensor, packing: Packing) -> np.ndarray:
        """(N, longest, classes): the probability that each token is written with each of the user's tags."""
        states, tags, allowed = self.tagset.spellings
        barred = ~np.vstack([allowed[:, :-1], allowed[:-1, -1]])
        arrays = packing.places, packing.mask, states, np.append(states, [-2, -1]), barred
        places, mask, columns, rows, forbidden = placed(arrays, scores.device)
        moves = self.crf._moves()[rows][:, columns].masked_fill(forbidden, -np.inf)
        shares = _C._crf_marginals(F.embedding(places, scores[:, columns]), mask, moves).numpy(force=True)
        column = {tag: position for position, tag in enumerate(self.tagset.classes)}
        result = np.zeros((*packing.mask.shape, len(column)), np.float32)
        for state, tag in enumerate(tags):
            result[..., column[tag]] += shares[..., state]
        return result.clip(0, 1)


class WordDecoder(SentenceDecoder):
    """Each token's own likelihood. The search has nothing to add but which tags may follow which."""

    def __init__(self, tagset: Tagset) -> None:
        super().__init__(tagset)
        self.requires_grad_(False)

    def targets(self, gold: np.ndarray, histories: np.ndarray, packing: Packing) -> list[np.ndarray]:
        return [gold[packing.tokens]]

    def forward(self, scores: Tensor, *targets: Tensor) -> Tensor:
        return F.cross_entropy(scores, targets[0])


class HingeDecoder(Decoder):
    """A multiclass SVM (Crammer and Singer, 2001) that also sees the previous tag and the previous pair of tags."""

    def __init__(self, tagset: Tagset) -> None:
        super().__init__()
        states, pairs = len(tagset.states), len(tagset.pairs)
        self.previous = nn.Embedding(states + 1, states, _weight=pydl.zeros(states + 1, states))
        self.pairs = nn.Embedding(pairs + 1, states, padding_idx=0, _weight=pydl.zeros(pairs + 1, states))
        self._pair_rows = np.zeros((states + 1, states + 1), np.int32)
        self._pair_rows[*np.transpose(tagset.pairs)] = np.arange(1, pairs + 1)
        # As in `histories`, 0 is the edge of the sentence.
        self._penalties = np.where(np.roll(tagset.allowed, 1, (0, 1)), 0, -np.inf).astype(np.float32)

    def targets(self, gold: np.ndarray, histories: np.ndarray, packing: Packing) -> list[np.ndarray]:
        earlier, previous = histories[packing.tokens].T.copy()
        return [gold[packing.tokens, None], previous, self._pair_rows[earlier, previous]]

    def forward(self, scores: Tensor, *targets: Tensor) -> Tensor:
        gold, previous, pairs = targets
        scores = scores + self.previous(previous) + self.pairs(pairs)
        return (scores - scores.gather(1, gold) + 1).scatter(1, gold, 0.0).amax(1).mean()

    def decode(self, scores: Tensor, packing: Packing, beam: int) -> list[list[int]]:
        """Beam search, on all sentences at once. A path's score is the sum of its steps' log-softmax."""
        emitted, after, after_pair = (
            table.numpy(force=True) * _MARGIN_NATS for table in (scores, self.previous.weight, self.pairs.weight)
        )
        after += self._penalties[:, 1:]
        count, states = len(packing.sentences), emitted.shape[1]
        totals = np.zeros((count, 1), np.float32)
        earlier = previous = np.zeros((count, 1), np.int64)
        trail = []
        for step, live in enumerate(packing.batch_sizes().tolist()):
            earlier, previous = earlier[:live], previous[:live]
            local = emitted[packing.places[:live, step], None] + after[previous]
            local += after_pair[self._pair_rows[earlier, previous]]
            local -= local.max(2, keepdims=True)
            local += totals[:live, :, None] - np.log(np.exp(local).sum(2, keepdims=True))
            local[packing.lengths[:live] == step + 1] += self._penalties[1:, 0]
            candidates, sentence = local.reshape(live, -1), np.arange(live)[:, None]
            kept = (-candidates).argsort(1)[:, :beam]
            parents, chosen = np.divmod(kept, states)
            totals, earlier, previous = candidates[sentence, kept], previous[sentence, parents], chosen + 1
            trail.append((parents, chosen))
        paths, slots = np.zeros(packing.mask.shape, np.int64), np.zeros(count, np.int64)
        for step, (parents, chosen) in reversed(list(enumerate(trail))):
            best = np.arange(len(parents)), slots[: len(parents)]
            paths[best[0], step] = chosen[best]
            slots[best[0]] = parents[best]
        return [path[:length] for path, length in zip(paths.tolist(), packing.lengths.tolist(), strict=True)]
