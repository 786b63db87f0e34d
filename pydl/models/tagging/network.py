"""An encoder and a decoder, as one network."""

from typing import Any

import numpy as np

import pydl
from pydl import Tensor, nn
from pydl.models.tagging.decoders import Decoder, HingeDecoder, SentenceDecoder, WordDecoder
from pydl.models.tagging.encoders import Encoder, FeatureEncoder, LSTMEncoder, WindowEncoder
from pydl.models.tagging.lexicon import Encoded, Lexicon
from pydl.models.tagging.packing import by_length
from pydl.models.tagging.tagset import Tagset

_ENCODERS: dict[str, Any] = {"features": FeatureEncoder, "window": WindowEncoder, "lstm": LSTMEncoder}
_DECODERS: dict[str, Any] = {"sentence": SentenceDecoder, "word": WordDecoder, "hinge": HingeDecoder}


class TaggerNetwork(nn.Module):
    """`forward` takes the tensors of `encoder.inputs`, and gives the score (tokens, states) of each state."""

    def __init__(self, lexicon: Lexicon, tagset: Tagset) -> None:
        super().__init__()
        self.tagset = tagset
        self.encoder: Encoder = _ENCODERS[lexicon.design.encoder](lexicon, len(tagset.states))
        self.decoder: Decoder = _DECODERS[lexicon.design.loss](tagset)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.encoder(*inputs)

    def inherit(self, weights: dict[str, Tensor]) -> "TaggerNetwork":
        """Take over weights, which may have fewer rows and states."""
        own = self.state_dict()
        for name, tensor in weights.items():
            own[name][tuple(map(slice, tensor.shape))] = tensor.to("cpu")
        return self

    @pydl.no_grad()
    def tags(self, data: Encoded, beam: int) -> list[list[Any]]:
        """The user's tags for each sentence."""
        result: list[list[Any]] = [[] for _ in range(len(data.tokens.offsets) - 1)]
        for packing in by_length(data.tokens.offsets):
            paths = self.decoder.decode(self(*self.encoder.inputs(data, packing)), packing, beam)
            for sentence, path in zip(packing.sentences.tolist(), paths, strict=True):
                result[sentence] = self.tagset.write(path)
        return result

    @pydl.no_grad()
    def marginals(self, data: Encoded) -> list[np.ndarray]:
        """(tokens, classes) for each sentence."""
        if not isinstance(self.decoder, SentenceDecoder):
            raise ValueError("an SVM gives no probabilities; train with loss='sentence' or loss='word'")
        result = np.empty((len(data.tokens.ids), len(self.tagset.classes)), np.float32)
        for packing in by_length(data.tokens.offsets):
            shares = self.decoder.marginals(self(*self.encoder.inputs(data, packing)), packing)
            result[packing.tokens[packing.places[packing.mask]]] = shares[packing.mask]
        return np.split(result, data.tokens.offsets[1:])[:-1]
