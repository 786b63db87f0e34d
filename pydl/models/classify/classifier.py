"""`TextClassifier`."""

import os
from collections.abc import Mapping, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any, Self, Unpack

import numpy as np

import pydl
from pydl.metrics.labels import Label, as_labels
from pydl.models.base import plain
from pydl.models.checks import check_choice, check_integer, check_number
from pydl.models.classes import Classes, classifier_tags
from pydl.models.classify import networks
from pydl.models.classify.data import (
    SEPARATORS,
    Examples,
    Layout,
    class_weights,
    find_classes,
    read_examples,
    read_texts,
)
from pydl.models.classify.design import DEFAULT_TOKENIZER, ENCODERS, Design, usual_run, usual_sizes
from pydl.models.classify.lexicon import Lexicon, pretrained
from pydl.models.classify.scoring import Scorer, choose
from pydl.models.classify.tasks import BagTask, Encoded, SequenceTask
from pydl.models.fused import FusedTrainer
from pydl.models.neural import NeuralModel, RunOptions
from pydl.models.pretrained import check_embeddings, load_embeddings
from pydl.models.seeding import hold_out
from pydl.text import Block, Vocabulary, as_tokenizer
from pydl.text.corpus import as_rows, check_rows, is_frame, is_path
from pydl.text.features import BUCKETS, check_ngrams
from pydl.text.tokenizer import SAVED_FUNCTION, saved_tokenizer

_BAG_OPTIONS = ("ngrams", "char_ngrams", "buckets")
_SEQUENCE_OPTIONS = ("hidden", "layers", "batch_size")


class TextClassifier(NeuralModel):
    """Gives each text a label, or several. An option left at None is chosen to suit the encoder and the data.

    encoder: "bag" averages the embeddings of words and n-grams; "lstm", "gru" and "cnn" read the words in order.
    ngrams, char_ngrams, buckets: a bag's features, as in `pydl.text.hash_ngrams`.
    min_count: rarer words are unknown.
    tokenizer: a `pydl.text.Tokenizer` or a function. The default lower-cases and splits off punctuation.
    embeddings: pretrained vectors to start from, as `Embeddings` or a file of them.
    class_weight: "balanced", or a dict from labels to the weights of their losses.
    multilabel: gives each label a probability of its own, in place of one softmax over all.
    hidden, layers: the width and number of the recurrent layers; `hidden` is also the number of filters of each width.
    """

    kind = "TextClassifier"
    _network: networks.Network
    _classes: Classes

    def __init__(
        self,
        encoder: str = "bag",
        *,
        dim: int | None = None,
        ngrams: int | None = None,
        char_ngrams: int | Sequence[int] | None = None,
        buckets: int | None = None,
        min_count: int = 1,
        tokenizer: Any = None,
        embeddings: Any = None,
        class_weight: str | Mapping[Any, float] | None = None,
        multilabel: bool = False,
        hidden: int | None = None,
        layers: int | None = None,
        dropout: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        seed: int | None = 0,
        device: str | pydl.device = "cpu",
    ) -> None:
        self.encoder = encoder
        self.dim = dim
        self.ngrams = ngrams
        self.char_ngrams = char_ngrams
        self.buckets = buckets
        self.min_count = min_count
        self.tokenizer = tokenizer
        self.embeddings = embeddings
        self.class_weight = class_weight
        self.multilabel = multilabel
        self.hidden = hidden
        self.layers = layers
        self.dropout = dropout
        self.epochs = epochs
        self.batch_size = batch_size
        self.lr = lr
        self.seed = seed
        self.device = device
        super().__init__()

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("encoder", self.encoder, ENCODERS)
        check_choice("multilabel", self.multilabel, (False, True))
        for name in ("dim", "ngrams", "buckets", "min_count", "hidden", "layers"):
            check_integer(name, getattr(self, name))
        check_number("dropout", self.dropout, below=1)
        check_ngrams(self.ngrams or 1, self.char_ngrams, self.buckets or BUCKETS)
        as_tokenizer(self.tokenizer)
        unused = _SEQUENCE_OPTIONS if self.encoder == "bag" else _BAG_OPTIONS + ("layers",) * (self.encoder == "cnn")
        for name in unused:
            if getattr(self, name):
                raise ValueError(f"{name} does not apply to encoder={self.encoder!r}")
        if isinstance(self.class_weight, Mapping):
            for label, weight in self.class_weight.items():
                check_number(f"the class_weight of {label!r}", "None" if weight is None else weight)
        elif not isinstance(self.class_weight, str | None) or self.class_weight not in (None, "balanced"):
            raise ValueError(
                f"class_weight must be 'balanced' or a dict of labels and weights, got {self.class_weight!r}"
            )
        check_embeddings(self.embeddings)

    @property
    def classes(self) -> list[Label]:
        """The labels, in the order of the columns of `predict_proba`."""
        return list(self._scorer().classes.labels)

    @property
    def classes_(self) -> np.ndarray:
        """`classes` as scikit-learn expects it."""
        return self._scorer().classes.array

    @property
    def vocabulary(self) -> Vocabulary:
        """The words of the first rows of `network.embedding`. Word 0, the empty string, ends each text."""
        self._check_fitted()
        return self._lexicon.vocabulary

    @property
    def layout(self) -> Layout:
        """The `text` and `label` columns and the `separator` of the training table, which later tables default to."""
        self._check_fitted()
        return self._layout

    def __sklearn_tags__(self) -> Any:
        return classifier_tags()

    def fit(
        self,
        texts: Any,
        labels: Any = None,
        valid: Any = None,
        *,
        text: str | None = None,
        label: str | Sequence[str] | None = None,
        separator: str | None = None,
        encoding: str | None = None,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train from scratch on a file or a data frame, or on texts and their labels.

        texts: a file of `__label__` lines, a CSV or TSV file, a data frame, or a sequence of strings or token lists.
        labels: for each text a label or a list of labels, or an array (texts, classes) of 0 and 1.
        valid: a fraction to hold out, a file, a data frame or `(texts, labels)`. Its best epoch is kept.
        text, label, separator, encoding: as in `pydl.text.read_labelled`.
        callbacks, checkpoint, patience, verbose: as for every ready model.
        """
        return self._fit(texts, labels, valid, Layout(text, label, separator, encoding), run, further=False)

    def partial_fit(
        self,
        texts: Any,
        labels: Any = None,
        valid: Any = None,
        *,
        text: str | None = None,
        label: str | Sequence[str] | None = None,
        separator: str | None = None,
        encoding: str | None = None,
        classes: Any = None,
        epochs: int | None = None,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train further, also on new words. On a new model, `classes` names labels that only later calls bring."""
        check_integer("epochs", epochs)
        layout = Layout(text, label, separator, encoding)
        return self._fit(texts, labels, valid, layout, run, further=self._fitted, classes=classes, epochs=epochs)

    def _fit(
        self,
        texts: Any,
        labels: Any,
        valid: Any,
        layout: Layout,
        run: RunOptions,
        *,
        further: bool,
        classes: Any = None,
        epochs: int | None = None,
    ) -> Self:
        with self._fitting(run, further=further) as seed:
            if not further:
                self._layout = Layout(separator=SEPARATORS if self.multilabel else None)
            layout = layout.completed(texts, self._layout)
            if layout.text is not None:
                self._layout = layout._replace(encoding=None)
            examples = read_examples(texts, labels, layout, self.multilabel)
            promised = [] if classes is None else as_labels(classes)
            if further:
                self._check_unchanged()
                self._classes.encode(promised)
            else:
                self._classes = Classes(promised) if promised else find_classes(examples.labels)
            train, held = self._split(examples, valid, layout, seed)
            rows = (self._grow if further else self._start)(train.texts, seed)
            encoded = Encoded(rows, train.targets(self._classes, strict=True))
            self._run(encoded, held and self._encode(held), epochs, further, seed, run)
        return self

    def _split(self, examples: Examples, valid: Any, layout: Layout, seed: int) -> tuple[Examples, Examples | None]:
        if valid is None:
            return examples, None
        if isinstance(valid, Real):
            # Bad rows are named now, by the numbers that the user knows.
            examples.targets(self._classes, strict=True)
            check_rows(examples.texts)
            held = hold_out(valid, self._classes.find([(*labels, "")[0] for labels in examples.labels]), seed)
            return examples.take(~held), examples.take(held)
        if is_path(valid) or is_frame(valid):
            layout = layout._replace(encoding=layout.encoding if is_path(valid) else None)
            return examples, read_examples(valid, None, layout.completed(valid, self._layout), self.multilabel)
        if not (isinstance(valid, tuple | list) and len(valid) == 2):
            raise TypeError(f"valid must be a fraction, a path or (texts, labels), got {type(valid).__name__}")
        return examples, read_examples(valid[0], valid[1], Layout(separator=layout.separator), self.multilabel)

    def _design(self, pretrained_dim: int | None) -> Design:
        usual = usual_sizes(self.encoder, len(self._classes.labels))
        usual["dim"] = pretrained_dim or usual["dim"]
        sizes = {
            name: value if getattr(self, name) is None else plain(getattr(self, name)) for name, value in usual.items()
        }
        tokenizer = as_tokenizer(self.tokenizer, DEFAULT_TOKENIZER)
        return Design(self.encoder, tokenizer, bool(self.multilabel), pretrained=pretrained_dim is not None, **sizes)

    def _check_unchanged(self) -> None:
        design = self._lexicon.design
        for name, trained in design._asdict().items():
            if (option := getattr(self, name, None)) is None:
                continue
            if ((as_tokenizer(option) if name == "tokenizer" else plain(option)) or None) != (trained or None):
                raise ValueError(f"the model was trained with {name}={trained!r}; changing that takes a new fit")
        if self.embeddings is not None and not design.pretrained:
            raise ValueError("the model was trained without embeddings; adding them takes a new fit")

    def _start(self, texts: list[Any], seed: int) -> Block:
        """Set up an untrained network for the texts, and return their rows."""
        table = load_embeddings(self.embeddings, self.dim)
        design = self._design(None if table is None else table.dim)
        lexicon, vectors = (Lexicon(design), None) if table is None else pretrained(design, table)
        self._lexicon, source, rows = lexicon.grown(texts, self.min_count or 1)

        def build() -> networks.Network:
            network = networks.build(self._lexicon, len(self._classes.labels))
            network.start(None if vectors is None else pydl.from_numpy(vectors), source)
            return network

        self._adopt(build, seed)
        return rows

    def _grow(self, texts: list[Any], seed: int) -> Block:
        """Give the network rows for what is new in the texts, and return their rows."""
        self._lexicon, source, rows = self._lexicon.grown(texts, self.min_count or 1)

        def build() -> networks.Network:
            network = networks.build(self._lexicon, len(self._classes.labels))
            network.inherit(self._network, source)
            return network

        self._adopt(build, seed)
        return rows

    def _encode(self, examples: Examples) -> Encoded:
        return Encoded(self._lexicon.encode(examples.texts), examples.targets(self._classes, strict=False))

    def _run(
        self, train: Encoded, valid: Encoded | None, epochs: int | None, further: bool, seed: int, run: RunOptions
    ) -> None:
        design = self._lexicon.design
        usual = usual_run(design, len(train.texts.offsets) - 1, len(self._classes.labels), further)
        shared: dict[str, Any] = {
            "scorer": Scorer(self._network, self._classes, design.multilabel),
            "train": train,
            "valid": valid,
            "class_weights": class_weights(self.class_weight, self._classes, train.targets),
            "epochs": int(epochs or self.epochs or usual.epochs),
            "lr": usual.lr if self.lr is None else float(self.lr),
        }
        if design.is_bag:
            bags = BagTask(**shared, lexicon=self._lexicon)
            with bags.padded():
                self._train(bags, seed, validated=valid is not None, trainer_type=FusedTrainer, **run)
        else:
            sequences = SequenceTask(**shared, batch_size=int(self.batch_size or usual.batch_size))
            self._train(sequences, seed, validated=valid is not None, **run)

    def _scorer(self) -> Scorer:
        self._check_fitted()
        return Scorer(self._network, self._classes, self._lexicon.design.multilabel)

    def _rows(self, texts: Any, text: str | None, encoding: str | None) -> Block:
        self._check_fitted()
        layout = Layout(text, encoding=encoding)
        if isinstance(texts, os.PathLike):
            return self._lexicon.encode(read_texts(texts, layout, self._layout))
        if encoding is not None or (isinstance(texts, str) and text is not None):
            raise ValueError("text= and encoding= describe a file, which must come as a Path: a string is a text")
        if isinstance(texts, str):
            return self._lexicon.encode([texts])
        return self._lexicon.encode(as_rows(texts, layout.completed(texts, self._layout).text))

    def predict(
        self,
        texts: Any,
        k: int | None = None,
        threshold: float | None = None,
        *,
        text: str | None = None,
        encoding: str | None = None,
    ) -> Any:
        """A list with the likeliest label of each text. A lone string gives just its label, and a Path is a file.

        k, threshold: with either, each text gets a list: up to `k` labels, likeliest first, whose probabilities are at
            least `threshold`.
        """
        lone = texts[0] if type(texts) is list and len(texts) == 1 else texts
        if type(lone) is str and k is threshold is text is encoding is None and self.network.plain_bag():
            network = self._network
            best = self._classes.labels[self._lexicon.likeliest(lone, network.embedding.weight, network.output.weight)]
            return best if lone is texts else [best]
        k = _checked_choice(k, threshold, self.classes_)
        scorer, labels = self._scorer(), self._classes.labels
        chunks = scorer.scores(self._rows(texts, text, encoding))
        if k is None and threshold is None:
            result: list[Any] = [labels[position] for scores in chunks for position in scores.argmax(1).tolist()]
        else:
            chosen = Block.join(choose(scorer.probabilities(scores), k, threshold) for scores in chunks)
            found = [labels[position] for position in chosen.ids.tolist()]
            result = [found[start:end] for start, end in pairwise(chosen.offsets.tolist())]
        return result[0] if isinstance(texts, str) else result

    def predict_proba(self, texts: Any, *, text: str | None = None, encoding: str | None = None) -> np.ndarray:
        """Probabilities (N, classes), or (classes,) for a lone string. Rows sum to 1 unless the model is multilabel."""
        scorer, rows = self._scorer(), self._rows(texts, text, encoding)
        result, done = np.empty((len(rows.offsets) - 1, len(self._classes.labels)), np.float32), 0
        for scores in scorer.scores(rows):
            result[done : done + len(scores)] = scorer.probabilities(scores).numpy(force=True)
            done += len(scores)
        return result[0] if isinstance(texts, str) else result

    def evaluate(
        self,
        texts: Any,
        labels: Any = None,
        *,
        k: int | None = None,
        threshold: float | None = None,
        text: str | None = None,
        label: str | Sequence[str] | None = None,
        separator: str | None = None,
        encoding: str | None = None,
    ) -> dict[str, Any]:
        """`accuracy`, `precision`, `recall`, macro `f1`, `loss`, `f1_by_class` and, with a label a text, `confusion`.

        Accuracy is how often the likeliest label is among the true ones. The others judge `predict(texts, k,
        threshold)`: by default one label, or in a multilabel model those of at least 0.5.
        """
        k = _checked_choice(k, threshold, self.classes_)
        scorer = self._scorer()
        layout = Layout(text, label, separator, encoding).completed(texts, self._layout)
        rows, truth = self._encode(read_examples(texts, labels, layout, scorer.multilabel))
        measures, likeliest = scorer.measure(rows, truth, k, threshold)
        if (np.diff(truth.offsets) == 1).all():
            measures |= self._classes.confusion(truth.ids, likeliest)
        return measures

    def score(self, texts: Any, labels: Any = None) -> float:
        """The accuracy."""
        return self.evaluate(texts, labels)["accuracy"]

    def _saved_options(self) -> dict[str, Any]:
        # The network holds what it took from the pretrained vectors.
        return {**super()._saved_options(), "embeddings": None}

    def _state(self) -> dict[str, Any]:
        design = self._lexicon.design
        return {
            **super()._state(),
            "design": {**design._asdict(), "tokenizer": saved_tokenizer(design.tokenizer)},
            "lexicon": self._lexicon.state(),
            "classes": self._classes.labels,
            "layout": plain(self._layout),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        saved = state["design"]["tokenizer"]
        tokenizer = as_tokenizer((self.tokenizer or saved) if saved == SAVED_FUNCTION else saved)
        self._lexicon = Lexicon.from_state(Design(**{**state["design"], "tokenizer": tokenizer}), state["lexicon"])
        self._classes = Classes(state["classes"], fewest=1)
        self._layout = Layout(*state["layout"])
        self._adopt(lambda: networks.build(self._lexicon, len(self._classes.labels)))
        self._network.load_state_dict(state["network"])


def _checked_choice(k: int | None, threshold: float | None, classes: np.ndarray) -> int | None:
    """`k`, where -1 stands for all classes."""
    k = len(classes) if k == -1 else k
    check_integer("k", k)
    check_number("threshold", threshold)
    if threshold is not None and threshold > 1:
        raise ValueError(f"threshold is a probability, from 0 to 1; got {threshold}")
    return k
