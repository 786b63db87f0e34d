"""Attention at work.

Two translators learn a toy language pair: digits become number words, in the opposite order. Without attention, the
whole source must squeeze through one vector, and the longer it is, the more gets lost. With attention the decoder looks
back at the source for each word that it writes. Nobody tells it where, yet its weights trace the reversal.
"""

from typing import Any

from _lesson import Lesson

import pydl
from pydl.models import Translator

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def pairs(lesson: Lesson, count: int, longest: int) -> tuple[list[str], list[str]]:
    numbers = [lesson.rng.integers(10, size=lesson.rng.integers(4, longest + 1)) for _ in range(count)]
    sources = [" ".join(map(str, digits)) for digits in numbers]
    return sources, [" ".join(WORDS[digit] for digit in reversed(digits)) for digits in numbers]


def main() -> dict[str, Any]:
    lesson = Lesson(__doc__)
    count, longest = lesson.size((8000, 20), (2500, 10))
    train, test = pairs(lesson, count, longest), pairs(lesson, lesson.size(1000, 200), longest)
    options: dict[str, Any] = {"hidden": 32, "layers": 1, "dropout": 0, "epochs": 4, "batch_size": 32, "lr": 0.02}
    models = {
        "with attention": Translator(seed=lesson.seed, **options),
        # Reading forwards leaves the last digit freshest, and that is the one to write first.
        "without": Translator(attention=None, reverse_source=False, seed=lesson.seed, **options),
    }
    scores = {name: model.fit(*train).evaluate(*test, beam=1) for name, model in models.items()}
    for name, score in scores.items():
        groups = (f"{each['bleu']:.0f} at {each['shortest']}-{each['longest']} digits" for each in score["by_length"])
        print(f"{name:14}  BLEU", ", ".join(groups))
    lesson.save(pydl.plot.bleu_by_length(scores), "by_length")

    source, target, weights = models["with attention"].attend("3 1 4 1 5 9 2 6 5 8")
    print(*source, "->", *target)
    lesson.save(pydl.plot.attention(source, target, weights, title="Where each word looks"), "weights")
    return {"bleu": {name: score["bleu"] for name, score in scores.items()}, "looks at": weights.argmax(1).tolist()}


if __name__ == "__main__":
    results = main()
