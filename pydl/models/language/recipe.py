"""The training options that suit a network and a text."""

import math
from typing import NamedTuple

from pydl.models.language.network import RecurrentNetwork

# A run reads about this many tokens for each hidden unit, within these numbers of epochs.
_TOKENS_PER_UNIT = 30_000
_FEWEST_EPOCHS, _MOST_EPOCHS = 2, 20
# A text of a few lines gets more, for the sake of this many steps.
_FEWEST_STEPS, _MOST_TINY_EPOCHS = 300, 100
# A small text gets small batches, and so about this many steps in an epoch.
_STEPS_PER_EPOCH, _LARGEST_BATCH = 100, 64
# Divided by the root of the width. The fewer gates a cell has, the sooner a large step saturates it.
_RATES = {"LSTM": 0.15, "GRU": 0.1, "RNN_TANH": 0.05}
# At the peak rate, weights shrink by this exponent in a pass over all text seen. So a small text is held in check,
# and a large one is not forgotten.
_DECAY_PER_PASS = 0.7
_MOST_DROPOUT = 0.5
# A trained network would forget what it knows under the full rate, and needs less time.
_FURTHER_DIVISOR = 4


class Recipe(NamedTuple):
    """What the options left at None stand for."""

    batch_size: int
    epochs: int
    lr: float
    weight_decay: float
    dropout: float


def _within(value: int, least: int, most: int) -> int:
    return min(max(value, least), most)


def choose_recipe(network: RecurrentNetwork, tokens: int, earlier: int, bptt: int, batch_size: int | None) -> Recipe:
    """For a run on so many `tokens`, by a network that has learnt from so many `earlier` ones."""
    hidden, windows, seen = network.rnn.hidden_size, tokens // bptt, earlier + tokens
    batch_size = int(min(batch_size or _within(windows // _STEPS_PER_EPOCH, 1, _LARGEST_BATCH), windows))
    epochs = max(
        _within(round(_TOKENS_PER_UNIT * hidden / tokens), _FEWEST_EPOCHS, _MOST_EPOCHS),
        min(_FEWEST_STEPS * batch_size // windows, _MOST_TINY_EPOCHS),
    )
    lr = _RATES[network.rnn.mode] / math.sqrt(hidden)
    weight_decay = _DECAY_PER_PASS / (lr * max(seen / (batch_size * bptt), _STEPS_PER_EPOCH))
    # Each doubling of the weights for each token calls for a tenth more dropout.
    weights = sum(parameter.numel() for parameter in network.parameters())
    dropout = min(math.log2(max(1.2 * weights / seen, 1)) / 10, _MOST_DROPOUT)
    divisor = _FURTHER_DIVISOR if earlier else 1
    return Recipe(batch_size, max(epochs // divisor, 1), lr / divisor, weight_decay, dropout)
