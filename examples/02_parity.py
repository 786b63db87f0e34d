"""N-bit parity, where local units fail.

Flipping any one bit changes the answer, so a pattern's nearest neighbours all belong to the other class. Radial basis
units on random patterns mislead about those neighbours, often to below chance, until nearly all 2^N patterns have a
unit of their own. Learnt hidden units can count the bits instead, and a few times N of them get every pattern right.
"""

from itertools import product

from _lesson import Lesson, panels

import pydl
from pydl import Tensor, nn
from pydl.nn import functional as F


def share_right(hidden: nn.Module, units: int, x: Tensor, parity: Tensor, steps: int) -> float:
    """Train a linear output on `hidden`, and `hidden` too unless it is frozen."""
    network = nn.Sequential(hidden, nn.Linear(units, 1), nn.Flatten(0))
    optimizer = pydl.optim.Adam(network.parameters(), lr=0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        F.soft_margin_loss(network(x), parity).backward()
        optimizer.step()
    return float((network(x).sign() == parity).float().mean())


def main() -> dict[str, dict[int, float]]:
    lesson = Lesson(__doc__)
    bits, steps = lesson.size((8, 2000), (6, 400))
    x = pydl.tensor(list(product([-1.0, 1.0], repeat=bits)))
    parity = x.prod(1)
    sizes = [2**power for power in range(1, bits + 1)]
    results: dict[str, dict[int, float]] = {}
    for units in sizes:
        hidden_layers = {
            "fixed radial basis units": nn.RBF.from_centers(x[pydl.randperm(len(x))[:units]], width=1),
            "learnt tanh units": nn.Sequential(nn.Linear(bits, units), nn.Tanh()),
        }
        for name, hidden in hidden_layers.items():
            results.setdefault(name, {})[units] = share_right(hidden, units, x, parity, steps)
        print(f"{units:3} units:", ", ".join(f"{name} {scores[units]:6.1%}" for name, scores in results.items()))

    figure, axes = panels(size=(6, 3.8))
    for name, scores in results.items():
        axes.semilogx(sizes, list(scores.values()), "o-", label=name)
    axes.set(title=f"{bits}-bit parity", xlabel="hidden units", ylabel=f"share of the {len(x)} patterns right")
    axes.set(xticks=sizes, xticklabels=sizes)
    axes.minorticks_off()
    axes.legend()
    lesson.save(figure)
    return results


if __name__ == "__main__":
    results = main()
