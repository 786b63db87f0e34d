"""`NGramLM`."""

import re
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from pydl import _C
from pydl._files import StrPath, atomic_write, format_suffix
from pydl.distributed._job import join
from pydl.metrics.perplexity import perplexity
from pydl.models.callbacks import Callback, as_callbacks
from pydl.models.checks import check_choice, check_integer
from pydl.models.language.trained import TrainedLM
from pydl.models.progress import Progress, describe
from pydl.models.seeding import chosen_seed
from pydl.models.team import write_once
from pydl.text import Block, Tokenizer, Vocabulary, open_text
from pydl.text.corpus import is_path

_START = 2
_NO_CONTEXT = -1
_UNWRITABLE_WORD = re.compile(r"^$|[ \t\r\n]")
_CHARACTERS_AT_ONCE = 1 << 20

# The tables and the option `tokenizer` that it is for, and the two steps from a sentence to its score.
_Shortcut: TypeAlias = tuple[_C._NGrams, Any, Callable[[str], bytes], Callable[[bytes], float | None]]


def is_arpa(path: StrPath) -> bool:
    """Whether a file is ARPA, going by its name."""
    return is_path(path) and format_suffix(path) == ".arpa"


class NGramLM(TrainedLM):
    """Predicts a word from the `order - 1` words before it in the sentence, by counting.

    smoothing: "kneser-ney" (interpolated and modified), or None for plain ratios of counts.
    unit: "word" or "char".
    min_count, max_vocab: rarer words, and those beyond that many, count as `<unk>`.
    tokenizer: a `pydl.text.Tokenizer` or a function; by default strings are split at white space.
    seed: decides the samples of `generate` and the validation split.
    """

    kind = "NGramLM"
    _markers = ("</s>", "<s>")
    _fixed = ("unit", "order")
    _ngrams: _C._NGrams
    _shortcut: _Shortcut | None = None

    def __init__(
        self,
        order: int = 5,
        *,
        smoothing: str | None = "kneser-ney",
        unit: str = "word",
        min_count: int = 1,
        max_vocab: int | None = None,
        tokenizer: Any = None,
        seed: int | None = 0,
    ) -> None:
        self.order = order
        self.smoothing = smoothing
        self.unit = unit
        self.min_count = min_count
        self.max_vocab = max_vocab
        self.tokenizer = tokenizer
        self.seed = seed
        super().__init__()

    def _check_options(self) -> None:
        self._check_text_options()
        check_integer("order", self.order, optional=False)
        if self.order > _C._NGrams.MAX_ORDER:
            raise ValueError(f"order must be at most {_C._NGrams.MAX_ORDER}, got {self.order}")
        check_choice("smoothing", self.smoothing, ("kneser-ney", None))
        check_integer("seed", self.seed, least=0)

    @property
    def sizes(self) -> list[int]:
        """How many different n-grams of each length the model holds."""
        self._check_fitted()
        return [len(level["words"]) for level in self._ngrams.levels()]

    def fit(
        self,
        corpus: Any,
        valid: Any = None,
        *,
        column: str | None = None,
        encoding: str | None = None,
        callbacks: Callback | Sequence[Callback] | None = None,
        verbose: bool | None = None,
    ) -> Self:
        """Estimate the model from a file with a sentence on each line, or from a sequence of sentences.

        valid: another corpus, or a fraction of the sentences to hold out. Its perplexity goes into `history`.
        column, encoding: the column of a CSV file that holds the text, and the files' encoding if not UTF-8.
        """
        return self._fit(corpus, valid, column, encoding, callbacks, verbose, further=False)

    def partial_fit(
        self,
        corpus: Any,
        valid: Any = None,
        *,
        column: str | None = None,
        encoding: str | None = None,
        callbacks: Callback | Sequence[Callback] | None = None,
        verbose: bool | None = None,
    ) -> Self:
        """Add the counts of another corpus, and estimate the model anew from all."""
        if self._fitted and not len(self._ngrams.levels()[0]["counts"]):
            raise ValueError("an ARPA file holds no counts, so its model cannot be trained further")
        return self._fit(corpus, valid, column, encoding, callbacks, verbose, further=self._fitted)

    def _fit(
        self,
        data: Any,
        valid: Any,
        column: str | None,
        encoding: str | None,
        callbacks: Callback | Sequence[Callback] | None,
        verbose: bool | None,
        *,
        further: bool,
    ) -> Self:
        self._check_options()
        join()
        callbacks, start = as_callbacks(callbacks), time.perf_counter()
        self._shortcut = None  # it would keep the old tables in memory
        with self._all_or_nothing():
            train, held = self._learn_words(data, valid, column, encoding, chosen_seed(self.seed), further)
            self._ngrams, fallbacks = _C._NGrams.train(
                train.ids, len(self._vocabulary), self.order, bool(self.smoothing), self._ngrams if further else None
            )
            if fallbacks:
                lengths = ", ".join(f"{length}-grams" for length in fallbacks)
                message = f"the counts of the {lengths} give no Kneser-Ney discounts, so 0.5, 1 and 1.5 are used"
                warnings.warn(message, stacklevel=3)
            earlier = self.history if further else []
            record: dict[str, float] = {"epoch": len(earlier) + 1}
            if held is not None:
                record["valid_perplexity"] = perplexity(self._log10(held, True), base=10)
            record["seconds"] = time.perf_counter() - start
            self.history = [*earlier, record]
            Progress(1, 1, verbose).say(describe(record))
            for callback in callbacks:
                callback(self, record)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_shortcut"}

    def _new_shortcut(self) -> _Shortcut:
        splitter = self._splitter()
        scorer = self._ngrams.sentence_scorer(splitter._alphabet(), self._vocabulary._table)
        shortcut = self._ngrams, self.tokenizer, splitter._packer(), scorer
        # A dict of options could change unseen.
        self._shortcut = None if isinstance(self.tokenizer, Mapping) else shortcut
        return shortcut

    def _score_one(self, sentence: str) -> float:
        shortcut = self._shortcut
        if shortcut is None or shortcut[0] is not self._ngrams or shortcut[1] is not self.tokenizer:
            shortcut = self._new_shortcut()
        score = shortcut[3](shortcut[2](sentence))
        # The general path names the reserved word.
        return super()._score_one(sentence) if score is None else score

    def _log10(self, text: Block, running: bool) -> np.ndarray:
        return self._ngrams.score_text(text.ids)

    def _advance(self, state: Any, ids: np.ndarray) -> tuple[Any, np.ndarray]:
        if state is None:
            state, ids = [_NO_CONTEXT] * (self._design["order"] - 1), np.append(_START, ids)
        for word in ids.tolist():
            _, state = self._ngrams.advance(state, word)
        return state, 10 ** self._ngrams.score_all_words(state).astype(np.float64)

    def _state(self) -> dict[str, Any]:
        return {**self._text_state(), "levels": self._ngrams.levels()}

    def _restore(self, state: dict[str, Any]) -> None:
        self._restore_text(state)
        self._ngrams = _C._NGrams(state["levels"])
        levels = self._ngrams.levels()
        if (len(levels), len(levels[0]["words"])) != (self._design["order"], len(self._vocabulary)):
            raise ValueError("its n-gram tables do not fit its order and its vocabulary")

    def save(self, path: StrPath) -> None:
        """Write the model as ARPA if `path` ends in .arpa or .arpa.gz (.bz2, .xz), and otherwise as safetensors."""
        if not is_arpa(path):
            return super().save(path)
        vocabulary = self.vocabulary
        if (word := next(filter(_UNWRITABLE_WORD.search, vocabulary.words), None)) is not None:
            raise ValueError(f"ARPA separates words by spaces and so cannot hold {word!r}; save as .safetensors")
        if self._splitter() != Tokenizer():
            warnings.warn("an ARPA file holds no tokenizer, so it must be given again to use the file", stacklevel=2)

        def write() -> None:
            with atomic_write(path) as file:
                self._ngrams.write_arpa(vocabulary._table, file.write)

        write_once(path, write)

    @classmethod
    def load(cls, path: StrPath, **options: Any) -> Self:
        """Read a saved model, or by its suffix an ARPA file, for which `encoding=` names one other than UTF-8."""
        if not is_arpa(path):
            return super().load(path, **options)
        encoding = options.pop("encoding", None)
        model = cls(**options)
        with open_text(path, encoding, allow_nul=True) as file:
            try:
                model._ngrams, words, lists_unknown = _C._NGrams.read_arpa(
                    lambda: (file.read(_CHARACTERS_AT_ONCE) + file.readline()).encode()
                )
            except _C.InvalidValueError as error:
                raise ValueError(f"cannot load {path}: {error}") from None
        model._vocabulary, model._fitted = Vocabulary._of(words, None), True
        model.order = len(model.sizes)
        if options.get("order", model.order) != model.order:
            raise ValueError(f"{path} has order {model.order}, not {options['order']}")
        model._design = {name: getattr(model, name) for name in cls._fixed}
        if not lists_unknown:
            warnings.warn(f"{path} does not list <unk>, so an unknown word scores -100", stacklevel=2)
        return model
