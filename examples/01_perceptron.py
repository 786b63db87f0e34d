"""The perceptron rule learns AND and OR, and fails on XOR.

After each mistake the rule adds the input to the weights, or subtracts it. If a line separates the classes, the
mistakes end. No line separates XOR's, so its weights go round in circles and every pass has mistakes.
"""

from _lesson import Lesson, panels

import pydl
from pydl import Tensor

# The third input is always 1, so its weight is the bias.
INPUTS = pydl.tensor([[0.0, 0, 1], [0, 1, 1], [1, 0, 1], [1, 1, 1]])
TARGETS = {"AND": [-1, -1, -1, 1], "OR": [-1, 1, 1, 1], "XOR": [-1, 1, 1, -1]}


def perceptron(targets: list[int], passes: int = 25) -> tuple[Tensor, list[int]]:
    """The final weights, and the number of mistakes in each pass."""
    weights, mistakes = pydl.randn(3), [0] * passes
    for number in range(passes):
        for x, target in zip(INPUTS, targets, strict=True):
            if target * (weights @ x) <= 0:
                weights += target * x
                mistakes[number] += 1
    return weights, mistakes


def main() -> dict[str, list[int]]:
    lesson = Lesson(__doc__)
    figure, axes = panels(2, 3, size=(2.8, 2.5), sharey="row")
    grid = pydl.linspace(-0.5, 1.5, 20)
    results = {}
    for (name, targets), plane, curve in zip(TARGETS.items(), *axes, strict=True):
        weights, results[name] = perceptron(targets)
        print(f"{name:>3}: {sum(results[name])} mistakes in all, {results[name][-1]} in the last pass")

        sums = weights[0] * grid + weights[1] * grid[:, None] + weights[2]
        plane.contourf(grid, grid, sums, levels=[-100, 0, 100], colors=["tab:blue", "tab:orange"], alpha=0.2)
        plane.scatter(*INPUTS.T[:2], s=90, c=["tab:orange" if target > 0 else "tab:blue" for target in targets])
        plane.set(title=name, xticks=[0, 1], yticks=[0, 1], xlabel="a", ylabel="b")
        curve.bar(range(1, len(results[name]) + 1), results[name], color="gray")
        curve.set(xlabel="pass", ylabel="mistakes", yticks=range(5))
    figure.suptitle("Dots: the targets, orange for true. Background: the perceptron's answer")
    lesson.save(figure)
    return results


if __name__ == "__main__":
    results = main()
