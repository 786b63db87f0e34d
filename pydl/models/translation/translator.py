"""`Translator`."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Self, Unpack

import numpy as np

import pydl
from pydl.models.base import plain
from pydl.models.checks import check_choice, check_integer, check_number
from pydl.models.neural import NeuralModel, RunOptions
from pydl.models.translation.base import for_each, read_training, score, split
from pydl.models.translation.decoder import ATTENTIONS, CELLS
from pydl.models.translation.network import TranslatorNetwork
from pydl.models.translation.search import MOST_HYPOTHESES, MOST_TOKENS, Ensemble, Member, Searcher
from pydl.models.translation.task import Pairs, TranslationTask, choose_recipe
from pydl.models.translation.words import Words, batches_by_length
from pydl.text import Tokenizer, as_tokenizer

_NETWORK_OPTIONS = ("cell", "attention", "hidden", "layers")
# Below this many pairs, most words occur once.
_FEW_PAIRS = 1000
# Attention has a weight for each two tokens of a pair.
_MOST_WEIGHTS = 1 << 24

Sides = list[list[list[str]]]


def _filled(sides: Sides) -> Sides:
    """The pairs that have words on both sides. The others would teach a model to make sentences up, or to skip them."""
    pairs = [pair for pair in zip(*sides, strict=True) if all(pair)]
    if not pairs:
        raise ValueError("there is no pair with words on both sides to train on")
    return list(map(list, zip(*pairs, strict=True)))


class Translator(Searcher, NeuralModel):
    """A recurrent encoder and decoder that learn to write a target for a source. None asks for what suits the data.

    cell: "lstm" or "gru".
    attention: "additive" or "dot" over a bidirectional encoder, or None to pass on only the encoder's last state.
    reverse_source: whether the encoder starts from the last word; by default only without attention.
    hidden, layers: the width of the embeddings and of each recurrent layer, and the depth of each side.
    min_count, max_vocab: on each side, rarer words and those beyond that many are unknown. With attention, an unknown
        word of the output is copied from the source.
    tokenizer: a `pydl.text.Tokenizer` or a function, for both sides; by default strings are split at white space.
    batch_size: the mean number of pairs in a step.
    lr: the peak of the learning rate, which rises and then falls to zero.
    """

    kind = "Translator"
    _network: TranslatorNetwork
    _member: Member
    _design: dict[str, Any]  # the options that only `fit` can change, as they were then

    def __init__(
        self,
        cell: str = "lstm",
        *,
        attention: str | None = "additive",
        reverse_source: bool | None = None,
        hidden: int = 256,
        layers: int = 2,
        dropout: float | None = None,
        label_smoothing: float = 0.1,
        min_count: int | None = None,
        max_vocab: int | None = 30_000,
        tokenizer: Any = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        weight_decay: float = 0.1,
        seed: int | None = 0,
        device: str | pydl.device = "cpu",
    ) -> None:
        self.cell = cell
        self.attention = attention
        self.reverse_source = reverse_source
        self.hidden = hidden
        self.layers = layers
        self.dropout = dropout
        self.label_smoothing = label_smoothing
        self.min_count = min_count
        self.max_vocab = max_vocab
        self.tokenizer = tokenizer
        self.epochs = epochs
        self.batch_size = batch_size
        self.lr = lr
        self.weight_decay = weight_decay
        self.seed = seed
        self.device = device
        super().__init__()

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("cell", self.cell, CELLS)
        check_choice("attention", self.attention, ATTENTIONS)
        check_choice("reverse_source", self.reverse_source, (True, False, None))
        check_integer("hidden", self.hidden, optional=False)
        check_integer("layers", self.layers, optional=False)
        if self.attention and self.hidden % 2:
            raise ValueError(f"hidden must be even, since each direction of the encoder has half; got {self.hidden}")
        check_integer("min_count", self.min_count)
        check_integer("max_vocab", self.max_vocab)
        check_number("dropout", self.dropout, below=1)
        check_number("label_smoothing", self.label_smoothing, below=1)
        check_number("weight_decay", self.weight_decay)
        as_tokenizer(self.tokenizer)

    def fit(
        self,
        source: Any,
        target: Any = None,
        valid: Any = None,
        *,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train from scratch on two files or sequences of sentences, or on one file or data frame that has both sides.

        valid: `(source, target)`, one file of pairs, or a fraction to hold out. The epoch of its best BLEU is kept.
        columns, encoding: the two columns of a table, and the files' encoding if not UTF-8.
        callbacks, checkpoint, patience, verbose: as for every model.
        """
        return self._fit(source, target, valid, columns, encoding, None, run, further=False)

    def partial_fit(
        self,
        source: Any,
        target: Any = None,
        valid: Any = None,
        *,
        epochs: int | None = None,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train further, for `epochs` if given. New words join the vocabularies, within `min_count` and `max_vocab`."""
        check_integer("epochs", epochs)
        return self._fit(source, target, valid, columns, encoding, epochs, run, further=self._fitted)

    def _fit(
        self,
        source: Any,
        target: Any,
        valid: Any,
        columns: Sequence[str] | None,
        encoding: str | None,
        epochs: int | None,
        run: RunOptions,
        *,
        further: bool,
    ) -> Self:
        with self._fitting(run, further=further) as seed:
            self._settle_design(further)
            tokenizer = as_tokenizer(self.tokenizer)
            train, held = (
                [split(side, tokenizer) for side in pairs or ()]
                for pairs in read_training(source, target, valid, seed, columns, encoding)
            )
            self._check_lengths(*train)
            self._check_lengths(*held)
            # Words are learnt from the held fraction too, so that models of any seeds can form an ensemble.
            whole = [a + b for a, b in zip(train, held, strict=True)] if isinstance(valid, Real) else train
            train = _filled(train)
            self._learn_words(_filled(whole), train, seed, further)
            self._train(self._task(train, held, epochs, further), seed, validated=bool(held), **run)
        return self

    def _settle_design(self, further: bool) -> None:
        design = {name: plain(getattr(self, name)) for name in (*_NETWORK_OPTIONS, "reverse_source")}
        for name in design if further else ():
            if design[name] != self._design[name]:
                raise ValueError(f"the model was trained with {name}={self._design[name]!r}; only fit can change that")
        self._design = design

    def _check_lengths(self, *sides: list[list[str]]) -> None:
        for source, target in zip(*sides, strict=True) if self.attention else ():
            if len(source) * len(target) > _MOST_WEIGHTS:
                raise ValueError(
                    f"the pair that starts {' '.join(source[:8])!r:.80} has {len(source)} and {len(target)} tokens, "
                    f"but attention takes a product of at most {_MOST_WEIGHTS}; put each sentence on its own line"
                )

    def _learn_words(self, sides: Sides, train: Sides, seed: int, further: bool) -> None:
        """Take on the words of both sides, and a network for them that has all that was learnt so far.

        All else that it knows at the start comes from `train`.
        """
        before = self._member if further else None
        min_count = self.min_count or (1 if len(sides[0]) < _FEW_PAIRS else 2)
        source = Words.learn(sides[0], min_count, self.max_vocab, before and before.source_words)
        target = Words.learn(sides[1], min_count, self.max_vocab, before and before.target_words)
        if not len(source.vocabulary):
            raise ValueError(f"no word of the source occurs min_count={min_count} times")
        longest, growth = max(map(len, train[1])), sum(map(len, train[1])) / sum(map(len, train[0]))
        if before is not None:
            longest, growth = max(longest, before.longest), max(growth, before.growth)
        self._assemble(source, target, longest, growth, seed)
        decoder = self._network.decoder
        if before is None:
            decoder.expect(target.encode(train[1]))
            return
        weights, learnt = self._network.state_dict(), before.network.state_dict()
        weights["decoder.bias"].fill_(float(learnt["decoder.bias"].min()))
        for name, tensor in learnt.items():
            weights[name][: len(tensor)].copy_(tensor)

    def _assemble(self, source: Words, target: Words, longest: int, growth: float, seed: int = 0) -> None:
        options = {name: self._design[name] for name in _NETWORK_OPTIONS}
        self._adopt(lambda: TranslatorNetwork(len(source), len(target), **options), seed)
        reverse = self._design["reverse_source"]
        reverse = options["attention"] is None if reverse is None else reverse
        self._member = Member(self._network, source, target, reverse, longest, growth)

    def _task(self, train: Sides, held: Sides, epochs: int | None, further: bool) -> TranslationTask:
        member = self._member

        def encoded(sides: Sides) -> Pairs:
            return Pairs(member.encode(sides[0]), member.target_words.encode(sides[1]))

        def valid_bleu() -> float:
            return score(self._translate(held[0], 1), [[" ".join(tokens)] for tokens in held[1]], Tokenizer())["bleu"]

        pairs = encoded(train)
        usual = choose_recipe(pairs.target, self.hidden, self.batch_size, epochs or self.epochs, further)
        self._network.set_dropout(usual.dropout if self.dropout is None else float(self.dropout))
        return TranslationTask(
            network=self._network,
            train=pairs,
            valid=encoded(held) if held else None,
            valid_bleu=valid_bleu,
            words=[member.source_words.names, member.target_words.names],
            epochs=usual.epochs,
            batch_size=usual.batch_size,
            lr=usual.lr if self.lr is None else float(self.lr),
            smoothing=float(self.label_smoothing or 0),
            weight_decay=float(self.weight_decay or 0),
        )

    @staticmethod
    def ensemble(models: Sequence["Translator"]) -> Ensemble:
        """The `predict`, `nbest`, `evaluate` and `attend` of several models that were trained on the same pairs."""
        return Ensemble(models)

    @pydl.no_grad()
    def encode(self, sentences: Any) -> np.ndarray:
        """(N, hidden), or for a lone string (hidden,): the state that the decoder starts from.

        That is the encoder's last output, or with attention the mean of its outputs.
        """
        (member,) = self._members()

        def work(tokens: list[list[str]]) -> Any:
            states = np.empty((len(tokens), self._design["hidden"]), np.float32)
            for rows in batches_by_length(np.array([len(t) + 1 for t in tokens]), MOST_TOKENS, MOST_HYPOTHESES):
                states[rows] = member.read([tokens[row] for row in rows]).summary().numpy(force=True)
            return states

        return for_each(sentences, self._splitter(), work)

    def _members(self) -> list[Member]:
        self._check_fitted()
        return [self._member]

    def _splitter(self) -> Tokenizer:
        return as_tokenizer(self.tokenizer)

    def _state(self) -> dict[str, Any]:
        member = self._member
        words = {"source": member.source_words.state(), "target": member.target_words.state()}
        return {**super()._state(), **words, "design": self._design, "longest": member.longest, "growth": member.growth}

    def _restore(self, state: dict[str, Any]) -> None:
        self._design = {name: state["design"][name] for name in (*_NETWORK_OPTIONS, "reverse_source")}
        source, target = (Words.from_state(state[side]) for side in ("source", "target"))
        self._assemble(source, target, int(state["longest"]), float(state["growth"]))
        self._network.load_state_dict(state["network"])
