"""`WordAligner`."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from pydl import _C
from pydl._cached import cached_property
from pydl.distributed._job import join
from pydl.metrics.alignment import alignment_scores
from pydl.models.alignment.text import (
    Text,
    for_aligner,
    key_ids,
    learn_keys,
    pair_lengths,
    unpack_links,
    with_positions,
)
from pydl.models.base import Model, Record
from pydl.models.callbacks import Callback, as_callbacks, should_stop
from pydl.models.checks import check_choice, check_integer
from pydl.models.progress import Progress, describe
from pydl.text import Block, Vocabulary, as_tokenizer, read_parallel
from pydl.text.pharaoh import Alignment, Link, read_alignments

Pairs: TypeAlias = tuple[Text, Text]
Counts: TypeAlias = dict[str, np.ndarray]

# In the order of `Symmetrize` in csrc/text/align_links.h.
SYMMETRIZATIONS = ("posterior", "grow-diag-final-and", "intersection", "union", "forward", "reverse")
_SIDES = ("source", "target")


def _no_counts() -> Counts:
    """The arrays of `AlignmentCounts` in csrc/text/align.h, for no words."""
    counts: Counts = {"first": np.zeros(1, np.int64), "partners": np.zeros(0, np.int32)}
    sizes = {"unlisted": 0, "unaligned": 0, "jumps": _C._Aligner.JUMP_KINDS}
    counts |= {f"{side}_{name}": np.zeros(size, np.float32) for side in _SIDES for name, size in sizes.items()}
    return counts | {name: np.zeros(0, np.float32) for name in ("links", "largest")}


def _with_room(counts: Counts, keys: Sequence[Vocabulary]) -> Counts:
    """`counts` with zeros for the keys that are new, and for the unknown word."""
    grown = {"first": np.pad(counts["first"], (0, len(keys[0]) + 2 - len(counts["first"])), "edge")}
    for side, known in zip(_SIDES, keys, strict=True):
        for name in (f"{side}_unlisted", f"{side}_unaligned"):
            grown[name] = np.pad(counts[name], (0, len(known) + 1 - len(counts[name])))
    return counts | grown


def check_trainable(source: Text, target: Text) -> None:
    """Raise unless some pair can teach something."""
    if not (source.lengths * target.lengths).any():
        raise ValueError("there is no pair with words on both sides to train on")


class WordAligner(Model):
    """Finds which words of a sentence and its translation belong together, from such pairs alone.

    IBM Model 1 and then an HMM of jumps are trained in both directions at once, on the links that both agree on.

    model1_epochs, epochs: the rounds of EM of Model 1 and of the HMM. With `epochs=0` word order plays no part.
    symmetrize: how the two directions become one set of links. "posterior" keeps those that are likely in both.
        "forward" links each target word at most once and "reverse" each source word; "intersection", "union" and
        "grow-diag-final-and" combine those two.
    prefix: rare words with the same first so many letters are one word; None keeps them apart. Case never matters.
    tokenizer: a `pydl.text.Tokenizer` or a function; by default strings are split at white space.
    seed: has no effect, since nothing is drawn at random.
    """

    kind = "WordAligner"
    _keys: list[Vocabulary]
    _counts: Counts
    _prefix: int | None  # as it was in training

    def __init__(
        self,
        *,
        model1_epochs: int = 3,
        epochs: int = 5,
        symmetrize: str = "posterior",
        prefix: int | None = 5,
        tokenizer: Any = None,
        seed: int | None = 0,
    ) -> None:
        self.model1_epochs = model1_epochs
        self.epochs = epochs
        self.symmetrize = symmetrize
        self.prefix = prefix
        self.tokenizer = tokenizer
        self.seed = seed
        super().__init__()

    def _check_options(self) -> None:
        check_integer("model1_epochs", self.model1_epochs, least=0, optional=False)
        check_integer("epochs", self.epochs, least=0, optional=False)
        if not self.model1_epochs + self.epochs:
            raise ValueError("model1_epochs and epochs cannot both be 0")
        check_choice("symmetrize", self.symmetrize, SYMMETRIZATIONS)
        check_integer("prefix", self.prefix)
        check_integer("seed", self.seed, least=0)
        as_tokenizer(self.tokenizer)

    def fit(
        self,
        source: Any,
        target: Any = None,
        valid: Any = None,
        *,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
        callbacks: Callback | Sequence[Callback] | None = None,
        verbose: bool | None = None,
    ) -> Self:
        """Train on two files or sequences of sentences, or on one source of both, as `read_parallel` takes them.

        valid: (source, target, gold), as `evaluate` takes them. The epoch with the fewest errors on them is kept.
        callbacks: are called with the model and each epoch's record; returning True ends the run.
        """
        return self._fit(source, target, valid, columns, encoding, callbacks, verbose, further=False)

    def partial_fit(
        self,
        source: Any,
        target: Any = None,
        valid: Any = None,
        *,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
        callbacks: Callback | Sequence[Callback] | None = None,
        verbose: bool | None = None,
    ) -> Self:
        """Train on more pairs. Their counts are added to the earlier ones, and their words to the vocabulary."""
        if self._fitted and self.prefix != self._prefix:
            raise ValueError(f"the model was trained with prefix={self._prefix!r}; only fit can change that")
        return self._fit(source, target, valid, columns, encoding, callbacks, verbose, further=self._fitted)

    def _fit(
        self,
        source: Any,
        target: Any,
        valid: Any,
        columns: Sequence[str] | None,
        encoding: str | None,
        callbacks: Callback | Sequence[Callback] | None,
        verbose: bool | None,
        *,
        further: bool,
    ) -> Self:
        join()
        self._check_options()
        callbacks = as_callbacks(callbacks)
        if valid is not None and not (isinstance(valid, tuple | list) and len(valid) == 3):
            raise ValueError(f"an aligner's valid must be (source, target, gold alignments), got {valid!r:.80}")
        held = None if valid is None else self._read_gold(valid[0], valid[1], valid[2], None, None, encoding)
        with self._all_or_nothing():
            self._train(self._read(source, target, columns, encoding), further, verbose, held, callbacks)
        return self

    def _read(self, source: Any, target: Any, columns: Sequence[str] | None, encoding: str | None) -> Pairs:
        pairs = read_parallel(source, target, columns=columns, encoding=encoding)
        first, second = (Text.encode(list(with_positions(side, self.tokenizer)), self.tokenizer) for side in pairs)
        return first, second

    def _sides(self, pairs: Pairs) -> Any:
        return [for_aligner(keys, text, self._prefix) for keys, text in zip(self._keys, pairs, strict=True)]

    def _train(
        self,
        pairs: Pairs,
        further: bool = False,
        verbose: bool | None = False,
        held: tuple[Pairs, list[Alignment]] | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        check_trainable(*pairs)
        start = time.perf_counter()
        keys, earlier = (self._keys, self._counts) if further else ([Vocabulary()] * 2, _no_counts())
        self._prefix, self.history = None if self.prefix is None else int(self.prefix), self.history if further else []
        self._keys = [learn_keys(known, text, self._prefix) for known, text in zip(keys, pairs, strict=True)]
        rounds = [False] * self.model1_epochs + [True] * self.epochs
        best, least_error = None, math.inf

        def end_epoch(loss: float, counts: Counts | None) -> bool:
            nonlocal start, best, least_error
            record: Record = {"epoch": len(self.history) + 1, "loss": loss}
            if counts is not None:
                self._take(counts)
            if held is not None:
                record["valid_aer"] = self._score(*held)["aer"]
                if record["valid_aer"] <= least_error:
                    best, least_error = counts, record["valid_aer"]
            record["seconds"] = time.perf_counter() - start
            self.history = [*self.history, record]
            progress.advance(1, len(self.history), loss)
            progress.say(describe(record))
            done = should_stop(list(callbacks), self, record)
            start = time.perf_counter()
            return done

        with Progress(len(rounds), 0, verbose) as progress:
            watched = held is not None or bool(callbacks)
            last = _C._Aligner.train(_with_room(earlier, self._keys), self._sides(pairs), rounds, watched, end_epoch)
        self._take(best or last)

    def _take(self, counts: Counts) -> None:
        self._counts, self._fitted = counts, True
        vars(self).pop("_aligner", None)

    @cached_property
    def _aligner(self) -> _C._Aligner:
        return _C._Aligner(self._counts)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_aligner"}

    def _links(self, pairs: Pairs) -> Block:
        """As from `pack_links`."""
        self._check_fitted()
        self._check_options()
        hmm, how = bool(self._counts["target_jumps"].any()), SYMMETRIZATIONS.index(self.symmetrize)
        links, offsets = self._aligner.align(self._sides(pairs), hmm, how)
        return Block(links.reshape(-1, 2), offsets)

    def align(
        self, source: Any, target: Any = None, *, columns: Sequence[str] | None = None, encoding: str | None = None
    ) -> Iterator[list[Link]]:
        """The links of each pair in turn. It takes its data as `fit` does, so a string is a path."""
        self._check_fitted()
        return unpack_links(self._links(self._read(source, target, columns, encoding)))

    def predict(
        self, source: Any, target: Any = None, *, columns: Sequence[str] | None = None, encoding: str | None = None
    ) -> Any:
        """For each pair a sorted list of links (i, j): word i of the source with word j of the target, from 0.

        Two strings are one pair and give one list. Name two files by `Path`s.
        """
        lone = isinstance(source, str) and isinstance(target, str)
        sides = ([source], [target]) if lone else (source, target)
        links = list(self.align(*sides, columns=columns, encoding=encoding))
        return links[0] if lone else links

    def _read_gold(
        self, source: Any, target: Any, gold: Any, base: int | None, columns: Sequence[str] | None, encoding: str | None
    ) -> tuple[Pairs, list[Alignment]]:
        pairs = self._read(source, target, columns, encoding)
        return pairs, read_alignments(gold, base=base, lengths=pair_lengths(*pairs), encoding=encoding)

    def _score(self, pairs: Pairs, gold: list[Alignment]) -> dict[str, float]:
        return {**alignment_scores(list(unpack_links(self._links(pairs))), gold), "sentences": len(gold)}

    def evaluate(
        self,
        source: Any,
        target: Any = None,
        gold: Any = None,
        *,
        base: int | None = None,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
    ) -> dict[str, float]:
        """The alignment error rate `aer`, with `precision`, `recall` and `f1`.

        With two arguments, the first holds both sides and the second is `gold`.
        gold, base: as `read_alignments` takes them.
        """
        self._check_fitted()
        if gold is None:
            target, gold = None, target
        if gold is None:
            raise ValueError("evaluate needs the gold alignments")
        return self._score(*self._read_gold(source, target, gold, base, columns, encoding))

    def translations(self, word: str, k: int = 5) -> list[tuple[str, float]]:
        """The `k` target words that a source word had most links to, each with its share of that word's links.

        They are in lower case, and rare ones are cut to their prefix.
        """
        self._check_fitted()
        check_integer("k", k, optional=False)
        (row,), counts = key_ids(self._keys[0], [word], self._prefix), self._counts
        listed = slice(*counts["first"][row : row + 2])
        links, partners = counts["links"][listed].astype(np.float64), counts["partners"][listed]
        total = links.sum() + counts["source_unlisted"][row]
        best = np.lexsort((partners, -links))[:k]
        return [(self._keys[1].words[partners[at] - 1], float(links[at] / total)) for at in best]

    def _state(self) -> dict[str, Any]:
        return {"keys": [keys.state() for keys in self._keys], "prefix": self._prefix, "counts": self._counts}

    def _restore(self, state: dict[str, Any]) -> None:
        check_integer("prefix", state["prefix"])
        self._prefix, self._keys = state["prefix"], [Vocabulary.from_state(keys) for keys in state["keys"]]
        self._counts = {name: np.ravel(state["counts"][name]) for name in _no_counts()}
        if [len(keys) + 1 for keys in self._keys] != [len(self._counts[f"{side}_unlisted"]) for side in _SIDES]:
            raise ValueError("its alignment tables do not fit its words")
        self._aligner = _C._Aligner(self._counts)
