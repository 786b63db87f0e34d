"""One pass with dropout off stands for a whole ensemble.

Each dropout mask picks a thinner network. Average their predictions geometrically, and the result approaches that of a
single pass through the full network. With dropout only before the last layer the two are equal, so the gap keeps
falling as 1/sqrt(networks). With dropout deeper down it is an approximation, and the gap levels off at a small value.
"""

import _digits
from _lesson import Lesson, panels

import pydl
from pydl import nn


def main() -> dict[str, list[float]]:
    lesson = Lesson(__doc__, data=_digits.HELP)
    train, test = _digits.load(lesson)
    test = test.first(200)
    samples = lesson.size(10_000, 1000)

    figure, axes = panels(size=(6, 3.8))
    results = {}
    for name, early in (("dropout before the last layer", 0.0), ("dropout after both hidden layers", 0.5)):
        network = nn.Sequential(
            nn.Flatten(),
            *(nn.Linear(train.rows.size(1), 64), nn.ReLU(), nn.Dropout(early)),
            *(nn.Linear(64, 64), nn.ReLU(), nn.Dropout(0.5)),
            nn.Linear(64, 10),
        )
        optimizer = pydl.optim.Adam(network.parameters(), lr=0.005)
        for _ in range(10):
            _digits.epoch(network, optimizer, train)
        one_pass = _digits.logits(network, test).softmax(1)

        network.train()  # so that each call draws new masks
        total, gaps = pydl.zeros_like(one_pass), []
        with pydl.no_grad():
            for count in range(1, samples + 1):
                total += network(test.images).log_softmax(1)
                geometric_mean = (total / count).softmax(1)  # the softmax makes it sum to 1 again
                gaps.append(float((geometric_mean - one_pass).abs().sum(1).mean() / 2))
        results[name] = gaps
        print(
            f"{name}: accuracy {_digits.accuracy(one_pass, test):.1%} in one pass, "
            f"{_digits.accuracy(geometric_mean, test):.1%} from {samples} networks; gap {gaps[-1]:.4f}"
        )
        axes.loglog(range(1, samples + 1), gaps, label=name)
    axes.set(xlabel="sampled networks", ylabel="probability placed differently from one pass")
    axes.legend()
    lesson.save(figure)
    return results


if __name__ == "__main__":
    results = main()
