"""Word vectors by skip-gram and CBOW."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from numbers import Real
from typing import Any, Self, Unpack

import numpy as np

import pydl
from pydl import Tensor
from pydl.models.checks import check_choice, check_integer, check_number
from pydl.models.embeddings.table import Embeddings
from pydl.models.embeddings.word2vec_tasks import SamplingTask, SoftmaxTask, WordNetwork, noise_chances
from pydl.models.embeddings.word2vec_text import Spool, Text, hold_out, spool_corpus
from pydl.models.fused import FusedTrainer
from pydl.models.neural import NeuralModel, RunOptions
from pydl.models.seeding import Stream, seeded
from pydl.text import Vocabulary, as_tokenizer
from pydl.text.corpus import corpus_for_model, is_frame, is_path

_LIMITS = {"dim": 100_000, "window": 10_000, "negative": 10_000}


class Word2Vec(NeuralModel):
    """Word vectors that are trained to predict which words are near each other.

    dim: the values in a vector.
    window: the farthest neighbour. Each position draws its own reach, from 1 to this.
    min_count, max_vocab: rarer words are dropped before anything else.
    mode: "skipgram" pairs a word with each neighbour, "cbow" with their mean.
    loss: "negative" tells the word from `negative` drawn ones; "softmax" scores the whole vocabulary.
    sample: words that make up more than about this share of the text are thinned out; 0 keeps all.
    lr: the first learning rate, which falls linearly to zero. By default it follows from `mode`, `loss` and `window`.
    tokenizer: a `pydl.text.Tokenizer` or a function; by default strings are split at white space.
    """

    kind = "Word2Vec"
    batch_size = None
    epochs: int
    _network: WordNetwork
    _vocabulary: Vocabulary
    _negatives: int  # of the last training; 0 for the softmax

    def __init__(
        self,
        dim: int = 100,
        window: int = 5,
        *,
        min_count: int = 5,
        max_vocab: int | None = None,
        mode: str = "skipgram",
        loss: str = "negative",
        negative: int = 5,
        sample: float = 1e-3,
        epochs: int = 5,
        lr: float | None = None,
        tokenizer: Any = None,
        seed: int | None = 0,
        device: str | pydl.device = "cpu",
    ) -> None:
        self.dim = dim
        self.window = window
        self.min_count = min_count
        self.max_vocab = max_vocab
        self.mode = mode
        self.loss = loss
        self.negative = negative
        self.sample = sample
        self.epochs = epochs
        self.lr = lr
        self.tokenizer = tokenizer
        self.seed = seed
        self.device = device
        self._table: tuple[Tensor, int, Embeddings] | None = None
        super().__init__()

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("mode", self.mode, ("skipgram", "cbow"))
        check_choice("loss", self.loss, ("negative", "softmax"))
        for name in ("dim", "window", "min_count", "epochs"):
            check_integer(name, getattr(self, name), optional=False)
        check_integer("max_vocab", self.max_vocab, least=2)
        check_integer("negative", self.negative, least=1 if self.loss == "negative" else 0, optional=False)
        if self.loss == "softmax" and self.negative not in (0, self._defaults()["negative"]):
            raise ValueError(f'negative={self.negative} does not apply to loss="softmax", which draws no negatives')
        for name, limit in _LIMITS.items():
            if getattr(self, name) > limit:
                raise ValueError(f"{name} must be at most {limit}, got {getattr(self, name)}")
        check_number("sample", self.sample, below=1)
        as_tokenizer(self.tokenizer)

    @property
    def vocabulary(self) -> Vocabulary:
        """The words, in the order of the vectors, with their counts in all the text trained on."""
        self._check_fitted()
        return self._vocabulary

    @property
    def embeddings(self) -> Embeddings:
        """The words and their vectors (N, dim), as they are now: further training leaves this table alone."""
        weight = self.network.input.weight
        if self._table is None or self._table[0] is not weight or self._table[1] != weight._version:
            self._table = weight, weight._version, Embeddings(self._vocabulary.words, weight)
        return self._table[2]

    @property
    def network(self) -> WordNetwork:
        """An `nn.Embedding` at `.input`, and at `.output` an `nn.Linear` without a bias."""
        self._check_fitted()
        return self._network

    @property
    def output_vectors(self) -> np.ndarray:
        """A copy of the vectors (N, dim) that words have as the predicted ones, in the order of `embeddings.words`."""
        return np.array(self.network.output.weight.numpy(force=True))

    def fit(
        self,
        corpus: Any,
        valid: Any = None,
        *,
        column: str | None = None,
        encoding: str | None = None,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train from scratch on a file with a sentence a line, a `column` of a table, or any iterable of sentences.

        valid: another corpus, or a share of this one to hold out. The epoch with the lowest loss on it is kept.
        """
        return self._fit(corpus, valid, column, encoding, self.epochs, run, further=False)

    def partial_fit(
        self,
        corpus: Any,
        valid: Any = None,
        *,
        column: str | None = None,
        encoding: str | None = None,
        epochs: int | None = None,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train further, for `epochs` if given. New words that reach `min_count` in this text are added."""
        check_integer("epochs", epochs)
        return self._fit(corpus, valid, column, encoding, epochs or self.epochs, run, further=self._fitted)

    def _fit(
        self,
        corpus: Any,
        valid: Any,
        column: str | None,
        encoding: str | None,
        epochs: int,
        run: RunOptions,
        *,
        further: bool,
    ) -> Self:
        if further and self.dim != (trained := self._network.input.embedding_dim):
            raise ValueError(f"the model has vectors of {trained} values, so it cannot go on with dim={self.dim}")
        with self._fitting(run, further=further) as seed, ExitStack() as files:

            def new_spool() -> Spool:
                return files.enter_context(closing(Spool()))

            def read(data: Any) -> tuple[Spool, Vocabulary]:
                # Beside a table, the validation data may be a list.
                listed, spool = data is not corpus and not is_path(data), new_spool()
                layout = {
                    "column": None if listed and not is_frame(data) else column,
                    "encoding": None if listed else encoding,
                }
                return spool, spool_corpus(corpus_for_model(data, self.tokenizer, **layout), spool)

            (train, seen), held = self._parts(corpus, valid, seed, read, new_spool)
            fresh = self._learn_words(seen, further)
            rows = self._vocabulary.ids
            self._grow_network(seed, further)
            self._negatives = 0 if self.loss == "softmax" else int(self.negative)
            task = (SamplingTask if self._negatives else SoftmaxTask)(
                network=self._network,
                train=Text(train, rows(seen)),
                valid=held and Text(held[0], rows(held[1])),
                counts=self._vocabulary.counts,
                fresh=fresh,
                cbow=self.mode == "cbow",
                window=int(self.window),
                negative=self._negatives,
                sample=float(self.sample or 0),
                epochs=int(epochs),
                lr=self._usual_lr() if self.lr is None else float(self.lr),
            )
            with task.padded():
                self._train(task, seed, validated=valid is not None, trainer_type=FusedTrainer, **run)
        return self

    def _usual_lr(self) -> float:
        if self.loss == "softmax":
            return 0.25
        # In skip-gram a word takes a step for each of its neighbours.
        return 0.075 if self.mode == "cbow" else 0.045 * min(1, (5 / self.window) ** 0.75)

    @staticmethod
    def _parts(
        corpus: Any,
        valid: Any,
        seed: int,
        read: Callable[[Any], tuple[Spool, Vocabulary]],
        new_spool: Callable[[], Spool],
    ) -> tuple[tuple[Spool, Vocabulary], tuple[Spool, Vocabulary] | None]:
        """The ids and the words of the training text, and those of the validation text if there is any."""
        if not isinstance(valid, Real):
            return read(corpus), None if valid is None else read(valid)
        if isinstance(valid, bool) or not 0 < float(valid) < 1:
            raise ValueError(f"valid must be data or a fraction between 0 and 1, got {valid!r}")
        (whole, seen), train, held = read(corpus), new_spool(), new_spool()
        with seeded(seed, Stream.SPLIT) as rng, closing(whole):
            seen = Vocabulary(seen.words, hold_out(whole, float(valid), rng, train, held, len(seen)))
        return (train, seen), (held, seen)

    def _learn_words(self, seen: Vocabulary, further: bool) -> np.ndarray:
        """Add the words and counts of a text to the vocabulary. Gives each word's count in that text alone."""
        if not len(seen):
            raise ValueError("the corpus has no words")
        known = self._vocabulary if further else Vocabulary()
        old = known.ids(seen) >= 0
        room = None if self.max_vocab is None else max(0, self.max_vocab - len(known))
        new = seen.take(np.flatnonzero(~old & (seen.counts >= self.min_count))).prune(max_size=room)
        self._vocabulary = known.merged(seen.take(np.flatnonzero(old))).merged(new)
        if len(self._vocabulary) < 2:
            raise ValueError(
                f"training needs two different words, but min_count={self.min_count} leaves {len(self._vocabulary)} "
                f"of the corpus's {len(seen)}; the highest count is {seen.counts.max()}"
            )
        return self._vocabulary.counts - np.pad(known.counts, (0, len(self._vocabulary) - len(known)))

    def _grow_network(self, seed: int, further: bool) -> None:
        """A new network, so that a failed run leaves the old one whole."""
        old = self._network if further else None
        added = len(self._vocabulary) - (old.input.num_embeddings if old else 0)
        with seeded(seed, Stream.WEIGHTS, len(self.history), self.device):
            # Outputs that start at zero, as is usual, give clearly worse analogies.
            inputs, outputs = (
                pydl.empty(added, self.dim, dtype=pydl.float32, device=self.device).uniform_(-bound, bound)
                for bound in (1 / self.dim, 2 / self.dim**0.5)
            )
            if old:
                inputs = pydl.cat([old.input.weight.detach(), inputs])
                outputs = pydl.cat([old.output.weight.detach(), outputs])
            self._network = WordNetwork(inputs, outputs).eval()

    def predict_context(self, words: str | Iterable[str], topn: int = 10) -> list[tuple[str, float]]:
        """The likeliest neighbours of a word, with their probabilities, which sum to 1 over the vocabulary.

        Of several words it takes the mean vector, which is how CBOW finds the word between them.
        """
        check_integer("topn", topn)
        rows = [self.embeddings.index(word) for word in ([words] if isinstance(words, str) else words)]
        if not rows:
            raise ValueError("predict_context needs at least one word")
        with pydl.no_grad():
            ids = pydl.tensor(rows, device=self._network.input.weight.device)
            scores = self._network(ids).numpy(force=True).astype(np.float64)
        if self._negatives:
            # The best score is log(p / ((1 - p) * noise)), since a word is never noise for itself. This gives log(p).
            scores = -np.logaddexp(0, -scores - np.log(self._negatives * noise_chances(self._vocabulary.counts)))
        chances = np.exp(scores - scores.max())
        chances /= chances.sum()
        return [
            (self._vocabulary.words[row], float(chances[row])) for row in np.argsort(-chances, kind="stable")[:topn]
        ]

    def evaluate(self, analogies: Any = None, similarity: Any = None, **options: Any) -> dict[str, Any]:
        """The scores of `Embeddings.evaluate`."""
        return self.embeddings.evaluate(analogies, similarity, **options)

    def _state(self) -> dict[str, Any]:
        return {**super()._state(), "vocabulary": self._vocabulary.state(), "negatives": self._negatives}

    def _restore(self, state: dict[str, Any]) -> None:
        self._vocabulary, self._negatives = Vocabulary.from_state(state["vocabulary"]), int(state["negatives"])
        inputs, outputs = state["network"]["input.weight"], state["network"]["output.weight"]
        shape = (len(self._vocabulary), self.dim)
        for table in (inputs, outputs):
            if tuple(table.shape) != shape:
                raise ValueError(f"it has vectors of shape {tuple(table.shape)}, but its words and dim need {shape}")
        self._adopt(lambda: WordNetwork(inputs.float(), outputs.float()))
