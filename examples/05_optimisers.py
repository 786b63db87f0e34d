"""Eight optimisers in one curved valley.

The walls are steep and the floor is nearly flat, so a rate that is safe across the valley crawls along it. Momentum
gathers speed along the floor, and Nesterov's form of it swings less. Adagrad, AdaDelta, RMSProp and Adam scale each
coordinate by the size of its past gradients. Newton's method measures the curvature, and needs only a few steps.

The rates were chosen to suit this surface. The counts show each method's character, and are no general ranking.
"""

from collections.abc import Callable
from functools import partial

from _lesson import Lesson, panels

import pydl
from pydl import Tensor, optim

START, MINIMUM, MOST_STEPS = [-1.2, 0.2], [1.0, 1.0], 3000
OPTIMISERS: dict[str, Callable[[list[Tensor]], optim.Optimizer]] = {
    "gradient descent": partial(optim.SGD, lr=0.01),
    "momentum": partial(optim.SGD, lr=0.005, momentum=0.9),
    "Nesterov": partial(optim.SGD, lr=0.005, momentum=0.9, nesterov=True),
    "Adagrad": partial(optim.Adagrad, lr=0.8),
    "AdaDelta": optim.Adadelta,
    "RMSProp": partial(optim.RMSprop, lr=0.02),
    "Adam": partial(optim.Adam, lr=0.3),
    "Newton": optim.Newton,
}


def valley(x: Tensor, y: Tensor) -> Tensor:
    """Rosenbrock's function, with gentler walls."""
    return (1 - x) ** 2 + 10 * (y - x**2) ** 2


def walk(make_optimiser: Callable[[list[Tensor]], optim.Optimizer]) -> Tensor:
    """The points (steps + 1, 2) on the way to within 0.05 of the minimum."""
    point = pydl.tensor(START, requires_grad=True)
    optimizer = make_optimiser([point])

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = valley(*point)
        loss.backward()
        return loss

    path = [point.detach().clone()]
    while len(path) <= MOST_STEPS and (path[-1] - pydl.tensor(MINIMUM)).norm() > 0.05:
        optimizer.step(closure)
        path.append(point.detach().clone())
    return pydl.stack(path)


def main() -> dict[str, int]:
    lesson = Lesson(__doc__)
    figure, grid = panels(2, 4, size=(2.3, 2.3), sharex=True, sharey=True)
    x, y = pydl.meshgrid(pydl.linspace(-1.5, 1.5, 100), pydl.linspace(-0.6, 1.5, 100), indexing="xy")
    results = {}
    for (name, make_optimiser), axes in zip(OPTIMISERS.items(), grid.flat, strict=True):
        path = walk(make_optimiser)
        results[name] = len(path) - 1
        print(f"{name:16} {results[name]:5} steps")
        axes.contour(x, y, valley(x, y), levels=[0.3, 1.5, 5, 15], colors="0.8", linewidths=0.8)
        axes.plot(*path.T, ".-", markersize=3, linewidth=0.8)
        axes.plot(*START, "ko", *MINIMUM, "r*")
        axes.set_title(f"{name}: {results[name]} steps", fontsize=10)
    figure.suptitle("From the dot to within 0.05 of the minimum at the star")
    lesson.save(figure)
    return results


if __name__ == "__main__":
    results = main()
