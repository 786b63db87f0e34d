"""`RecurrentLM`."""

import math
from typing import Any, Self, Unpack

import numpy as np

import pydl
from pydl.models.checks import check_choice, check_integer, check_number
from pydl.models.language.base import END, UNKNOWN
from pydl.models.language.network import CELLS, RecurrentNetwork, sentence_loss, token_losses
from pydl.models.language.recipe import choose_recipe
from pydl.models.language.task import LanguageTask
from pydl.models.language.trained import TrainedLM
from pydl.models.neural import NeuralModel, RunOptions
from pydl.text import Block


class RecurrentLM(TrainedLM, NeuralModel):
    """A recurrent network that predicts the next word or character. An option left at None is chosen to suit the text.

    cell: "lstm", "gru" or "rnn".
    unit: "word" or "char".
    hidden, layers: the width of the embedding and of each recurrent layer, and their number.
    tied: whether the output layer shares the embedding's weights.
    bptt: how many tokens a gradient flows back through.
    clip: the largest norm of a step's gradient, or None.
    min_count, max_vocab: rarer words, and those beyond that many, count as `<unk>`.
    tokenizer: a `pydl.text.Tokenizer` or a function; by default strings are split at white space.
    lr: the peak of the learning rate, which rises and then falls to zero.
    """

    kind = "RecurrentLM"
    _fixed = ("unit", "cell", "hidden", "layers", "tied")
    _network: RecurrentNetwork

    def __init__(
        self,
        cell: str = "lstm",
        *,
        unit: str = "word",
        hidden: int = 256,
        layers: int = 1,
        tied: bool = True,
        dropout: float | None = None,
        bptt: int = 35,
        clip: float | None = 0.25,
        min_count: int = 1,
        max_vocab: int | None = None,
        tokenizer: Any = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        seed: int | None = 0,
        device: str | pydl.device = "cpu",
    ) -> None:
        self.cell = cell
        self.unit = unit
        self.hidden = hidden
        self.layers = layers
        self.tied = tied
        self.dropout = dropout
        self.bptt = bptt
        self.clip = clip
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
        self._check_text_options()
        check_choice("cell", self.cell, CELLS)
        check_choice("tied", self.tied, (True, False))
        for name in ("hidden", "layers", "bptt"):
            check_integer(name, getattr(self, name), optional=False)
        check_number("dropout", self.dropout, below=1)
        check_number("weight_decay", self.weight_decay)
        check_number("clip", self.clip)
        if self.clip == 0:
            raise ValueError("clip=0 would stop all learning; pass None for no clipping")

    def fit(
        self,
        corpus: Any,
        valid: Any = None,
        *,
        column: str | None = None,
        encoding: str | None = None,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train from scratch on a file with a sentence on each line, or on a sequence of sentences.

        valid: another corpus, or a fraction of the sentences to hold out. The epoch that does best on it is kept.
        column, encoding: the column of a CSV file that holds the text, and the files' encoding if not UTF-8.
        callbacks, checkpoint, patience, verbose: as for every model.
        """
        return self._fit(corpus, valid, column, encoding, None, run, further=False)

    def partial_fit(
        self,
        corpus: Any,
        valid: Any = None,
        *,
        epochs: int | None = None,
        column: str | None = None,
        encoding: str | None = None,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train further, for `epochs` if given. New words join the vocabulary, within `min_count` and `max_vocab`."""
        check_integer("epochs", epochs)
        return self._fit(corpus, valid, column, encoding, epochs, run, further=self._fitted)

    def _fit(
        self,
        data: Any,
        valid: Any,
        column: str | None,
        encoding: str | None,
        epochs: int | None,
        run: RunOptions,
        *,
        further: bool,
    ) -> Self:
        with self._fitting(run, further=further) as seed:
            known, earlier = (len(self._vocabulary), int(self._vocabulary.counts.sum())) if further else (0, 0)
            train, held = self._learn_words(data, valid, column, encoding, seed, further)
            if len(self._vocabulary) > known:
                self._grow(known, train.ids, seed)
            self._train(self._task(train.ids, held, epochs, earlier), seed, validated=held is not None, **run)
        return self

    def _build(self) -> RecurrentNetwork:
        return RecurrentNetwork(len(self._vocabulary), **{k: v for k, v in self._design.items() if k != "unit"})

    def _grow(self, known: int, ids: np.ndarray, seed: int) -> None:
        """Take on a network for the whole vocabulary, with what has been learnt about its first `known` words."""
        learnt = self._network.state_dict() if known else {}
        self._adopt(self._build, seed)
        weights = self._network.state_dict()
        # Adam would spend thousands of steps on learning how common each word is.
        counts = np.bincount(ids, minlength=len(self._vocabulary)) + 1
        total = max(counts.sum(), self._vocabulary.counts.sum())
        weights["output.bias"].copy_(pydl.from_numpy(np.log(counts / total).astype(np.float32)))
        for name, tensor in learnt.items():
            weights[name][: len(tensor)].copy_(tensor)

    def _task(self, train: np.ndarray, valid: Block | None, epochs: int | None, earlier: int) -> LanguageTask:
        bptt = int(min(self.bptt, len(train)))
        usual = choose_recipe(self._network, len(train), earlier, bptt, self.batch_size)
        self._network.set_dropout(usual.dropout if self.dropout is None else float(self.dropout))
        return LanguageTask(
            network=self._network,
            train=train,
            valid=valid,
            words=self._vocabulary.words,
            epochs=int(epochs or self.epochs or usual.epochs),
            batch_size=usual.batch_size,
            bptt=bptt,
            lr=usual.lr if self.lr is None else float(self.lr),
            weight_decay=usual.weight_decay if self.weight_decay is None else float(self.weight_decay),
            clip=None if self.clip is None else float(self.clip),
        )

    def _score_one(self, sentence: str) -> float:
        ids = self.vocabulary.ids([*self._tokens(sentence), "</s>"], unknown=UNKNOWN)
        return sentence_loss(self._network, ids) / -math.log(10)

    def _log10(self, text: Block, running: bool) -> np.ndarray:
        return token_losses(self._network, text, running) / -math.log(10)

    def _advance(self, state: Any, ids: np.ndarray) -> tuple[Any, np.ndarray]:
        network = self._network.eval()
        inputs = pydl.from_numpy(np.append(END, ids) if state is None else ids).to(network.device)
        with pydl.no_grad():
            features, state = network.features(inputs.unsqueeze(1), state)
            scores = network.output(features[-1]).log_softmax(1)
        return state, np.exp(scores.numpy(force=True)[0], dtype=np.float64)

    def _state(self) -> dict[str, Any]:
        return {**super()._state(), **self._text_state()}

    def _restore(self, state: dict[str, Any]) -> None:
        self._restore_text(state)
        self._adopt(self._build)
        self._network.load_state_dict(state["network"])
