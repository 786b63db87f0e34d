"""What a text classifier is made of, and the defaults of its options."""

import math
from typing import Any, NamedTuple

from pydl.text import Tokenizer
from pydl.text.features import BUCKETS

ENCODERS = ("bag", "lstm", "gru", "cnn")
DEFAULT_TOKENIZER = Tokenizer(lowercase=True, punctuation="split", split_ideographs=True)
# A trained network would forget what it knows under the full rate, and needs less time.
_FURTHER_DIVISOR = 4


class Design(NamedTuple):
    """The options that shape the network, with their defaults filled in. Those that do not apply are None."""

    encoder: str
    tokenizer: Tokenizer
    multilabel: bool
    dim: int
    dropout: float
    pretrained: bool
    ngrams: int | None = None
    char_ngrams: int | list[int] | None = None
    buckets: int | None = None
    hidden: int | None = None
    layers: int | None = None

    @property
    def is_bag(self) -> bool:
        return self.encoder == "bag"


def usual_sizes(encoder: str, classes: int) -> dict[str, Any]:
    """The defaults of those options of `Design` that apply to an encoder."""
    if encoder != "bag":
        return {"dim": 128, "dropout": 0.4, "hidden": 100, "layers": None if encoder == "cnn" else 1}
    # A linear model has no use for many more values than classes.
    dim = 16 if classes <= 8 else 48 if classes <= 64 else 100
    return {"dim": dim, "dropout": 0.0, "ngrams": 2, "char_ngrams": None, "buckets": BUCKETS}


class Run(NamedTuple):
    epochs: int
    lr: float
    batch_size: int


def usual_run(design: Design, texts: int, classes: int, further: bool) -> Run:
    """The defaults of a run. A small set gets more epochs, and so enough steps."""
    if design.is_bag:
        run = Run(min(max(round(120_000 / texts), 5), 25) + min(2000 // texts, 200), (2 + math.log2(classes)) / 8, 1)
    else:
        run = Run(min(max(round(50_000 / texts), 3), 6) + min(3000 // texts, 60), 5e-3, 64 if texts >= 2048 else 32)
    return Run(-(-run.epochs // _FURTHER_DIVISOR), run.lr / _FURTHER_DIVISOR, run.batch_size) if further else run
