"""The encoder, and the network that joins it to the decoder."""

import pydl
from pydl import Tensor, nn
from pydl.models.translation.decoder import CELLS, Decoder, Memory, new_embedding, pick, run_layer
from pydl.models.translation.words import Packed


class Encoder(nn.Module):
    """Recurrent layers over the source.

    For attention the first reads in both directions, with half of the units for each, and counts as two layers. Each
    layer's result is then added to its input, so a value still tells which word it stands for.
    """

    def __init__(self, words: int, hidden: int, layers: int, cell: str, attended: bool) -> None:
        super().__init__()
        self.embedding = new_embedding(words, hidden)
        both_ways = [CELLS[cell](hidden, hidden // 2, bidirectional=True)] if attended else []
        self.layers = nn.ModuleList([*both_ways, *(CELLS[cell](hidden, hidden) for _ in range(layers - 2 * attended))])
        self.norm = nn.LayerNorm(hidden) if attended else None
        self.dropout = nn.Dropout(0.0)

    def forward(self, source: Packed) -> Memory:
        x, states = self.embedding(source.ids) * self.embedding.embedding_dim**0.5, []
        for layer in self.layers:
            y, state = run_layer(layer, self.dropout(x), source.sizes, None)
            x = x + y
            states.append(state)
        if self.norm is None:
            return Memory(None, None, pick(states, source.order.argsort()))
        return Memory(self.norm(x).index_select(0, source.places).view(*source.mask.shape, -1), source.mask)


class TranslatorNetwork(nn.Module):
    """`network(source, target)` takes two `Packed` batches and gives the logits (T, words) of `target.ids`."""

    def __init__(
        self, source_words: int, target_words: int, *, hidden: int, layers: int, cell: str, attention: str | None
    ) -> None:
        super().__init__()
        self.encoder = Encoder(source_words, hidden, layers, cell, attention is not None)
        self.decoder = Decoder(target_words, hidden, hidden, layers=layers, cell=cell, attention=attention)

    @property
    def device(self) -> pydl.device:
        """Where the weights are, also after the user has moved them."""
        return self.decoder.bias.device

    def set_dropout(self, p: float) -> None:
        """Use `p` in all places."""
        self.encoder.dropout.p = self.decoder.dropout.p = p

    def forward(self, source: Packed, target: Packed) -> Tensor:
        features = self.decoder(self.encoder(source), target)[0]
        return nn.functional.linear(features, self.decoder.embedding.weight, self.decoder.bias)

    def loss(self, source: Packed, target: Packed, smoothing: float = 0.0, reduction: str = "mean") -> Tensor:
        """The cross-entropy of the target's tokens."""
        return self.decoder.loss(self.encoder(source), target, smoothing, reduction)
