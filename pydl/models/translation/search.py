"""Translating with one trained network or several."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

import pydl
from pydl.models.beam import beam_search, check_search
from pydl.models.checks import check_integer
from pydl.models.translation.base import evaluate_translations, for_each, split
from pydl.models.translation.decoder import Decoding, Memory
from pydl.models.translation.network import TranslatorNetwork
from pydl.models.translation.words import END, UNKNOWN, Packed, Words, batches_by_length, ended
from pydl.text import Block, Tokenizer, read_parallel

BEAM = 12
# What is searched at once. More hypotheses would push their logits out of the cache.
MOST_TOKENS, MOST_HYPOTHESES = 1 << 13, 768
_SPARE_WORDS = 10


class Translation(NamedTuple):
    """An output, and the natural logarithm of its probability over length ** length_penalty."""

    text: str
    score: float


class Attended(NamedTuple):
    """The tokens of both sides, with `</s>` last, and `weights` (target, source), whose rows add up to 1."""

    source: list[str]
    target: list[str]
    weights: np.ndarray


class Member(NamedTuple):
    """A trained network with what it takes to use it."""

    network: TranslatorNetwork
    source_words: Words
    target_words: Words
    reverse_source: bool
    longest: int  # of the targets that it was trained on
    growth: float  # their tokens for each of the sources'

    def encode(self, sentences: Sequence[list[str]]) -> Block:
        return self.source_words.encode([tokens[::-1] for tokens in sentences] if self.reverse_source else sentences)

    def read(self, sentences: Sequence[list[str]]) -> Memory:
        if self.network.training:
            self.network.eval()
        return self.network.encoder(Packed.of(self.encode(sentences), self.network.device))

    def limits(self, lengths: np.ndarray) -> np.ndarray:
        """The most words to write. The cap keeps the time linear in the length of a line."""
        return np.minimum(2 * max(self.growth, 1) * lengths, 2 * self.longest).astype(np.int64) + _SPARE_WORDS

    def weights(self, sentences: Sequence[list[str]], targets: Block) -> list[np.ndarray]:
        """For each pair (target, source), with the ends, and with the source in its own order."""
        packed = Packed.of(targets, self.network.device)
        weights = self.network.decoder(self.read(sentences), packed)[1].numpy(force=True)
        results = []
        for matrix, tokens, height in zip(weights, sentences, np.diff(targets.offsets), strict=True):
            columns = np.arange(len(tokens))[:: -1 if self.reverse_source else 1]
            results.append(matrix[:height, np.append(columns, len(tokens))])
        return results


def _mean_weights(members: Sequence[Member], sentences: Sequence[list[str]], targets: Block) -> list[np.ndarray]:
    """`Member.weights`, averaged over those that have attention."""
    attending = [member for member in members if member.network.decoder.attention is not None]
    lengths = np.array(list(map(len, sentences)), np.int64) + np.diff(targets.offsets)
    results: dict[int, np.ndarray] = {}
    for rows in batches_by_length(lengths, MOST_TOKENS, MOST_HYPOTHESES):
        each = [member.weights([sentences[i] for i in rows], targets.take(rows)) for member in attending]
        results.update(zip(rows.tolist(), (np.mean(parts, 0) for parts in zip(*each, strict=True)), strict=True))
    return [results[row] for row in range(len(sentences))]


def _as_block(outputs: Sequence[list[int]]) -> Block:
    return ended(list(chain.from_iterable(outputs)), list(map(len, outputs)))


class _Output(NamedTuple):
    ids: list[int]
    tokens: list[str]
    score: float


class Searcher(ABC):
    """The methods of a `Translator` and of an ensemble.

    `sentences` is a sequence of strings or token lists, or a `Path` of lines. A lone string gives a lone result.
    beam: how many hypotheses are kept; 1 is greedy.
    length_penalty: outputs are ranked by their log probability over this power of their length. 0 favours short ones.
    max_length: the most tokens of an output. By default that follows from the source's length and the training data.
    """

    @abstractmethod
    def _members(self) -> list[Member]:
        """They have the same target words."""

    @abstractmethod
    def _splitter(self) -> Tokenizer: ...

    def _attends(self) -> bool:
        return any(member.network.decoder.attention is not None for member in self._members())

    @pydl.no_grad()
    def _search(
        self, sentences: list[list[str]], beam: int, n: int, length_penalty: float, max_length: int | None
    ) -> list[list[_Output]]:
        check_search(beam, n, length_penalty)
        check_integer("max_length", max_length)
        members, lengths = self._members(), np.array(list(map(len, sentences)), np.int64)
        limits = np.max([member.limits(lengths) for member in members], 0)
        if max_length is not None:
            limits[:] = max_length
        results = [[_Output([], [], 0.0)] for _ in sentences]
        filled, words = np.flatnonzero(lengths), members[0].target_words
        for part in batches_by_length(lengths[filled], MOST_TOKENS, max(MOST_HYPOTHESES // beam, 1)):
            rows = filled[part]
            batch = [sentences[row] for row in rows]
            models = [Decoding(member.network.decoder, member.read(batch)) for member in members]
            found = beam_search(models, limits[rows], END, beam, n=n, length_penalty=length_penalty)
            for row, best in zip(rows, found, strict=True):
                results[row] = [_Output(ids, words.decode(ids), score) for ids, score in best]
        if self._attends():
            self._copy_unknown(sentences, results)
        return results

    def _copy_unknown(self, sentences: list[list[str]], results: list[list[_Output]]) -> None:
        """Put in the place of each unknown word the source's token that got the most attention there.

        A rare word stands for a rare one, so each token's attention is divided by how often training saw it.
        """
        lacking = [(s, out) for s, best in zip(sentences, results, strict=True) for out in best if UNKNOWN in out.ids]
        if not lacking:
            return
        sources, outputs = zip(*lacking, strict=True)
        members = self._members()
        attention = _mean_weights(members, sources, _as_block([output.ids for output in outputs]))
        for source, output, weights in zip(sources, outputs, attention, strict=True):
            shares = weights[:, :-1] / members[0].source_words.counts(source)
            for step in np.flatnonzero(np.equal(output.ids, UNKNOWN)):
                output.tokens[step] = source[shares[step].argmax()]

    def _translate(
        self, sentences: list[list[str]], beam: int, length_penalty: float = 1.0, max_length: int | None = None
    ) -> list[list[str]]:
        return [best[0].tokens for best in self._search(sentences, beam, 1, length_penalty, max_length)]

    def predict(
        self, sentences: Any, *, beam: int = BEAM, length_penalty: float = 1.0, max_length: int | None = None
    ) -> Any:
        """A string for each sentence. An empty one gives an empty one."""
        tokenizer = self._splitter()
        return for_each(
            sentences,
            tokenizer,
            lambda tokens: list(map(tokenizer.join, self._translate(tokens, beam, length_penalty, max_length))),
        )

    def nbest(
        self,
        sentences: Any,
        n: int = 10,
        *,
        beam: int | None = None,
        length_penalty: float = 1.0,
        max_length: int | None = None,
    ) -> Any:
        """For each sentence up to `n` of `Translation`, best first. `beam` is by default 12, or `n` if that is more."""
        check_integer("n", n, optional=False)
        tokenizer = self._splitter()

        def work(tokens: list[list[str]]) -> list[list[Translation]]:
            results = self._search(tokens, max(BEAM, n) if beam is None else beam, n, length_penalty, max_length)
            return [[Translation(tokenizer.join(out.tokens), out.score) for out in best] for best in results]

        return for_each(sentences, tokenizer, work)

    def evaluate(
        self,
        source: Any,
        references: Any = None,
        *,
        beam: int = BEAM,
        length_penalty: float = 1.0,
        max_length: int | None = None,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
    ) -> dict[str, Any]:
        """`bleu` on the model's tokens, its parts, and `by_length` of the source.

        The data is as for `fit`. For several references, give each sentence a list of them, or give a list of `Path`s.
        """
        return evaluate_translations(
            lambda tokens: self._translate(tokens, beam, length_penalty, max_length),
            self._splitter(),
            source,
            references,
            columns,
            encoding,
        )

    @pydl.no_grad()
    def attend(self, sentences: Any, translations: Any = None, *, beam: int = BEAM) -> Any:
        """An `Attended` for each sentence: where the model looks while it writes `translations`, or its own."""
        if not self._attends():
            raise ValueError("a model with attention=None has no attention weights")
        members, tokenizer = self._members(), self._splitter()

        def work(sources: list[list[str]]) -> list[Attended]:
            if translations is None:
                outputs = [best[0] for best in self._search(sources, beam, 1, 1.0, None)]
                targets, ids = [out.tokens for out in outputs], _as_block([out.ids for out in outputs])
            else:
                given = [translations] if isinstance(translations, str) else translations
                targets = split(read_parallel(sources, given).target, tokenizer)
                ids = members[0].target_words.encode(targets)
            end = members[0].target_words.names[END]
            pairs = zip(sources, targets, _mean_weights(members, sources, ids), strict=True)
            return [Attended([*source, end], [*target, end], weights) for source, target, weights in pairs]

        return for_each(sentences, tokenizer, work)


class Ensemble(Searcher):
    """Translators that search together, on the mean of their probabilities. See `Translator.ensemble`."""

    def __init__(self, models: Sequence[Searcher]) -> None:
        self.models = list(models)
        if not self.models or not all(isinstance(model, Searcher) for model in self.models):
            raise TypeError(f"an ensemble takes a list of trained Translators, got {self.models!r:.200}")
        self._members()

    def _members(self) -> list[Member]:
        # A member can be trained again at any time, so they are compared at each use.
        first, members = self.models[0], [model._members() for model in self.models]
        for number, (model, (member, *_)) in enumerate(zip(self.models, members, strict=True), 1):
            if model._splitter() != first._splitter():
                raise ValueError(f"model {number} of the ensemble has another tokenizer than the first")
            if member.target_words.names != members[0][0].target_words.names:
                raise ValueError(
                    f"model {number} of the ensemble has other target words than the first; "
                    "train them on the same pairs, with the same min_count and max_vocab"
                )
        return list(chain.from_iterable(members))

    def _splitter(self) -> Tokenizer:
        return self.models[0]._splitter()
