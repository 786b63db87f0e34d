"""Batch, stochastic and mini-batch descent, and how fast each converges.

All fit one least-squares problem, and are charged for the examples that they read. Stochastic descent is far ahead
after one pass, but at a constant rate its noise never lets it settle. Batches of 32 lower that floor, and a rate that
falls as 1/t removes it, for an error that falls as 1/t too. Batch descent starts last, but shrinks its error by a
constant factor with every step, and overtakes them all in the end.
"""

from collections.abc import Callable

import numpy as np
from _lesson import Lesson, panels

import pydl
from pydl import Tensor


def descend(x: Tensor, y: Tensor, batch_size: int, rate: Callable[[int], float], passes: int) -> Tensor:
    """The weights after each step."""
    weights = [pydl.zeros_like(x[0])]
    for step in range(passes * len(x) // batch_size):
        batch = pydl.randint(len(x), (batch_size,)) if batch_size < len(x) else slice(None)
        inputs = x[batch]
        gradient = (inputs @ weights[-1] - y[batch]) @ inputs / batch_size
        weights.append(weights[-1] - rate(step) * gradient)
    return pydl.stack(weights[1:])


def main() -> dict[str, dict[str, float]]:
    lesson = Lesson(__doc__)
    count, passes = lesson.size((2048, 40), (512, 30))
    x = pydl.randn(count, 10).double() * pydl.linspace(0.5, 1, 10)
    y = x.sum(1) + 0.5 * pydl.randn(count)
    best = pydl.tensor(np.linalg.lstsq(x.numpy(), y.numpy())[0])
    methods: dict[str, tuple[int, Callable[[int], float]]] = {
        "batch": (count, lambda _: 0.7),
        "stochastic, constant rate": (1, lambda _: 0.05),
        "batches of 32, the same rate": (32, lambda _: 0.05),
        "stochastic, rate falling as 1/t": (1, lambda step: 5 / (100 + step)),
    }

    figure, axes = panels(size=(6.4, 4.2))
    results = {}
    print(f"{'loss above the minimum':32}{'pass 1':>10}{f'pass {passes}':>10}")
    for name, (batch_size, rate) in methods.items():
        offsets = descend(x, y, batch_size, rate, passes) - best
        excess = (offsets @ (x.T @ x / count) * offsets).sum(1).numpy() / 2
        steps = count // batch_size
        results[name] = {"first": float(excess[steps - 1]), "last": float(excess[-steps:].mean())}
        print(f"{name:32}{results[name]['first']:10.1e}{results[name]['last']:10.1e}")
        shown = np.unique(np.geomspace(1, len(excess), 300).round().astype(int))
        axes.loglog(shown / steps, excess[shown - 1], label=name, linewidth=1.2)
    axes.set(xlabel="passes through the data", ylabel="loss above the minimum", ylim=(1e-7, 10))
    axes.legend()
    lesson.save(figure)
    return results


if __name__ == "__main__":
    results = main()
