"""Analogies as arithmetic on word vectors.

"King" differs from "queen" in the same contexts as "man" does from "woman", so their vectors differ by nearly the same
step, and queen is the word nearest to king - man + woman. The picture projects the pairs of each relation onto their
two main directions: look for parallel arrows. The made-up language is built to have them. In real text, words differ
in many more ways, so the arrows agree only roughly and some answers are wrong.
"""

from itertools import permutations

import _sentences
import numpy as np
from _lesson import Lesson, panels
from matplotlib.axes import Axes
from sklearn.decomposition import PCA

RELATIONS = {"male to female": _sentences.PEOPLE, "country to capital": _sentences.PLACES}


def draw(axes: Axes, pairs: list[tuple[str, str]], points: np.ndarray) -> None:
    """An arrow for each pair of `points` (pairs, 2, 2), with the words in columns to the left and the right."""
    points = points * np.sign(np.sum(points[:, 1, 0] - points[:, 0, 0]))  # so that they point to the right
    for start, end in points:
        axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": "tab:blue", "linewidth": 1.5})
    for side, (x, align) in enumerate([(0.2, "right"), (0.8, "left")]):
        for rank, row in enumerate(points[:, side, 1].argsort()):
            place, line = (x, (rank + 0.5) / len(pairs)), {"arrowstyle": "-", "color": "0.8", "relpos": (1 - side, 0.5)}
            axes.annotate(
                pairs[row][side], points[row, side], place, textcoords="axes fraction", ha=align, arrowprops=line
            )
    axes.scatter(points[..., 0], points[..., 1], s=12, color="k")
    axes.margins(0.7, 0.1)


def main() -> dict[str, float]:
    lesson = Lesson(__doc__, data=_sentences.HELP)
    vectors = _sentences.word2vec(lesson).embeddings
    figure, grid = panels(1, len(RELATIONS), size=(4.4, 3.6))
    results = {}
    for (relation, table), axes in zip(RELATIONS.items(), grid, strict=True):
        pairs = [pair for pair in table if all(word in vectors for word in pair)]
        if len(pairs) < 2:
            raise SystemExit(f"the text needs two of these pairs, in lower case and 5 times each: {list(table)}")
        questions = [(*first, *second) for first, second in permutations(pairs, 2)]
        a, b, c, _ = questions[0]
        print(f"{a} is to {b} as {c} is to {vectors.analogy(a, b, c)[0][0]}")
        results[relation] = vectors.evaluate_analogies(questions)["accuracy"]
        print(f"  {results[relation]:.0%} of {len(questions)} such questions are answered rightly")

        points = PCA(2).fit_transform(vectors[[word for pair in pairs for word in pair]])
        draw(axes, pairs, points.reshape(-1, 2, 2))
        axes.set(title=relation, xticks=[], yticks=[])
    lesson.save(figure)
    return results


if __name__ == "__main__":
    results = main()
