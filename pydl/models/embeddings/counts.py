"""Word vectors from counts of the words that occur near each other."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from pydl._C import _add_pairs, _positive_logs
from pydl.distributed._job import join
from pydl.models.base import Model
from pydl.models.callbacks import Callback, as_callbacks
from pydl.models.checks import check_integer, check_number
from pydl.models.embeddings.svd import Sparse, scaled_left_vectors
from pydl.models.embeddings.table import Embeddings
from pydl.models.progress import Progress
from pydl.text import Corpus, Vocabulary, as_tokenizer
from pydl.text.corpus import corpus_for_model

_BATCH = 1 << 24  # tokens


def _count_pairs(counts: Sparse, blocks: Iterable[np.ndarray], window: int) -> Sparse:
    """`counts` plus the pairs in blocks of word ids, in which -1 ends a sentence."""
    waiting, counted, fresh = [np.zeros(0, np.int32)], 0, 0
    for block in blocks:
        waiting.append(block)
        fresh += len(block)
        # Each addition copies the counts, so batches grow with them.
        if fresh >= max(_BATCH, len(counts.values) // 2):
            ids = np.concatenate(waiting)
            counts = Sparse(*_add_pairs(*counts, ids, counted, window))
            waiting, counted, fresh = [ids[-window:].copy()], min(window, len(ids)), 0
    return Sparse(*_add_pairs(*counts, np.concatenate(waiting), counted, window)) if fresh else counts


def _positive_pmi(counts: Sparse, smoothing: float) -> tuple[Sparse, Sparse]:
    """max(0, log P(word, context) / (P(word) P(context))) and its transpose, for symmetric counts."""
    filled = np.diff(counts.offsets) > 0
    totals = np.ones(len(filled))
    totals[filled] = np.add.reduceat(counts.values, counts.offsets[:-1][filled], dtype=np.float64)
    contexts = totals**smoothing
    by_word, by_context = 1 / totals, contexts[filled].sum() / contexts
    return Sparse(*_positive_logs(*counts, by_word, by_context)), Sparse(*_positive_logs(*counts, by_context, by_word))


class CountEmbeddings(Model):
    """Word vectors U S^power from the truncated SVD of the words' positive pointwise mutual information.

    Two words `d` apart in a sentence count (window + 1 - d) / window. Contexts' counts are raised to `smoothing`, which
    keeps rare ones from dominating. Words seen under `min_count` times, or beyond the `max_vocab` commonest, are
    dropped first.
    """

    kind = "CountEmbeddings"
    _embeddings: Embeddings
    _counts: Sparse

    def __init__(
        self,
        dim: int = 100,
        window: int = 5,
        *,
        min_count: int = 5,
        max_vocab: int | None = None,
        smoothing: float = 0.75,
        power: float = 0.5,
        tokenizer: Any = None,
        seed: int | None = 0,
    ) -> None:
        self.dim = dim
        self.window = window
        self.min_count = min_count
        self.max_vocab = max_vocab
        self.smoothing = smoothing
        self.power = power
        self.tokenizer = tokenizer
        self.seed = seed
        super().__init__()

    def _check_options(self) -> None:
        for name in ("dim", "window", "min_count", "smoothing", "power"):
            if getattr(self, name) is None:
                raise ValueError(f"{name} must be a number, got None")
        for name in ("dim", "window", "min_count", "max_vocab"):
            check_integer(name, getattr(self, name))
        check_integer("seed", self.seed, 0)
        for name in ("smoothing", "power"):
            check_number(name, value := getattr(self, name))
            if value > 1:
                raise ValueError(f"{name} must be from 0 to 1, got {value!r}")
        as_tokenizer(self.tokenizer)

    @property
    def embeddings(self) -> Embeddings:
        """The words, commonest first, and their vectors (N, dim)."""
        self._check_fitted()
        return self._embeddings

    def fit(
        self,
        corpus: Any,
        *,
        column: str | None = None,
        encoding: str | None = None,
        callbacks: Callback | Sequence[Callback] | None = None,
        verbose: bool | None = None,
    ) -> Self:
        """Train from scratch on a file with a sentence a line, a `column` of a table, or a sequence of sentences."""
        text = corpus_for_model(corpus, self.tokenizer, column=column, encoding=encoding)
        return self._train(text, as_callbacks(callbacks), verbose, further=False)

    def partial_fit(
        self,
        corpus: Any,
        *,
        column: str | None = None,
        encoding: str | None = None,
        callbacks: Callback | Sequence[Callback] | None = None,
        verbose: bool | None = None,
    ) -> Self:
        """Add the counts of more text and factorise again. New words that reach `min_count` in it are appended."""
        text = corpus_for_model(corpus, self.tokenizer, column=column, encoding=encoding)
        return self._train(text, as_callbacks(callbacks), verbose, self._fitted)

    def _words_of(self, corpus: Corpus, known: list[str]) -> list[str]:
        seen = corpus.count()
        if not len(seen):
            raise ValueError("the corpus has no words")
        words = list(dict.fromkeys(known + seen.prune(self.min_count).words))
        if not words:
            raise ValueError(f"no word occurs min_count={self.min_count} times; the commonest has {seen.counts[0]}")
        return words[: self.max_vocab and max(self.max_vocab, len(known))]

    def _train(self, corpus: Corpus, callbacks: list[Callback], verbose: bool | None, further: bool) -> Self:
        join()
        start = time.perf_counter()
        progress = Progress(0, 0, verbose)  # never entered: the number of rounds is not known, so there is no bar
        words = self._words_of(corpus, list(self._embeddings) if further else [])
        old = self._counts if further else Sparse(np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0, "f4"))
        old = old._replace(offsets=np.pad(old.offsets, (0, len(words) + 1 - len(old.offsets)), "edge"))
        blocks = (block.ids for block in corpus.blocks(Vocabulary(words), end=-1))
        counts = _count_pairs(old, blocks, self.window)
        progress.say(f"counted {len(counts.values)} pairs of {len(words)} words  {time.perf_counter() - start:.1f} s")
        matrix, transpose = _positive_pmi(counts, self.smoothing)
        if not len(matrix.values):
            raise ValueError("no two words occur together more often than by chance; is a sentence on each line?")
        vectors = scaled_left_vectors(matrix, transpose, self.dim, self.power, np.random.default_rng(self.seed))
        progress.say(f"factorised  {time.perf_counter() - start:.1f} s")
        history = self.history if further else []
        record = {"epoch": len(history) + 1, "pairs": len(counts.values), "seconds": time.perf_counter() - start}
        with self._all_or_nothing():
            self._embeddings, self._counts, self._fitted = Embeddings(words, vectors), counts, True
            self.history = [*history, record]
            for callback in callbacks:
                callback(self, record)
        return self

    def evaluate(self, analogies: Any = None, similarity: Any = None, **options: Any) -> dict[str, Any]:
        """The scores of `Embeddings.evaluate`."""
        return self.embeddings.evaluate(analogies, similarity, **options)

    def _state(self) -> dict[str, Any]:
        words = Vocabulary(self._embeddings).state()
        return {"vocabulary": words, "vectors": self._embeddings.vectors, "counts": self._counts._asdict()}

    def _restore(self, state: dict[str, Any]) -> None:
        self._embeddings = Embeddings(Vocabulary.from_state(state["vocabulary"]).words, state["vectors"])
        self._counts = Sparse(**state["counts"])
