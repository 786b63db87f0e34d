"""The recurrent decoder of the translator and the captioner.

Its first layer reads only the words so far, and asks the attention's questions. The later layers read the answers, and
so remember what has been covered. Nothing flows down again, so training runs each layer over all steps in one call.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

import pydl
from pydl import Tensor, nn
from pydl.models.beam import Frontier, group_rows
from pydl.models.translation.words import UNKNOWN, Packed
from pydl.nn import functional as F
from pydl.nn.utils.rnn import PackedSequence
from pydl.text import Block

CELLS = {"lstm": nn.LSTM, "gru": nn.GRU}
ATTENTIONS = ("additive", "dot", None)

# (h,) or (h, c), each (directions, B, hidden).
State: TypeAlias = tuple[Tensor, ...]


class Memory(NamedTuple):
    """What a decoder knows of B inputs. With attention it reads `values`, and without only `states`."""

    values: Tensor | None  # (B, K, width)
    mask: Tensor | None = None  # (B, K): True where there is a value
    states: Sequence[State] | None = None  # the first state of each layer

    def summary(self) -> Tensor:
        """(B, width): the mean of the values, or else the top layer's h."""
        if self.values is None:
            assert self.states is not None
            return self.states[-1][0][0]
        if self.mask is None:
            return self.values.mean(1)
        shares = self.mask.to(self.values.dtype)
        return ((shares / shares.sum(1, keepdim=True)).unsqueeze(1) @ self.values).squeeze(1)


def run_layer(layer: nn.Module, x: Tensor, sizes: Tensor, state: State | None) -> tuple[Tensor, State]:
    """A recurrent layer on packed tokens (T, features)."""
    y, after = layer(PackedSequence(x, sizes), state[0] if state and len(state) == 1 else state)
    return y.data, after if isinstance(after, tuple) else (after,)


def pick(states: Sequence[State], rows: Tensor) -> list[State]:
    """The states of some rows of the batch."""
    return [tuple(part.index_select(1, rows) for part in state) for state in states]


def new_embedding(words: int, width: int) -> nn.Embedding:
    """Rows of about unit length, which suit an output layer. As inputs they are multiplied by sqrt(width)."""
    embedding = nn.Embedding(words, width)
    nn.init.normal_(embedding.weight, std=0.5 / math.sqrt(width))
    return embedding


class Attention(nn.Module):
    """Additive or scaled dot-product attention of states (B, Q, hidden) over values (B, K, width)."""

    def __init__(self, kind: str, hidden: int, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(width, hidden, bias=False)
        self.query = nn.Linear(hidden, hidden)
        self.score = nn.Parameter(pydl.randn(hidden) / math.sqrt(hidden)) if kind == "additive" else None

    def prepare(self, memory: Memory) -> list[Tensor]:
        """What all steps share: keys, values, and what the mask adds to the scores, (B, 1, K)."""
        assert memory.values is not None
        terms = memory.values.new_zeros(memory.values.shape[:2])
        if memory.mask is not None:
            terms.masked_fill_(~memory.mask, -math.inf)
        return [self.key(memory.values), memory.values, terms.unsqueeze(1)]

    def forward(self, x: Tensor, places: Tensor, rows: Tensor, prepared: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The contexts (T, width) of the states `x` (T, hidden), and the weights (B, Q, K). See `Packed`."""
        keys, values, terms = prepared
        queries = self.query(x).index_select(0, places).view(len(keys), -1, keys.shape[2])
        if self.score is None:
            weights = terms.add(queries @ keys.transpose(1, 2), alpha=keys.shape[2] ** -0.5).softmax(2)
            contexts = weights @ values
        else:
            contexts, weights = F.additive_attention(queries, keys, values, self.score, terms)
        return contexts.flatten(0, 1).index_select(0, rows), weights


class Decoder(nn.Module):
    """Writes a sentence for each input of a `Memory`. The output layer is the embedding.

    width: that of the memory's values. With attention, the first states are computed from their mean.
    """

    def __init__(
        self,
        words: int,
        hidden: int,
        width: int,
        *,
        layers: int = 2,
        cell: str = "lstm",
        attention: str | None = "additive",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        context = width if attention else 0
        self.embedding = new_embedding(words, hidden)
        self.layers = nn.ModuleList(CELLS[cell](hidden + context * (i > 0), hidden) for i in range(layers))
        self.attention = Attention(attention, hidden, width) if attention else None
        self.bridge = nn.Linear(width, layers * hidden) if attention else None
        self.readout = nn.Linear(hidden + context, hidden)
        self.norm = nn.LayerNorm(hidden)
        self.bias = nn.Parameter(pydl.zeros(words))
        self.dropout = nn.Dropout(dropout)

    def expect(self, sentences: Block) -> None:
        """Start from how common each word is in `sentences`, which Adam would take thousands of steps to learn."""
        counts = np.bincount(sentences.ids, minlength=len(self.bias)) + 1
        self.bias.detach().copy_(pydl.from_numpy(np.log(counts / counts.sum()).astype(np.float32)))

    def start(self, memory: Memory) -> tuple[list[State], list[Tensor]]:
        """The first states, and the attention's share of the memory."""
        if self.attention is None or self.bridge is None:
            assert memory.states is not None
            return list(memory.states), []
        firsts = self.bridge(memory.summary()).tanh().unsqueeze(0).chunk(len(self.layers), 2)
        return [(h, h) if self.layers[0].mode == "LSTM" else (h,) for h in firsts], self.attention.prepare(memory)

    def advance(
        self, words: Tensor, sizes: Tensor, states: Sequence[State], *context: Tensor | Sequence[Tensor]
    ) -> tuple[Tensor, list[State], Tensor | None]:
        """Read packed `words` (T,). Gives the output layer's input (T, hidden), the last states and the weights.

        context: the arguments of `Attention` after the first.
        """
        x = self.dropout(self.embedding(words) * self.embedding.embedding_dim**0.5)
        x, state = run_layer(self.layers[0], x, sizes, states[0])
        after, answers, weights = [state], [], None
        if self.attention is not None:
            answer, weights = self.attention(x, *context)
            answers.append(answer)
        for index in range(1, len(states)):
            y, state = run_layer(self.layers[index], self.dropout(pydl.cat([x, *answers], 1)), sizes, states[index])
            x = x + y
            after.append(state)
        return self.norm(self.readout(self.dropout(pydl.cat([x, *answers], 1)))), after, weights

    def forward(self, memory: Memory, target: Packed) -> tuple[Tensor, Tensor | None]:
        """The output layer's input (T, hidden) for each token of `target`, and the weights (B, longest, K)."""
        states, prepared = self.start(memory)
        features, _, weights = self.advance(
            target.before, target.sizes, pick(states, target.order), target.places, target.rows, prepared
        )
        return features, weights

    def loss(self, memory: Memory, target: Packed, smoothing: float = 0.0, reduction: str = "mean") -> Tensor:
        """The cross-entropy of the tokens of `target`, whose logits are never all stored."""
        features, weight = self(memory, target)[0], self.embedding.weight
        return F.linear_cross_entropy(
            features, weight, self.bias, target.ids, reduction=reduction, label_smoothing=smoothing
        )


class Decoding:
    """A decoder as the `Stepper` of one `beam_search`, for use under `no_grad`.

    The memory is not repeated for the beam: an input's hypotheses are its queries.
    unknown: whether the unknown word may be written.
    """

    def __init__(self, decoder: Decoder, memory: Memory, *, unknown: bool = True) -> None:
        self._decoder = decoder
        self._states, self._prepared = decoder.start(memory)
        self._inputs = np.arange(self._states[0][0].shape[1])
        self._bias = decoder.bias.detach()
        if not unknown:
            self._bias = self._bias.clone()
            self._bias[UNKNOWN] = -math.inf

    def _placed(self, array: np.ndarray) -> Tensor:
        return pydl.from_numpy(array).to(self._bias.device)

    def __call__(self, frontier: Frontier) -> Tensor:
        firsts, groups, ranks = group_rows(frontier.inputs)
        if len(firsts) < len(self._inputs):
            kept = self._placed(np.searchsorted(self._inputs, frontier.inputs[firsts]))
            self._inputs = frontier.inputs[firsts]
            self._prepared = [part.index_select(0, kept) for part in self._prepared]
        widest = ranks.max() + 1
        rows, places = groups * widest + ranks, np.zeros(len(firsts) * widest, np.int64)
        places[rows] = np.arange(len(rows))
        features, self._states, _ = self._decoder.advance(
            self._placed(frontier.words),
            pydl.tensor([len(rows)]),
            pick(self._states, self._placed(frontier.parents)),
            self._placed(places),
            self._placed(rows),
            self._prepared,
        )
        return F.linear(features, self._decoder.embedding.weight, self._bias).softmax(1)
