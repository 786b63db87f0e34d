"""How many labellings can a perceptron learn?

Cover counted them: of the 2^P ways to label P points in general position in D dimensions, a plane through the origin
separates 2 * sum(comb(P - 1, k) for k < D). Here the perceptron rule tries random labellings. It learns all of them up
to P = D, half at P = 2D and almost none beyond 3D, and the fall is steeper in more dimensions.

The dots can lie a little under the curve, because the rule is stopped before it finds the narrowest separations.
"""

from math import comb

from _lesson import Lesson, panels

import pydl


def cover(points: int, dimensions: int) -> float:
    return 2 * sum(comb(points - 1, k) for k in range(dimensions)) / 2**points


def learnt_share(points: int, dimensions: int, labellings: int, steps: int) -> float:
    """Train one perceptron for each random labelling, all at once."""
    x = pydl.nn.init.orthogonal_(pydl.empty(points, dimensions))  # evenly spread points leave wider margins
    x = pydl.nn.functional.normalize(x)
    targets = pydl.randn(labellings, points).sign()
    weights = pydl.zeros(labellings, dimensions)
    for _ in range(steps):
        wrong = targets * (weights @ x.T) <= 0
        weights += (targets * wrong) @ x
    return float((~wrong.any(1)).float().mean())


def main() -> dict[tuple[int, int], float]:
    lesson = Lesson(__doc__)
    labellings, steps = lesson.size((1000, 4000), (400, 1000))
    figure, axes = panels(size=(6, 3.8))
    results = {}
    print("dimensions  points  learnt  Cover")
    for dimensions in lesson.size((4, 16), (4,)):
        counts = range(dimensions // 2, 4 * dimensions + 1, dimensions // 2)
        shares = [learnt_share(count, dimensions, labellings, steps) for count in counts]
        for count, share in zip(counts, shares, strict=True):
            results[dimensions, count] = share
            print(f"{dimensions:10}  {count:6}  {share:6.3f}  {cover(count, dimensions):.3f}")

        every = range(1, 4 * dimensions + 1)
        expected = [cover(count, dimensions) for count in every]
        (line,) = axes.plot([count / dimensions for count in every], expected, label=f"Cover's count, D = {dimensions}")
        ratios = [count / dimensions for count in counts]
        axes.plot(ratios, shares, "o", color=line.get_color(), label=f"perceptron, D = {dimensions}")
    axes.set(xlabel="points per dimension, P / D", ylabel="share of labellings separated")
    axes.legend()
    lesson.save(figure)
    return results


if __name__ == "__main__":
    results = main()
