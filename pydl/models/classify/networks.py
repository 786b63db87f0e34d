"""The networks of the text classifier: rows of a lexicon in, a score for each class out."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

import pydl
from pydl import Tensor, nn
from pydl.models.classify.lexicon import Lexicon
from pydl.nn import functional as F
from pydl.nn.modules.module import new_parameter
from pydl.text import Block

_BAG_LENGTH = 3
_WIDTHS = (3, 4, 5)
_SEQUENCE_INIT = 0.1
_PRETRAINED_SIZE = 0.3
_TOKENS_PER_BATCH = 1 << 13


def _carry(new: Tensor, old: Tensor, source: np.ndarray) -> None:
    """Set row i of `new` to row `source[i]` of `old`, wherever there is such a row."""
    source = source[: len(new)]
    kept = np.flatnonzero((source >= 0) & (source < len(old)))
    new.detach().numpy()[kept] = old.numpy(force=True)[source[kept]]


class Network(nn.Module, ABC):
    """It is built with its tables unset; `start` or `load_state_dict` fills them."""

    embedding: nn.Embedding | nn.EmbeddingBag
    output: nn.Linear

    @property
    def device(self) -> pydl.device:
        return self.output.weight.device

    @abstractmethod
    def start(self, vectors: Tensor | None, source: np.ndarray) -> None:
        """Initialise for training. Row i takes the pretrained `vectors[source[i]]`, unless that index is negative."""

    @abstractmethod
    def scores(self, texts: Block) -> Tensor:
        """(texts, classes), whatever their lengths."""

    def plain_bag(self) -> bool:
        """Whether the weights of `embedding` and `output` alone give the scores, as `Lexicon.likeliest` assumes."""
        return False

    def inherit(self, old: "Network", source: np.ndarray) -> None:
        """Take over the weights of a network with fewer rows, where row i was `source[i]`."""
        self.start(None, source)
        weights = old.state_dict()
        for name, tensor in self.state_dict().items():
            if name in ("embedding.weight", "pretrained"):
                _carry(tensor, weights[name], source)
            else:
                tensor.copy_(weights[name])


class BagNetwork(Network):
    """A linear layer on the mean of a text's rows. `forward` takes the ids (T,) and offsets (N + 1,) of N texts."""

    def __init__(self, lexicon: Lexicon, classes: int) -> None:
        super().__init__()
        shape = lexicon.rows, lexicon.design.dim
        self.embedding = nn.EmbeddingBag(
            *shape, _weight=new_parameter(shape, None, pydl.float32), include_last_offset=True
        )
        self.output = nn.Linear(shape[1], classes, bias=False, dtype=pydl.float32)

    def start(self, vectors: Tensor | None, source: np.ndarray) -> None:
        table, output = self.embedding.weight.detach(), self.output.weight.detach()
        dim = table.shape[1]
        table.uniform_(-1 / dim, 1 / dim)
        table[-1] = 0
        if vectors is None:
            # From zero, both layers would wait for each other to grow.
            output.normal_(0, _BAG_LENGTH / dim**0.5)
        else:
            _carry(table, vectors * _BAG_LENGTH, source)
            output.zero_()

    def plain_bag(self) -> bool:
        embedding, output = self.embedding, self.output
        hooked = self._call_hooks or embedding._call_hooks or output._call_hooks
        return not hooked and type(output) is nn.Linear and output.bias is None

    def forward(self, ids: Tensor, offsets: Tensor) -> Tensor:
        return self.output(self.embedding(ids, offsets))

    def scores(self, texts: Block) -> Tensor:
        return self(*(pydl.from_numpy(array).to(self.device) for array in (texts.ids, texts.offsets)))


def padded_lengths(texts: Block) -> np.ndarray:
    """Lengths rounded up to one of four in each doubling, so that few shapes recur."""
    lengths = np.diff(texts.offsets)
    step = 1 << np.maximum(2, np.frexp(lengths)[1] - 3)
    return -(-lengths // step) * step


def batches_by_length(lengths: np.ndarray, order: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Up to `size` positions at a time, of texts about as long as each other. Equals come as they are in `order`."""
    order = order[np.argsort(lengths[order], kind="stable")]
    while len(order):
        tokens = lengths[order[:size]] * np.arange(1, min(size, len(order)) + 1)
        count = max(1, int(np.searchsorted(tokens, _TOKENS_PER_BATCH, side="right")))
        yield order[:count]
        order = order[count:]


class SequenceNetwork(Network):
    """Each feature's largest value over the positions of a text, and a linear layer.

    `forward` takes ids (N, T) that are padded with 0, and lengths (N,). Pretrained vectors stay as they are, so that
    they also serve the words that training lacked; what is learnt for a word is added to its vector.
    """

    pretrained: Tensor | None

    def __init__(self, lexicon: Lexicon, classes: int, features: int) -> None:
        super().__init__()
        design = lexicon.design
        shape = lexicon.trained, design.dim
        self.embedding = nn.Embedding(*shape, padding_idx=0, _weight=new_parameter(shape, None, None))
        self.register_buffer("pretrained", pydl.zeros(lexicon.rows, design.dim) if design.pretrained else None)
        self.dropout = nn.Dropout(design.dropout)
        self.output = nn.Linear(features, classes)

    def start(self, vectors: Tensor | None, source: np.ndarray) -> None:
        table = self.embedding.weight.detach().normal_(0, _SEQUENCE_INIT)
        if self.pretrained is not None:
            table[pydl.from_numpy(source[: len(table)] >= 0)] = 0
            if vectors is not None:
                _carry(self.pretrained, vectors * (_PRETRAINED_SIZE * table.shape[1] ** 0.5), source)
        table[0] = 0

    @abstractmethod
    def pooled(self, words: Tensor, lengths: Tensor) -> Tensor:
        """(N, T, dim) to (N, features). Padding changes nothing."""

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        if self.pretrained is None:
            words = self.embedding(ids)
        else:
            learnt = ids.masked_fill(ids >= self.embedding.num_embeddings, 0)
            words = self.embedding(learnt) + F.embedding(ids, self.pretrained)
        return self.output(self.dropout(self.pooled(self.dropout(words), lengths)))

    def inputs(self, texts: Block) -> tuple[Tensor, Tensor]:
        """The arguments of `forward`."""
        lengths = np.diff(texts.offsets)
        ids = np.zeros((len(lengths), padded_lengths(texts).max()), np.int64)
        ids[np.arange(ids.shape[1]) < lengths[:, None]] = texts.ids
        return pydl.from_numpy(ids).to(self.device), pydl.from_numpy(lengths).to(self.device)

    def scores(self, texts: Block) -> Tensor:
        lengths = padded_lengths(texts)
        batches = list(batches_by_length(lengths, np.arange(len(lengths)), 256))
        scores = pydl.cat([self(*self.inputs(texts.take(rows))) for rows in batches])
        return scores[pydl.from_numpy(np.argsort(np.concatenate(batches))).to(self.device)]


class RecurrentNetwork(SequenceNetwork):
    """One stack reads each text forwards and another backwards. That needs no packing, so a graph can replay it."""

    def __init__(self, lexicon: Lexicon, classes: int) -> None:
        design = lexicon.design
        hidden, layers = design.hidden or 0, design.layers or 0
        super().__init__(lexicon, classes, 2 * hidden)
        kind = nn.LSTM if design.encoder == "lstm" else nn.GRU
        between = design.dropout if layers > 1 else 0
        self.forwards, self.backwards = (kind(design.dim, hidden, layers, dropout=between) for _ in range(2))

    def pooled(self, words: Tensor, lengths: Tensor) -> Tensor:
        texts, steps, _ = words.shape
        mirrored = lengths - 1 - pydl.arange(steps, device=words.device)[:, None]
        starts = pydl.arange(0, texts * steps, steps, device=words.device)
        reversed_words = F.embedding(starts + mirrored.clamp(min=0), words.flatten(0, 1))
        states = pydl.cat([self.forwards(words.transpose(0, 1))[0], self.backwards(reversed_words)[0]], -1)
        return states.masked_fill((mirrored < 0)[..., None], -pydl.inf).max(0).values


class ConvolutionalNetwork(SequenceNetwork):
    """Filters over every window of 3, 4 and 5 words that overlaps the text."""

    def __init__(self, lexicon: Lexicon, classes: int) -> None:
        dim, filters = lexicon.design.dim, lexicon.design.hidden or 0
        super().__init__(lexicon, classes, len(_WIDTHS) * filters)
        self.filters = nn.ModuleList(nn.Conv1d(dim, filters, width, padding=width - 1) for width in _WIDTHS)

    def pooled(self, words: Tensor, lengths: Tensor) -> Tensor:
        largest = []
        for width, layer in zip(_WIDTHS, self.filters, strict=True):
            maps = layer(words.transpose(1, 2)).transpose(1, 2)
            beyond = pydl.arange(maps.shape[1], device=maps.device) >= lengths[:, None] + (width - 1)
            largest.append(maps.masked_fill(beyond[..., None], -pydl.inf).max(1).values)
        return pydl.cat(largest, 1).relu()


def build(lexicon: Lexicon, classes: int) -> Network:
    """The network of the lexicon's design, with its tables unset."""
    if lexicon.design.is_bag:
        return BagNetwork(lexicon, classes)
    return (ConvolutionalNetwork if lexicon.design.encoder == "cnn" else RecurrentNetwork)(lexicon, classes)
