"""Dropout against overfitting.

A large network is trained on few images, of which one in five has a random label. Without dropout it soon learns the
wrong labels by heart, and its test accuracy falls as it does. With dropout no unit can rely on particular others, which
makes single images hard to memorise, so the network keeps more of what they have in common.
"""

import _digits
from _lesson import Lesson, panels

import pydl
from pydl import nn


def main() -> dict[float, dict[str, float]]:
    lesson = Lesson(__doc__, data=_digits.HELP)
    train, test = _digits.load(lesson)
    count, epochs, width = lesson.size((1000, 100, 256), (400, 80, 128))
    train = train.first(count)
    train.labels[::5] = pydl.randint(10, (count // 5,))

    figure, axes = panels(size=(6, 3.8))
    results = {}
    for colour, p in (("C0", 0.0), ("C1", 0.5)):
        network = nn.Sequential(
            nn.Flatten(),
            *(nn.Dropout(p / 2), nn.Linear(train.rows.size(1), width), nn.ReLU()),
            *(nn.Dropout(p), nn.Linear(width, width), nn.ReLU()),
            *(nn.Dropout(p), nn.Linear(width, 10)),
        )
        optimizer = pydl.optim.Adam(network.parameters(), lr=0.003)
        curves: dict[str, list[float]] = {"training": [], "test": []}
        for _ in range(epochs):
            _digits.epoch(network, optimizer, train)
            for curve, data in zip(curves.values(), (train, test), strict=True):
                curve.append(_digits.accuracy(_digits.logits(network, data), data))
        results[p] = {name: curve[-1] for name, curve in curves.items()}
        print(f"dropout {p}: accuracy {results[p]['training']:.1%} in training, {results[p]['test']:.1%} in the test")
        for (name, curve), style in zip(curves.items(), ("--", "-"), strict=True):
            axes.plot(range(1, epochs + 1), curve, colour + style, label=f"{name}, {'with' if p else 'no'} dropout")
    axes.set(xlabel="epoch", ylabel="accuracy", ylim=(0.5, 1.01))
    axes.legend(ncols=2, loc="lower right")
    lesson.save(figure)
    return results


if __name__ == "__main__":
    results = main()
