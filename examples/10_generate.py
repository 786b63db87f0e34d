"""One to many: generating text, a character at a time.

An LSTM learns to predict the next character. Given a start, it draws one, reads its own choice, and goes on. It was
never told about words, yet it comes to spell them. The temperature scales its confidence: a low one repeats the safest
phrases, and a high one invents words.
"""

import re
from pydoc_data.topics import topics

import _sentences
from _lesson import Lesson

from pydl.models import RecurrentLM


def python_manual() -> list[str]:
    """The sentences of plain prose in the pages of Python's `help`."""
    text = " ".join(" ".join(topics.values()).split())
    return list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][a-z ,]{20,}\.(?= )", text)))


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def main() -> dict[float, float]:
    lesson = Lesson(__doc__, data="a text file, of which 100,000 words are read (default: Python's help pages)")
    lines = [" ".join(line) for line in _sentences.load(lesson, 0, 100_000)] if lesson.data else python_manual()
    hidden, epochs = lesson.size((128, 10 if lesson.data else 25), (64, 5))
    model = RecurrentLM(unit="char", hidden=hidden, epochs=epochs, seed=lesson.seed).fit(lines)
    print(f"trained on {sum(map(len, lines)):,} characters")

    known = set(words(" ".join(lines)))
    results = {}
    for temperature in (0.4, 0.8, 1.5):
        samples = [model.generate(temperature=temperature, max_tokens=100) for _ in range(lesson.size(30, 10))]
        written = words(" ".join(samples))
        results[temperature] = sum(word in known for word in written) / max(len(written), 1)
        print(f"\ntemperature {temperature}: {results[temperature]:.0%} of the words occur in the text")
        print(*(f"  {sample}" for sample in samples[:3]), sep="\n")
    return results


if __name__ == "__main__":
    results = main()
