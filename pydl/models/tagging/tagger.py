"""`Tagger`."""

import os
from collections import Counter
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

import pydl
from pydl.metrics.labels import Label
from pydl.metrics.schemes import PLAIN, PREFIXES, entity_spans, find_scheme
from pydl.models.base import plain
from pydl.models.checks import check_choice, check_integer, check_number
from pydl.models.neural import NeuralModel, RunOptions
from pydl.models.pretrained import check_embeddings, load_embeddings
from pydl.models.seeding import hold_out
from pydl.models.tagging.data import Examples, Layout, as_sentences, read_examples, retokenized
from pydl.models.tagging.design import ENCODERS, LOSSES, USUAL_SIZES, Design, usual_run
from pydl.models.tagging.lexicon import Encoded, Lexicon, pretrained
from pydl.models.tagging.network import TaggerNetwork
from pydl.models.tagging.tagset import Tagset
from pydl.models.tagging.task import LinearTask, NeuralTask, score
from pydl.models.tagging.words import FeatureFunction
from pydl.text import Tokenizer, as_tokenizer
from pydl.text.conll import Column, ColumnFile
from pydl.text.corpus import is_frame, is_path
from pydl.text.tokenizer import SAVED_FUNCTION
from pydl.text.treebank import Splitter, Token

_SIZES = ("window", "dim", "hidden", "layers")
_BEAM = 8


class Entity(NamedTuple):
    """`text` is the original's characters from `start` up to `end`."""

    text: str
    type: str
    start: int
    end: int


class Tagger(NeuralModel):
    """Gives each token a tag: a part of speech, or a part of an entity. An option left at None suits the encoder.

    encoder: "features" is a linear model of words, shapes and affixes; "window" a feed-forward network on the
        embeddings of nearby tokens; "lstm" a bidirectional LSTM that also reads characters.
    loss: "sentence" is the likelihood of a CRF, and "word" that of each token alone. "hinge" is an SVM that sees the
        two previous tags, and is decoded with a beam of `beam` paths.
    embeddings: pretrained vectors for the neural encoders, as `Embeddings` or a file of them.
    features: more features for the linear model: a function of (tokens, position) that gives a list of names, or a
        dict of names and strings or numbers.
    window: how many tokens "features" and "window" see, with the tagged one in the middle.
    scheme: "IO", "IOB1", "IOB2", "BIOES", "BILOU" or "plain"; by default that of the training data.
    tokenizer: a `pydl.text.Tokenizer` or a function, for sentences that come as strings.
    """

    kind = "Tagger"
    _network: TaggerNetwork
    _lexicon: Lexicon

    def __init__(
        self,
        encoder: str = "lstm",
        *,
        loss: str = "sentence",
        embeddings: Any = None,
        features: FeatureFunction | None = None,
        window: int | None = None,
        dim: int | None = None,
        hidden: int | None = None,
        layers: int | None = None,
        dropout: float | None = None,
        beam: int | None = None,
        scheme: str | None = None,
        tokenizer: Any = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        seed: int | None = 0,
        device: str | pydl.device = "cpu",
    ) -> None:
        self.encoder = encoder
        self.loss = loss
        self.embeddings = embeddings
        self.features = features
        self.window = window
        self.dim = dim
        self.hidden = hidden
        self.layers = layers
        self.dropout = dropout
        self.beam = beam
        self.scheme = scheme
        self.tokenizer = tokenizer
        self.epochs = epochs
        self.batch_size = batch_size
        self.lr = lr
        self.seed = seed
        self.device = device
        super().__init__()

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("encoder", self.encoder, ENCODERS)
        check_choice("loss", self.loss, LOSSES)
        check_choice("scheme", self.scheme, (None, *PREFIXES, PLAIN))
        for name in (*_SIZES, "beam"):
            check_integer(name, getattr(self, name))
        check_number("dropout", self.dropout, below=1)
        as_tokenizer(self.tokenizer)
        unused = [name for name in _SIZES if name not in USUAL_SIZES[self.encoder]]
        for name in (*unused, "embeddings" if self.encoder == "features" else "features"):
            if getattr(self, name) is not None:
                raise ValueError(f"{name} does not apply to encoder={self.encoder!r}")
        if self.beam is not None and self.loss != "hinge":
            raise ValueError(f"beam does not apply to loss={self.loss!r}, whose search is exact")
        if self.window is not None and self.window % 2 == 0:
            raise ValueError(f"window must be odd, so that a token is in its middle; got {self.window}")
        if self.features == SAVED_FUNCTION:
            raise ValueError(
                "it has a feature function of your own, and files hold no code; pass features=that_function"
            )
        if not (self.features is None or callable(self.features)):
            raise TypeError(f"features must be a function of (tokens, position), got {self.features!r:.80}")
        check_embeddings(self.embeddings)

    @property
    def classes(self) -> list[Label]:
        """The tags that can be predicted, in the order of the columns of `predict_proba`."""
        return list(self._tagset.classes)

    @property
    def tag_scheme(self) -> str:
        """The scheme of the predicted tags, or "plain"."""
        return self._tagset.scheme

    @property
    def layout(self) -> Layout:
        """The `text` and `column` that training was given, which later files default to."""
        self._check_fitted()
        return self._layout

    @property
    def _tagset(self) -> Tagset:
        self._check_fitted()
        return self._network.tagset

    def fit(
        self,
        sentences: Any,
        tags: Any = None,
        valid: Any = None,
        *,
        text: Column | None = None,
        column: Column | None = None,
        encoding: str | None = None,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train from scratch on a CoNLL or CoNLL-U file, on a data frame, or on sentences and their tags.

        valid: a fraction to hold out, a file, a data frame or `(sentences, tags)`. Its best epoch is kept.
        text, column, encoding: as in `pydl.text.read_conll`. A data frame's default to "tokens" and "tags".
        callbacks, checkpoint, patience, verbose: as for every ready model.
        """
        return self._fit(sentences, tags, valid, Layout(text, column, encoding), run, further=False)

    def partial_fit(
        self,
        sentences: Any,
        tags: Any = None,
        valid: Any = None,
        *,
        text: Column | None = None,
        column: Column | None = None,
        encoding: str | None = None,
        epochs: int | None = None,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train further, also on new words and new tags."""
        check_integer("epochs", epochs)
        return self._fit(sentences, tags, valid, Layout(text, column, encoding), run, self._fitted, epochs)

    def _fit(
        self,
        data: Any,
        tags: Any,
        valid: Any,
        layout: Layout,
        run: RunOptions,
        further: bool,
        epochs: int | None = None,
    ) -> Self:
        with self._fitting(run, further=further) as seed:
            if further:
                self._check_unchanged()
            else:
                self._layout, self._function = layout._replace(encoding=None), self.features
            examples = self._examples(data, tags, layout)
            tagset, weights = (self._tagset, self._network.state_dict()) if further else self._start(examples)
            train, held = self._split(examples, valid, layout, seed)
            tagset, gold = tagset.grown(train.tags)
            self._lexicon, encoded = self._lexicon.grown(train.sentences, self._function)
            gold = tagset.pieces(gold)
            self._adopt(lambda: TaggerNetwork(self._lexicon, tagset).inherit(weights), seed)
            design = self._lexicon.design
            usual = usual_run(design, len(gold.offsets) - 1, further)
            task = (LinearTask if design.encoder == "features" else NeuralTask)(
                network=self._network,
                train=encoded,
                gold=gold,
                valid=held and (self._encode(held.sentences), held.tags),
                beam=self._beam,
                dropout=design.dropout,
                epochs=int(epochs or self.epochs or usual.epochs),
                lr=usual.lr if self.lr is None else float(self.lr),
                batch_size=int(self.batch_size or usual.batch_size),
            )
            self._train(task, seed, validated=held is not None, **run)
        return self

    def _start(self, examples: Examples) -> tuple[Tagset, dict[str, pydl.Tensor]]:
        """Set up an empty lexicon, and return the empty tag set and the weights that do not start at random."""
        try:
            tagset = Tagset(self.scheme or find_scheme(examples.tags))
        except ValueError as error:
            raise ValueError(f"{error}; correct it, or take all tags as they are with scheme='plain'") from None
        self._splitter = Splitter.imitating(Counter(chain.from_iterable(examples.sentences)))
        usual = USUAL_SIZES[self.encoder]
        sizes = {name: usual[name] if getattr(self, name) is None else plain(getattr(self, name)) for name in usual}
        design = Design(self.encoder, self.loss, **sizes)
        if (table := load_embeddings(self.embeddings, self.dim)) is None:
            self._lexicon = Lexicon(design)
            return tagset, {}
        self._lexicon, vectors = pretrained(design._replace(dim=table.dim), table)
        return tagset, {"encoder.pretrained": pydl.from_numpy(vectors)}

    def _check_unchanged(self) -> None:
        trained = {**self._lexicon.design._asdict(), "scheme": self.tag_scheme, "features": self._function}
        for name, value in trained.items():
            if getattr(self, name) not in (None, value):
                raise ValueError(f"the model was trained with {name}={value!r}; changing that takes a new fit")
        if self.embeddings is not None and "pretrained" not in self._lexicon.tables:
            raise ValueError("the model was trained without embeddings; adding them takes a new fit")

    def _examples(self, data: Any, tags: Any, layout: Layout) -> Examples:
        return read_examples(data, tags, layout.completed(data, self._layout), self._tokenizer)

    def _split(self, examples: Examples, valid: Any, layout: Layout, seed: int) -> tuple[Examples, Examples | None]:
        if valid is None:
            return examples, None
        if isinstance(valid, Real):
            held = hold_out(valid, np.zeros(len(examples.tags), np.int64), seed)
            return examples.take(~held), examples.take(held)
        if is_path(valid) or is_frame(valid):
            return examples, self._examples(valid, None, layout if is_path(valid) else layout._replace(encoding=None))
        if not (isinstance(valid, tuple | list) and len(valid) == 2):
            raise TypeError(f"valid must be a fraction, a path or (sentences, tags), got {type(valid).__name__}")
        return examples, self._examples(valid[0], valid[1], Layout())

    @property
    def _tokenizer(self) -> Tokenizer:
        return as_tokenizer(self.tokenizer)

    @property
    def _beam(self) -> int:
        return int(self.beam or _BEAM)

    def _encode(self, sentences: list[list[str]]) -> Encoded:
        return self._lexicon.encode(sentences, self._function)

    def _read(self, sentences: Any, text: Column | None, encoding: str | None) -> Encoded:
        self._check_fitted()
        rows = [sentences] if isinstance(sentences, str) else sentences
        layout = Layout(text, None, encoding).completed(rows, self._layout)
        if isinstance(rows, os.PathLike):
            rows = ColumnFile.read(rows, encoding).tokens(layout.text)
        return self._encode(as_sentences(rows, self._tokenizer, layout.text))

    def predict(self, sentences: Any, *, text: Column | None = None, encoding: str | None = None) -> Any:
        """A list of tags for each sentence. A lone string gives just its list, and a Path is a CoNLL file."""
        data = self._read(sentences, text, encoding)
        tags = self._network.tags(data, self._beam)
        return tags[0] if isinstance(sentences, str) else tags

    def predict_proba(self, sentences: Any, *, text: Column | None = None, encoding: str | None = None) -> Any:
        """For each sentence, the probability (tokens, classes) of each tag at each token, over all legal sequences."""
        data = self._read(sentences, text, encoding)
        shares = self._network.marginals(data)
        return shares[0] if isinstance(sentences, str) else shares

    marginals = predict_proba

    def _tag_text(self, text: str) -> list[tuple[list[Token], list[Any]]]:
        self._check_fitted()
        sentences = self._splitter(text)
        if self._tokenizer != Tokenizer():
            sentences = [retokenized(text, sentence, self._tokenizer) for sentence in sentences]
        tags = self.predict([[token.text for token in sentence] for sentence in sentences])
        return list(zip(sentences, tags, strict=True))

    def annotate(self, text: str, *, offsets: bool = False) -> list[list[tuple[Any, ...]]]:
        """Raw text as sentences of `(token, tag)`, or with `offsets` of `(token, tag, start, end)`."""
        return [
            [(token.text, tag, *(token[1:] if offsets else ())) for token, tag in zip(tokens, tags, strict=True)]
            for tokens, tags in self._tag_text(text)
        ]

    def entities(self, text: str) -> list[Entity]:
        """The entities of raw text, as `(text, type, start, end)`."""
        if not self._tagset.has_entities:
            raise ValueError(
                f"this tagger has plain tags, such as {self.classes[0]!r}, and so no entities; use annotate"
            )
        places = (
            (kind, tokens[first].start, tokens[stop - 1].end)
            for tokens, tags in self._tag_text(text)
            for kind, first, stop in entity_spans(tags)
        )
        return [Entity(text[start:end], kind, start, end) for kind, start, end in places]

    def evaluate(
        self,
        sentences: Any,
        tags: Any = None,
        *,
        text: Column | None = None,
        column: Column | None = None,
        encoding: str | None = None,
    ) -> dict[str, Any]:
        """The `accuracy` over the `tokens`, and for entities all of `pydl.metrics.entity_scores`.

        The true tags may be in another scheme than the model's.
        """
        tagset = self._tagset
        examples = self._examples(sentences, tags, Layout(text, column, encoding))
        truth = examples.tags
        if not tagset.has_entities and set(tagset.states).isdisjoint(chain.from_iterable(tagset.rewritten(truth))):
            raise ValueError(f"the model knows none of these tags, such as {truth[0][0]!r}; is the column right?")
        return score(tagset, truth, self._network.tags(self._encode(examples.sentences), self._beam))

    def score(self, sentences: Any, tags: Any = None) -> float:
        """Entity F1, or for plain tags the accuracy."""
        scores = self.evaluate(sentences, tags)
        return scores.get("f1", scores["accuracy"])

    def _saved_options(self) -> dict[str, Any]:
        # The network holds the pretrained vectors.
        features = None if self._function is None else SAVED_FUNCTION
        return {**super()._saved_options(), "embeddings": None, "features": features}

    def _state(self) -> dict[str, Any]:
        return {
            **super()._state(),
            "lexicon": self._lexicon.state(),
            "tagset": self._network.tagset.state(),
            "splitter": {"hyphens": self._splitter.hyphens, "whole": sorted(self._splitter.whole)},
            "layout": plain(self._layout),
            "has_function": self._function is not None,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        if state["has_function"] != (self.features is not None):
            raise ValueError(f"it was trained {'with' if state['has_function'] else 'without'} a feature function")
        self._function = self.features
        self._lexicon, self._layout = Lexicon.from_state(state["lexicon"]), Layout(*state["layout"])
        self._splitter = Splitter(hyphens=state["splitter"]["hyphens"], whole=frozenset(state["splitter"]["whole"]))
        self._adopt(lambda: TaggerNetwork(self._lexicon, Tagset(**state["tagset"])))
        self._network.load_state_dict(state["network"])
