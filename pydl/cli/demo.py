"""`pydl demo`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

import pydl
from pydl._files import check_writable
from pydl.cli import options

_SHOWN = 40


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The picture to write.")] = Path("demo.png"),
    epochs: options.Epochs = 10,
    device: options.Device = "cpu",
) -> None:
    """Train a small CNN on scikit-learn's digits, print its accuracy and draw its predictions."""
    if not (find_spec("sklearn") and find_spec("matplotlib")):
        raise RuntimeError("the demo needs the analysis extra; install it with: pip install scikit-learn matplotlib")
    check_writable(output)
    from sklearn.datasets import load_digits

    from pydl import metrics, plot

    digits = load_digits()
    held = np.arange(len(digits.target)) % 5 == 0
    model = pydl.models.ImageClassifier(epochs=epochs, device=device)
    model.fit(digits.images[~held], digits.target[~held], verbose=True)
    images, truth = digits.images[held], digits.target[held]
    predicted = model.predict(images)
    result = f"accuracy {metrics.accuracy(truth, predicted):.4f} on {len(truth)} held-out digits"
    print(result)

    shown = np.argsort(predicted == truth, kind="stable")[:_SHOWN]
    title = f"Predictions, any mistakes first: {result}"
    plot.predictions(images[shown], predicted[shown], truth[shown], path=output, title=title)
    print(f"saved {output}")
