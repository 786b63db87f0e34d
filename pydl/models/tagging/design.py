"""What a tagger is made of, and the defaults of its options."""

from typing import Any, NamedTuple

ENCODERS = ("features", "window", "lstm")
LOSSES = ("sentence", "word", "hinge")
# The options that apply to each encoder, and their defaults.
USUAL_SIZES: dict[str, dict[str, Any]] = {
    "features": {"dropout": 0.2, "window": 5},
    "window": {"dropout": 0.3, "window": 5, "dim": 50, "hidden": 200, "layers": 1},
    "lstm": {"dropout": 0.4, "dim": 48, "hidden": 96, "layers": 1},
}
_FEWEST_STEPS = 300
_MOST_EPOCHS = 100
# A trained network would forget what it knows under the full rate, and needs less time.
_FURTHER_DIVISOR = 4


class Design(NamedTuple):
    """The options that shape the network, with their defaults filled in. Those that do not apply are 0."""

    encoder: str
    loss: str
    dropout: float
    window: int = 0
    dim: int = 0
    hidden: int = 0
    layers: int = 0


class Run(NamedTuple):
    epochs: int
    lr: float
    batch_size: int


_USUAL_RUNS = {"features": Run(6, 0.3, 64), "window": Run(10, 5e-3, 64), "lstm": Run(10, 1.2e-2, 64)}


def usual_run(design: Design, sentences: int, further: bool) -> Run:
    """The defaults of a run. A small set gets smaller batches and more epochs, and so enough steps."""
    epochs, lr, batch_size = _USUAL_RUNS[design.encoder]
    batch_size = min(max(sentences // 100, 8), batch_size)
    epochs = min(max(epochs, _FEWEST_STEPS // -(-sentences // batch_size)), _MOST_EPOCHS)
    return (
        Run(-(-epochs // _FURTHER_DIVISOR), lr / _FURTHER_DIVISOR, batch_size)
        if further
        else Run(epochs, lr, batch_size)
    )
