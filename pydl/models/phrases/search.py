"""The phrase table and the language model put together: translation, and the tuning of the features' weights."""

import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from pydl import _C
from pydl.models.alignment.text import Text, spelled
from pydl.models.base import Record
from pydl.models.language.base import UNKNOWN
from pydl.models.language.ngram import NGramLM
from pydl.models.phrases.table import Table
from pydl.text import Block, Vocabulary

# In the order of `Features` in csrc/text/phrase_search.h.
DEFAULT_WEIGHTS = {
    "direct": 0.4,
    "inverse": 0.2,
    "lexical_direct": 0.1,
    "lexical_inverse": 0.1,
    "previous_monotone": 0.3,
    "previous_swap": 0.3,
    "previous_apart": 0.3,
    "next_monotone": 0.3,
    "next_swap": 0.3,
    "next_apart": 0.3,
    "language_model": 0.5,
    "distortion": -0.15,
    "words": 1.0,
    "phrases": 0.2,
    "rarity": -1.0,
    "copies": -3.0,
}
_TUNING_LIST = 100
_TRANSLATIONS_AT_ONCE = 1 << 16


class Settings(NamedTuple):
    """The `SearchOptions` of csrc/text/phrase_search.h."""

    weights: list[float]
    beam: int
    distortion_limit: int
    table_limit: int
    wanted: int


def weight_list(weights: Mapping[str, Any]) -> list[float]:
    """The weights in the order of the features."""
    if not isinstance(weights, Mapping) or weights.keys() != DEFAULT_WEIGHTS.keys():
        raise ValueError(f"weights must be a dict with exactly the keys {', '.join(DEFAULT_WEIGHTS)}")
    for name, weight in weights.items():
        if not isinstance(weight, Real) or not abs(float(weight)) <= 1e6:
            raise ValueError(f"the weight of {name} must be a number between -1e6 and 1e6, got {weight!r}")
    return [float(weights[name]) for name in DEFAULT_WEIGHTS]


def train_language_model(target: Text, order: int) -> NGramLM:
    """An n-gram model of the sentences that are not empty. Its own markers are unknown words in a text."""
    words = ["<unk>" if word in NGramLM._markers else word for word in target.vocabulary]
    with warnings.catch_warnings():
        # A small corpus takes the fixed discounts, and the user of a translator has no better choice.
        warnings.filterwarnings("ignore", ".* no Kneser-Ney discounts")
        return NGramLM(order).fit(filter(None, spelled(target.block, words)), verbose=False)


class Search:
    """A phrase table and a language model, ready to translate."""

    def __init__(self, table: Table, language: NGramLM) -> None:
        self.table, self.language = table, language
        self._known, self._ngrams = language.vocabulary, language._ngrams
        if len(self._known) != language.sizes[0]:
            raise ValueError("the language model's tables do not fit its words")
        language_ids = self._language_ids(table.target.vocabulary)
        texts = table.source.block.ids, table.target.block.ids
        self.decoder = _C._PhraseDecoder(table.arrays, *texts, self._ngrams, language_ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return Search, (self.table, self.language)

    def _language_ids(self, words: Vocabulary) -> np.ndarray:
        ids = self._known.ids(words, UNKNOWN)
        ids[ids <= len(NGramLM._markers)] = UNKNOWN
        return ids

    def _output_ids(self, words: Vocabulary) -> np.ndarray:
        """A word's id among the targets, or if they lack it one beyond theirs."""
        targets = self.table.target.vocabulary
        ids = targets.ids(words)
        return np.where(ids >= 0, ids, np.arange(len(targets), len(targets) + len(ids), dtype=np.int32))

    def _input(self, sentences: Block, words: Vocabulary) -> Any:
        table_ids = self.table.source.vocabulary.ids(words)
        return sentences[:2], table_ids, self._output_ids(words), self._language_ids(words)

    def translate(self, sentences: Sequence[list[str]], settings: Settings) -> Iterator[list[tuple[list[str], float]]]:
        """For each sentence its best translations, with their scores."""
        known, batch = self.table.target.vocabulary.words, max(_TRANSLATIONS_AT_ONCE // settings.wanted, 64)
        for start in range(0, len(sentences), batch):
            text = Text.encode(sentences[start : start + batch])
            (ids, offsets), features, counts = self.decoder.translate(self._input(*text), settings)
            used, places = np.unique(ids, return_inverse=True)
            words = [known[at] if at < len(known) else text.vocabulary.words[at - len(known)] for at in used.tolist()]
            scores = features @ np.array(settings.weights)
            results = zip(spelled(Block(places, offsets), words), scores.tolist(), strict=True)
            yield from (list(islice(results, count)) for count in counts)

    def tune(
        self, source: Text, target: Text, settings: Settings, rounds: int, seed: int
    ) -> Iterator[tuple[Record, list[float]]]:
        """The BLEU of the given weights and of those after each round, with these weights."""
        # One numbering, so that a word that is passed through can match the reference.
        both, count = source.followed_by(target), len(source.lengths)
        sentences, references = both.block.part(0, count), both.block.part(count, 2 * count)
        given = self._input(sentences, both.vocabulary)
        tuner = _C._PhraseTuner((self._output_ids(both.vocabulary)[references.ids], references.offsets))
        weights, start = settings.weights, time.perf_counter()
        for left in range(rounds, -1, -1):
            bleu = tuner.add(
                self.decoder, given, settings._replace(weights=weights, wanted=_TUNING_LIST if left else 1)
            )
            yield {"valid_bleu": bleu, "seconds": time.perf_counter() - start}, weights
            start = time.perf_counter()
            if not left:
                return
            better = tuner.improve(weights, (seed + left) % 2**64)
            if better == np.array(weights, np.float32).tolist():
                return
            weights = better
