"""Many to one: the sentiment of a review.

In these made-up reviews "not" turns an adjective round, and what follows "but" decides. So the same words can make a
good review or a bad one, and a bag of words can only guess. An LSTM reads them in order and gets nearly all right.

On a few thousand real reviews, single words tell most of the story, and the bag is hard to beat.
"""

import random
from typing import Any

from _lesson import Lesson

from pydl.models import TextClassifier
from pydl.text import read_labelled

SUBJECTS = ["the plot", "the acting", "the music", "the ending", "the script", "the camera work"]
ADJECTIVES = {True: ["good", "moving", "clever", "fresh", "superb"], False: ["bad", "dull", "silly", "stale", "awful"]}


def review(rng: random.Random) -> tuple[str, str]:
    liked, clauses = rng.random() < 0.5, []
    for subject, praised in zip(rng.sample(SUBJECTS, 2), (not liked, liked), strict=True):
        negated = rng.random() < 0.5
        clauses.append(f"{subject} is {'not ' * negated}{rng.choice(ADJECTIVES[praised != negated])}")
    return " but ".join(clauses), "positive" if liked else "negative"


def main() -> dict[str, float]:
    lesson = Lesson(__doc__, data="a file of __label__ lines, or a CSV file with the columns text and label")
    rng = random.Random(lesson.seed)
    if lesson.data:
        table = read_labelled(lesson.data)
        pairs = [(text, labels[0]) for text, labels in zip(table.texts, table.labels, strict=True)]
    else:
        pairs = [review(rng) for _ in range(3000)]
    pairs = list(dict(pairs).items())  # without repeats, so that no test review was trained on
    pairs = rng.sample(pairs, min(len(pairs), lesson.size(20_000, 1000)))
    train, test = dict(pairs[len(pairs) // 5 :]), dict(pairs[: len(pairs) // 5])

    size: dict[str, Any] = {} if lesson.data else {"dim": 16, "hidden": 32, "epochs": 12, "dropout": 0.0}
    models = {
        "bag of words": TextClassifier(ngrams=1, seed=lesson.seed),
        "LSTM": TextClassifier(encoder="lstm", seed=lesson.seed, **size),
    }
    results = {}
    for name, model in models.items():
        model.fit(list(train), list(train.values()))
        results[name] = model.evaluate(list(test), list(test.values()))["accuracy"]
        print(f"{name}: {results[name]:.1%} of {len(test)} new reviews")
        for text in ("the plot is not good but the music is superb", "the plot is good but the music is not superb"):
            print(f"  {text}: {model.predict(text)}")
    return results


if __name__ == "__main__":
    results = main()
