"""`PhraseTranslator`."""

import copy
import time
from collections.abc import Iterator, Sequence
from itertools import chain
from numbers import Real
from typing import Any, Self, TypedDict, Unpack

import numpy as np

from pydl import _C
from pydl.distributed._job import join
from pydl.models.alignment.aligner import WordAligner, check_trainable
from pydl.models.alignment.text import Text, pack_links, pair_lengths, with_positions
from pydl.models.base import Model, Record
from pydl.models.callbacks import Callback, as_callbacks, should_stop
from pydl.models.checks import check_choice, check_integer
from pydl.models.language.ngram import NGramLM
from pydl.models.phrases.search import DEFAULT_WEIGHTS, Search, Settings, train_language_model, weight_list
from pydl.models.phrases.table import PhrasePair, Table
from pydl.models.progress import Progress, describe
from pydl.models.seeding import Stream, chosen_seed
from pydl.models.team import together
from pydl.models.translation.base import evaluate_translations, for_each, read_training, split
from pydl.text import Block, Parallel, as_tokenizer
from pydl.text.pharaoh import read_alignments

# The search of one sentence cannot be interrupted, and these keep it short.
_MOST = {"max_phrase": _C._PhraseDecoder.MAX_PHRASE, "beam": 1000, "table_limit": 1000, "n": 1000}
# More pairs would only make the tuning of sixteen weights slower.
_MOST_VALID = 3000
_NO_LIMIT = 1 << 30


class FitOptions(TypedDict, total=False):
    """The keyword arguments of `fit` and `partial_fit`."""

    alignments: Any
    language_model: NGramLM | None
    columns: Sequence[str] | None
    encoding: str | None
    callbacks: Callback | Sequence[Callback] | None
    verbose: bool | None


def _check_size(name: str, value: Any) -> int:
    check_integer(name, value, optional=False)
    if value > _MOST[name]:
        raise ValueError(f"{name} must be at most {_MOST[name]}, got {value}")
    return int(value)


class PhraseTranslator(Model):
    """Translates by putting together phrases from word-aligned pairs, guided by an n-gram model of the target.

    max_phrase: the most words on each side of a phrase pair.
    order: that of the n-gram model.
    distortion_limit: the longest jump in the source between two phrases; 0 keeps their order and None sets no limit.
    beam: the hypotheses that are kept for each number of translated words.
    table_limit: the targets that are tried for each source phrase.
    tuning_rounds: how often `weights` are improved on the validation pairs.
    tokenizer: a `pydl.text.Tokenizer` or a function; by default strings are split at white space.
    seed: decides the validation split, and the order of the sentences in tuning.
    verbose: whether `fit` shows its progress; by default on a terminal.

    `weights` is a dict of the features' weights, which can be changed.
    """

    kind = "PhraseTranslator"
    _search: Search
    _own_language_model: bool

    def __init__(
        self,
        *,
        max_phrase: int = 5,
        order: int = 5,
        distortion_limit: int | None = 6,
        beam: int = 100,
        table_limit: int = 20,
        tuning_rounds: int = 6,
        tokenizer: Any = None,
        seed: int | None = 0,
        verbose: bool | None = None,
    ) -> None:
        self.max_phrase = max_phrase
        self.order = order
        self.distortion_limit = distortion_limit
        self.beam = beam
        self.table_limit = table_limit
        self.tuning_rounds = tuning_rounds
        self.tokenizer = tokenizer
        self.seed = seed
        self.verbose = verbose
        self.weights = dict(DEFAULT_WEIGHTS)
        super().__init__()

    def _check_options(self) -> None:
        for name in ("max_phrase", "beam", "table_limit"):
            _check_size(name, getattr(self, name))
        NGramLM(self.order, tokenizer=self.tokenizer, seed=self.seed)
        check_integer("distortion_limit", self.distortion_limit, least=0)
        check_integer("tuning_rounds", self.tuning_rounds, least=0, optional=False)
        check_choice("verbose", self.verbose, (None, False, True))

    def _saved_options(self) -> dict[str, Any]:
        return super()._saved_options() | {"verbose": None}

    def fit(self, source: Any, target: Any = None, valid: Any = None, **options: Unpack[FitOptions]) -> Self:
        """Train on two files or sequences of sentences, or on one source of both, as `read_parallel` takes them.

        valid: (source, target), one source of both, or a fraction to hold out. `weights` are tuned for their BLEU.
        alignments: the pairs' links, as `read_alignments` takes them, in place of those of a `WordAligner`.
        language_model: a trained `NGramLM`, in place of one of the targets.
        columns, encoding: the two columns of a table, and the files' encoding if not UTF-8.
        callbacks: are called with the model and the record of each round of tuning; returning True ends it.
        """
        with self._all_or_nothing():
            self._fitted, self.weights, self.history = False, dict(DEFAULT_WEIGHTS), []
            return self.partial_fit(source, target, valid, **options)

    def partial_fit(self, source: Any, target: Any = None, valid: Any = None, **options: Unpack[FitOptions]) -> Self:
        """Add more pairs, and make the tables anew from all. Tuning starts from the present `weights`."""
        for name in options.keys() - FitOptions.__annotations__.keys():
            raise TypeError(f"PhraseTranslator's fit takes no argument {name!r}")
        join()
        self._check_options()
        weight_list(self.weights)
        callbacks, alignments = as_callbacks(options.get("callbacks")), options.get("alignments")
        language, encoding = options.get("language_model"), options.get("encoding")
        if language is not None and not (isinstance(language, NGramLM) and len(language.vocabulary)):
            raise TypeError(f"language_model must be a trained NGramLM, got {language!r:.80}")
        if alignments is not None and isinstance(valid, Real):
            raise ValueError("with alignments, valid must be pairs of its own and not a fraction")
        start, seed = time.perf_counter(), self._shared_seed()
        pairs, held = read_training(source, target, valid, seed, options.get("columns"), encoding)
        if alignments is not None:
            pairs = Parallel(*(list(with_positions(side, self.tokenizer)) for side in pairs))
        texts = self._encode(pairs)
        del pairs
        check_trainable(*texts)
        verbose = self.verbose if options.get("verbose") is None else options.get("verbose")
        with self._all_or_nothing(), Progress(1 + (self.tuning_rounds + 1) * bool(held), 0, verbose) as progress:
            table = self._make_table(texts, alignments, encoding)
            if language is None and self._fitted and not self._own_language_model:
                language = self._search.language
            self._own_language_model = language is None
            # A copy, since training the user's model further must not change this one.
            language = train_language_model(table.target, self.order) if language is None else copy.copy(language)
            self._search, self._fitted = Search(table, language), True
            seconds = time.perf_counter() - start
            progress.say(f"{self.size} phrase pairs  {seconds:.1f} s")
            progress.advance(1, len(self.history) + 1, 1)
            for scores in [{"seconds": 0.0}] if held is None else self._tune(held, seed):
                record = {"epoch": len(self.history) + 1, **scores, "seconds": seconds + scores["seconds"]}
                self.history, seconds = [*self.history, record], 0
                if held is not None:
                    progress.advance(1, len(self.history), 1 - record["valid_bleu"] / 100)
                    progress.say(describe(record))
                if should_stop(callbacks, self, record):
                    break
        return self

    def _shared_seed(self) -> int:
        """Under MPI each rank builds the whole model, and all must build the same."""
        if self.seed is not None:
            return chosen_seed(self.seed)
        with together() as team:
            return team.first(lambda: chosen_seed(None))

    def _encode(self, pairs: Parallel) -> tuple[Text, Text]:
        return Text.encode(pairs.source, self.tokenizer), Text.encode(pairs.target, self.tokenizer)

    def _make_table(self, new: tuple[Text, Text], alignments: Any, encoding: str | None) -> Table:
        earlier = self._search.table if self._fitted else None
        whole = new if earlier is None else (earlier.source.followed_by(new[0]), earlier.target.followed_by(new[1]))
        if alignments is None:
            aligner = WordAligner(symmetrize="grow-diag-final-and")
            aligner._train(whole)
            links = aligner._links(new)
        else:
            given = read_alignments(alignments, lengths=pair_lengths(*new), encoding=encoding)
            links = pack_links([row.sure for row in given])
        if earlier is not None:
            offsets = np.append(earlier.links.offsets, len(earlier.links.ids) + links.offsets[1:])
            links = Block(np.concatenate([earlier.links.ids, links.ids]), offsets)
        return Table.extract(*whole, links, self.max_phrase)

    def _tune(self, held: Parallel, seed: int) -> Iterator[Record]:
        """Yields each round's record, by which time `weights` are the best so far."""
        if len(held.source) > _MOST_VALID:
            rows = np.random.default_rng([seed, Stream.EPOCH]).choice(len(held.source), _MOST_VALID, replace=False)
            held = Parallel(*([side[row] for row in rows] for side in held))
        best = -1.0
        for record, weights in self._search.tune(
            *self._encode(held), self._settings(None, 1), self.tuning_rounds, seed
        ):
            if record["valid_bleu"] > best:
                best, self.weights = record["valid_bleu"], dict(zip(DEFAULT_WEIGHTS, weights, strict=True))
            yield record

    def _settings(self, beam: int | None, n: int) -> Settings:
        self._check_fitted()
        self._check_options()
        limit = _NO_LIMIT if self.distortion_limit is None else min(self.distortion_limit, _NO_LIMIT)
        beam = _check_size("beam", self.beam if beam is None else beam)
        return Settings(weight_list(self.weights), beam, limit, self.table_limit, _check_size("n", n))

    def _best(self, sentences: list[list[str]], settings: Settings) -> Iterator[list[str]]:
        return (translations[0][0] for translations in self._search.translate(sentences, settings))

    def predict(self, sentences: Any, *, beam: int | None = None) -> Any:
        """The translation of each sentence of a sequence or a `Path`. A lone string gives a lone string.

        A word that the table cannot translate is passed through.
        """
        settings, tokenizer = self._settings(beam, 1), as_tokenizer(self.tokenizer)
        return for_each(sentences, tokenizer, lambda tokens: list(map(tokenizer.join, self._best(tokens, settings))))

    def nbest(self, sentences: Any, n: int = 10, *, beam: int | None = None) -> Any:
        """For each sentence up to `n` different translations as (text, score), best first."""
        settings, tokenizer = self._settings(beam, n), as_tokenizer(self.tokenizer)

        def work(tokens: list[list[str]]) -> list[list[tuple[str, float]]]:
            lists = self._search.translate(tokens, settings)
            return [[(tokenizer.join(words), score) for words, score in best] for best in lists]

        return for_each(sentences, tokenizer, work)

    def evaluate(
        self,
        source: Any,
        references: Any = None,
        *,
        beam: int | None = None,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
    ) -> dict[str, Any]:
        """`bleu` with its parts and `by_length`. With no `references`, `source` holds both sides."""
        settings, tokenizer = self._settings(beam, 1), as_tokenizer(self.tokenizer)
        return evaluate_translations(
            lambda tokens: self._best(tokens, settings), tokenizer, source, references, columns, encoding
        )

    @property
    def size(self) -> int:
        """The number of phrase pairs."""
        self._check_fitted()
        return len(self._search.table.arrays[2])

    @property
    def language_model(self) -> NGramLM:
        """A copy of the n-gram model of the target language."""
        self._check_fitted()
        return copy.copy(self._search.language)

    def phrases(self, source: str | list[str] | None = None) -> Iterator[PhrasePair]:
        """The pairs of one source phrase, commonest first; or those of each source phrase, in no particular order."""
        self._check_fitted()
        table, tokenizer = self._search.table, as_tokenizer(self.tokenizer)
        indices = range(len(table.arrays[0]))
        if source is not None:
            indices = range(*self._search.decoder.find(table.source.vocabulary.ids(split([source], tokenizer)[0])))
        return chain.from_iterable(table.pairs(index, tokenizer) for index in indices)

    def _state(self) -> dict[str, Any]:
        return {
            "table": self._search.table.state(),
            "language_model": self._search.language._state(),
            "smoothing": self._search.language.smoothing,
            "own_language_model": self._own_language_model,
            "weights": dict(zip(DEFAULT_WEIGHTS, weight_list(self.weights), strict=True)),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        language = NGramLM(**state["language_model"]["design"], smoothing=state["smoothing"])
        language._restore(state["language_model"])
        language._fitted = True
        self._search = Search(Table.from_state(state["table"]), language)
        self._own_language_model = bool(state["own_language_model"])
        self.weights = dict(zip(DEFAULT_WEIGHTS, weight_list(state["weights"]), strict=True))
