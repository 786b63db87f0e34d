"""An LSTM layer whose output is projected, on the kernel of the plain one.

With the projection P, h = P m, where m is the plain layer's output. So the plain layer with the recurrent weight
W_hh P does the same, except at a sequence's first step, whose h is given. That h comes in as extra input features.
"""

from collections.abc import Sequence

import numpy as np

from pydl import _C
from pydl._C import Tensor
from pydl._C.nn import linear


def _first_rows(sizes: np.ndarray) -> list[np.ndarray]:
    """For each direction, the token at which each sequence that is not empty starts."""
    sequences = np.arange(sizes.max(initial=0))
    lengths = np.searchsorted(-sizes, -sequences)
    return [sequences, (np.cumsum(sizes) - sizes)[lengths - 1] + sequences]


def projected_lstm(
    x: Tensor, batch_sizes: Tensor | None, state: list[Tensor], weights: list[Tensor], projections: Sequence[Tensor]
) -> list[Tensor]:
    """[output, h, c]. There are four `weights` and one of `projections` for each direction."""
    weights, count = list(weights), len(projections)
    if state:
        h, c = state
        tokens = x.shape[:-1]
        starts = _first_rows(np.full(tokens[0], tokens[1]) if batch_sizes is None else batch_sizes.numpy())
        started, features = len(starts[0]), [x]
        for way in range(count):
            rows = _C.tensor(starts[way], device=x.device)
            first = h.new_zeros(tokens.numel(), h.size(2)).index_copy(0, rows, h[way, :started])
            features.append(first.view(*tokens, h.size(2)))
            recurrent = weights[4 * way + 1]
            blocks = [recurrent if other == way else _C.zeros_like(recurrent) for other in range(count)]
            weights[4 * way] = _C.cat([weights[4 * way], *blocks], 1)
        x = _C.cat(features, -1)
    for way, projection in enumerate(projections):
        weights[4 * way + 1] = weights[4 * way + 1] @ projection
    plain, last, cell = _C._recurrent("LSTM", x, batch_sizes, [_C.zeros_like(c), c] if state else [], weights)
    output = _C.cat([linear(part, p) for part, p in zip(plain.chunk(count, -1), projections, strict=True)], -1)
    last = _C.stack([linear(part, p) for part, p in zip(last, projections, strict=True)])
    return [output, _C.cat([last[:, :started], h[:, started:]], 1) if state else last, cell]
