"""The network of `RecurrentLM`, and running it over a text."""

from collections.abc import Sequence

import numpy as np

import pydl
from pydl import Tensor, nn
from pydl.models.language.base import END
from pydl.nn import functional as F
from pydl.text import Block

CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}

_EMBEDDING_BOUND = 0.1
# Rows of the size that suits the output layer are a faint input, above all for the second layer.
INPUT_SCALE = 3
# Running text is cut at sentence ends into passages of about this many tokens, which are read side by side.
_PASSAGE = 4096
_MOST_SEQUENCES = 256
_TOKENS_AT_ONCE = 8192


class RecurrentNetwork(nn.Module):
    """An embedding, recurrent layers and an output layer, with dropout between each two.

    `network(ids, state)` takes ids (steps, batch) and gives logits (steps, batch, words) and the next state. A state
    is `(h,)`, or `(h, c)` for an LSTM, each (layers, batch, hidden); None stands for zeros.
    """

    def __init__(self, words: int, cell: str, hidden: int, layers: int, tied: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, hidden)
        self.rnn = CELLS[cell](hidden, hidden, layers)
        self.output = nn.Linear(hidden, words)
        self.dropout = nn.Dropout(0.0)
        nn.init.uniform_(self.embedding.weight, -_EMBEDDING_BOUND, _EMBEDDING_BOUND)
        if tied:
            self.output.weight = self.embedding.weight

    @property
    def device(self) -> pydl.device:
        """Where the weights are, also after the user has moved them."""
        return self.embedding.weight.device

    def set_dropout(self, p: float) -> None:
        """Use `p` in all places."""
        self.dropout.p = self.rnn.dropout = p

    def zero_state(self, batch: int) -> tuple[Tensor, ...]:
        """The state that None stands for."""
        shape = (self.rnn.num_layers, batch, self.rnn.hidden_size)
        return tuple(pydl.zeros(shape, device=self.device) for _ in range(2 if self.rnn.mode == "LSTM" else 1))

    def features(self, ids: Tensor, state: Sequence[Tensor] | None = None) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The input (steps, batch, hidden) of the output layer, and the next state."""
        paired = self.rnn.mode == "LSTM"
        x = self.dropout(self.embedding(ids) * INPUT_SCALE)
        y, after = self.rnn(x, state if paired or state is None else state[0])
        return self.dropout(y), after if paired else (after,)

    def forward(self, ids: Tensor, state: Sequence[Tensor] | None = None) -> tuple[Tensor, tuple[Tensor, ...]]:
        features, after = self.features(ids, state)
        return self.output(features), after

    def loss(self, features: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
        """The cross-entropy of the output layer, whose logits are never all stored."""
        return F.linear_cross_entropy(features, self.output.weight, self.output.bias, targets, reduction=reduction)


def sentence_loss(network: RecurrentNetwork, ids: np.ndarray) -> float:
    """The sum of `token_losses` of one sentence, with one copy to the device and one back."""
    ids_there = pydl.from_numpy(np.append(END, ids)).to(network.device).unsqueeze(1)
    if network.training:
        network.eval()
    with pydl.no_grad():
        return float(network.loss(network.features(ids_there[:-1])[0], ids_there[1:], "sum"))


def token_losses(network: RecurrentNetwork, text: Block, running: bool) -> np.ndarray:
    """Minus the natural logarithm of each token's probability. Each sentence, or each passage, starts from zeros."""
    starts = text.offsets[:-1]
    if running:
        starts = starts[np.diff(starts // _PASSAGE, prepend=-1) > 0]
    ends = np.append(starts[1:], len(text.ids))[: len(starts)]
    longest_first = np.argsort(starts - ends, kind="stable")
    losses = np.empty(len(text.ids), np.float32)
    # Every sentence ends in END, so each token's input is the one before it, even at the start of a sequence.
    inputs = np.append(np.int32(END), text.ids)
    device = network.device
    if network.training:
        network.eval()
    for first in range(0, len(starts), _MOST_SEQUENCES):
        chosen = longest_first[first : first + _MOST_SEQUENCES]
        at, end, state = starts[chosen], ends[chosen], None
        while going := int(np.count_nonzero(at < end)):
            at, end = at[:going], end[:going]
            places = at + np.arange(min(_TOKENS_AT_ONCE // going, end[0] - at[0]))[:, None]
            inside = np.flatnonzero(places < end)
            ids = pydl.from_numpy(inputs.take(places, mode="clip")).to(device)
            at, places = places[-1] + 1, places.ravel()[inside]
            with pydl.no_grad():
                features, state = network.features(ids, state and [part[:, :going] for part in state])
                features = features.flatten(0, 1)
                if len(inside) < len(features):
                    features = features.index_select(0, pydl.from_numpy(inside).to(device))
                targets = pydl.from_numpy(text.ids[places].astype(np.int64)).to(device)
                losses[places] = network.loss(features, targets, "none").numpy(force=True)
    return losses
