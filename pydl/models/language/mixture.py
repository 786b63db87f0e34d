"""`InterpolatedLM`."""

from typing import Any, Self

import numpy as np

from pydl.models.checks import check_number
from pydl.models.language.base import UNKNOWN, LanguageModel, name_of
from pydl.text import Block, Tokenizer, Vocabulary

_BISECTIONS = 20


class InterpolatedLM(LanguageModel):
    """Gives each token `1 - weight` times the probability that `first` gives it, plus `weight` times `second`'s.

    It knows the words of both. A model gives nothing to a word that only the other knows, so the sum stays 1.
    """

    def __init__(self, first: LanguageModel, second: LanguageModel, weight: float = 0.5) -> None:
        self._parts = (first, second)
        if not all(isinstance(part, LanguageModel) for part in self._parts):
            raise TypeError(f"only language models can be mixed, got {type(first).__name__}, {type(second).__name__}")
        check_number("weight", weight)
        if weight is None or weight > 1:
            raise ValueError(f"weight must be from 0 to 1, got {weight!r}")
        if first._splitter() != second._splitter():
            raise ValueError(f"the models split text differently: {first._splitter()!r} and {second._splitter()!r}")
        self.weight, self.seed = float(weight), first.seed
        self._markers = tuple(dict.fromkeys(first._markers + second._markers))
        self._vocabularies = (first.vocabulary, second.vocabulary)
        self._vocabulary = first.vocabulary.merged(second.vocabulary)
        # Each word's id in each model, or -1.
        self._own_ids = [own.ids(self._vocabulary, unknown=-1) for own in self._vocabularies]

    def __repr__(self) -> str:
        return f"InterpolatedLM({self._parts[0]!r}, {self._parts[1]!r}, weight={self.weight:g})"

    @property
    def vocabulary(self) -> Vocabulary:
        if any(part.vocabulary is not own for part, own in zip(self._parts, self._vocabularies, strict=True)):
            raise ValueError("one of the models has been trained since they were mixed; call interpolate again")
        return self._vocabulary

    def tune(self, corpus: Any) -> Self:
        """Set `weight` to the one that gives `corpus` the lowest perplexity."""
        first, second = self._probabilities(self._read(corpus), True)
        if not len(first):
            raise ValueError(f"{name_of(corpus)} has no sentence to choose the weight by")
        possible = first + second > 0
        first, gain = first[possible], (second - first)[possible]
        # The log-likelihood is concave in the weight, so its slope changes sign once.
        low, high = 0.0, 1.0
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            low, high = (middle, high) if np.sum(gain / (first + middle * gain)) > 0 else (low, middle)
        self.weight = (low + high) / 2
        return self

    def _splitter(self) -> Tokenizer:
        return self._parts[0]._splitter()

    def _mix(self, probabilities: list[np.ndarray]) -> np.ndarray:
        return (1 - self.weight) * probabilities[0] + self.weight * probabilities[1]

    def _probabilities(self, text: Block, running: bool) -> list[np.ndarray]:
        result = []
        for part, own_ids in zip(self._parts, self._own_ids, strict=True):
            ids = own_ids[text.ids]
            scores = part._log10(text._replace(ids=np.maximum(ids, UNKNOWN)), running)
            result.append(np.where(ids < 0, 0, 10 ** scores.astype(np.float64)))
        return result

    def _log10(self, text: Block, running: bool) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log10(self._mix(self._probabilities(text, running)))

    def _advance(self, state: Any, ids: np.ndarray) -> tuple[Any, np.ndarray]:
        states, probabilities = [], []
        for part, own_ids, before in zip(self._parts, self._own_ids, state or (None, None), strict=True):
            after, own = part._advance(before, np.maximum(own_ids[ids], UNKNOWN))
            states.append(after)
            probabilities.append(np.where(own_ids < 0, 0, own[own_ids]))
        return states, self._mix(probabilities)
