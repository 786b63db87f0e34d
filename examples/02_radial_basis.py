"""Fixed radial basis functions against learnt hidden units.

A radial basis unit responds to inputs near its centre. The centres are chosen without the labels, as random samples or
as the means of clusters, and only the linear layer on top is trained. Clusters usually cover the data better than
samples do. Given enough units either works, but hidden units that are trained for the task get there with far fewer.
"""

import _digits
from _lesson import Lesson, panels
from sklearn.cluster import KMeans

import pydl
from pydl import nn


def main() -> dict[str, list[float]]:
    lesson = Lesson(__doc__, data=_digits.HELP)
    train, test = _digits.load(lesson)
    train = train.first(5000)
    sizes = lesson.size([5, 10, 20, 40, 80], [5, 20])
    results: dict[str, list[float]] = {}
    for units in sizes:
        samples = train.rows[pydl.randperm(len(train.rows))[:units]]
        means = KMeans(units, random_state=lesson.seed).fit(train.rows.numpy()).cluster_centers_
        hidden_layers = {
            "centres on samples": nn.RBF.from_centers(samples),
            "centres from k-means": nn.RBF.from_centers(means),
            "learnt tanh units": nn.Sequential(nn.Linear(train.rows.size(1), units), nn.Tanh()),
        }
        for name, hidden in hidden_layers.items():
            # Fixed units respond much alike, so the layer above them needs large weights, and a high rate to get them.
            output = nn.Linear(units, 10)
            network = nn.Sequential(nn.Flatten(), hidden, output)
            optimizer = pydl.optim.Adam(network.parameters(), lr=0.3 if isinstance(hidden, nn.RBF) else 0.01)
            epochs = lesson.size(60, 20)
            schedule = pydl.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
            for _ in range(epochs):
                _digits.epoch(network, optimizer, train)
                schedule.step()
            results.setdefault(name, []).append(_digits.accuracy(_digits.logits(network, test), test))
        print(f"{units:3} units:", ", ".join(f"{name} {scores[-1]:.1%}" for name, scores in results.items()))

    figure, axes = panels(size=(6, 3.8))
    for name, scores in results.items():
        axes.semilogx(sizes, scores, "o-", label=name)
    axes.set(xlabel="hidden units", ylabel="test accuracy", xticks=sizes, xticklabels=sizes)
    axes.minorticks_off()
    axes.legend()
    lesson.save(figure)
    return results


if __name__ == "__main__":
    results = main()
