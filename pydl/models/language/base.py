"""What all language models do with their probabilities: score, evaluate, rank the next words and sample."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np

from pydl._cached import cached_property
from pydl.metrics.perplexity import perplexity
from pydl.models.checks import check_integer, check_number
from pydl.text import Block, Corpus, Tokenizer, Vocabulary, files
from pydl.text.corpus import corpus_for_model, is_path

if TYPE_CHECKING:
    from pydl.models.language.mixture import InterpolatedLM

Sentence: TypeAlias = str | Sequence[str]

# Every vocabulary begins with <unk> and </s>.
UNKNOWN, END = 0, 1
_RESERVED = "is reserved, since the model marks the ends of a sentence itself; remove it"


def name_of(data: Any) -> str:
    """What to call a corpus in a message."""
    return files.name_of(data) if is_path(data) else "the text"


def _sample(probabilities: np.ndarray, temperature: float, top_k: int | None, rng: "np.random.Generator") -> int:
    """A draw from all words but the unknown one, which is no word to write."""
    words = np.flatnonzero(probabilities)
    words = words[words != UNKNOWN]
    if not len(words):
        return END
    if temperature == 0:
        return int(words[probabilities[words].argmax()])
    if top_k is not None:
        words = words[np.argsort(-probabilities[words], kind="stable")[:top_k]]
    weights = (probabilities[words] / probabilities[words].max()) ** (1 / temperature)
    return int(rng.choice(words, p=weights / weights.sum()))


class LanguageModel(ABC):
    """Gives each token of a sentence a probability, and so the sentence's end, `</s>`."""

    # Words that the model puts around each sentence itself, so that a text may not hold them.
    _markers: tuple[str, ...] = ("</s>",)
    seed: int | None

    @cached_property
    def _rng(self) -> "np.random.Generator":
        return np.random.default_rng(self.seed)

    @property
    @abstractmethod
    def vocabulary(self) -> Vocabulary:
        """The model's words. The first two are `<unk>`, which stands for all others, and `</s>`."""

    @abstractmethod
    def _splitter(self) -> Tokenizer:
        """What splits a string into tokens."""

    @abstractmethod
    def _log10(self, text: Block, running: bool) -> np.ndarray:
        """The log10 probability of each id. In `running` text, a model may use the sentences before."""

    @abstractmethod
    def _advance(self, state: Any, ids: np.ndarray) -> tuple[Any, np.ndarray]:
        """The state after reading `ids`, and each word's probability there as float64. None begins a sentence."""

    def _corpus(self, data: Any, column: str | None = None, encoding: str | None = None) -> Corpus:
        return corpus_for_model(data, self._splitter(), column=column, encoding=encoding)

    def _check_markers(self, text: Block, vocabulary: Vocabulary, data: Any) -> Block:
        for marker in self._markers:
            found = text.ids == vocabulary[marker]
            found[text.offsets[1:] - 1] = False
            if found.any():
                line = np.searchsorted(text.offsets, found.argmax(), side="right")
                raise ValueError(f"{name_of(data)}, line {line}: {marker} {_RESERVED}")
        return text

    def _read(self, data: Any, column: str | None = None, encoding: str | None = None) -> Block:
        """The ids of a corpus, with `END` after each sentence."""
        vocabulary = self.vocabulary
        return self._check_markers(
            self._corpus(data, column, encoding).encode(vocabulary, UNKNOWN, END), vocabulary, data
        )

    def _tokens(self, sentence: Sentence) -> list[str]:
        splitter = self._splitter()
        tokens = splitter(sentence) if isinstance(sentence, str) else next(iter(Corpus([sentence], splitter)))
        for marker in self._markers:
            if marker in tokens:
                raise ValueError(f"{marker} {_RESERVED}")
        return tokens

    def _score_one(self, sentence: str) -> float:
        """A lone sentence's score, for which a model may have a quicker way."""
        return float(self.score([sentence])[0])

    @overload
    def score(self, sentences: str) -> float: ...
    @overload
    def score(self, sentences: Any, *, column: str | None = None, encoding: str | None = None) -> np.ndarray: ...
    def score(self, sentences: Any, *, column: str | None = None, encoding: str | None = None) -> Any:
        """The log10 probability of each sentence by itself, `</s>` included. A `Path` is a file of sentences."""
        if isinstance(sentences, str):
            if column is not None or encoding is not None:
                raise ValueError("a str is one sentence, without a column or an encoding; pass a file as a Path")
            return self._score_one(sentences)
        text = self._read(sentences, column, encoding)
        return np.add.reduceat(self._log10(text, False), text.offsets[:-1], dtype=np.float64)

    def evaluate(
        self, corpus: Any, *, independent: bool = False, column: str | None = None, encoding: str | None = None
    ) -> dict[str, float]:
        """`perplexity`, also without the unknown words, and the numbers of `sentences`, `tokens` and `unknown` words.

        The tokens include each sentence's `</s>`. A recurrent model reads the corpus as running text, unless the
        sentences are `independent`.
        """
        text = self._read(corpus, column, encoding)
        if not len(text.ids):
            raise ValueError(f"{name_of(corpus)} has no sentence to evaluate")
        scores = self._log10(text, not independent)
        known = text.ids != UNKNOWN
        return {
            "perplexity": perplexity(scores, base=10),
            "perplexity_known": perplexity(scores[known], base=10),
            "sentences": len(text.offsets) - 1,
            "tokens": len(scores),
            "unknown": len(scores) - int(np.count_nonzero(known)),
        }

    def next_words(self, context: Sentence = "", k: int | None = 10) -> list[tuple[str, float]]:
        """The `k` likeliest tokens after the beginning of a sentence, with their probabilities; all for None."""
        check_integer("k", k)
        vocabulary = self.vocabulary
        probabilities = self._advance(None, vocabulary.ids(self._tokens(context), unknown=UNKNOWN))[1]
        best = np.argsort(-probabilities, kind="stable")[:k]
        words = vocabulary.words
        return [(words[word], float(probabilities[word])) for word in best if probabilities[word] > 0]

    def generate(
        self,
        prompt: Sentence = "",
        *,
        max_tokens: int = 200,
        temperature: float = 1.0,
        top_k: int | None = None,
        seed: int | None = None,
    ) -> str:
        """A sentence that begins with `prompt`, sampled until `</s>` or for `max_tokens` more tokens.

        Each token is drawn from the `top_k` likeliest, with probabilities raised to 1 / `temperature`; 0 takes the
        likeliest. `<unk>` is never drawn. Without a `seed`, calls continue one stream of the model's own seed.
        """
        check_integer("max_tokens", max_tokens, least=0, optional=False)
        check_number("temperature", temperature)
        check_integer("top_k", top_k)
        check_integer("seed", seed, least=0)
        rng = self._rng if seed is None else np.random.default_rng(seed)
        vocabulary, tokens = self.vocabulary, self._tokens(prompt)
        words, state, ids = vocabulary.words, None, vocabulary.ids(tokens, unknown=UNKNOWN)
        for _ in range(max_tokens):
            state, probabilities = self._advance(state, ids)
            word = _sample(probabilities, float(temperature), top_k, rng)
            if word == END:
                break
            tokens.append(words[word])
            ids = np.array([word], np.int32)
        return self._splitter().join(tokens)

    def interpolate(self, other: "LanguageModel", weight: float = 0.5, *, valid: Any = None) -> "InterpolatedLM":
        """The mixture in which `other` has the share `weight`, or the share that suits the corpus `valid` best."""
        from pydl.models.language.mixture import InterpolatedLM

        mixture = InterpolatedLM(self, other, weight)
        return mixture if valid is None else mixture.tune(valid)
