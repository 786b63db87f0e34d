"""Word classes, found from the company that words keep.

Describe each word by how often every other word stands just before it and just after it, and cluster those counts.
Words that can take each other's place fall into one class, though nobody named any. What a model learns about one word
can then serve its whole class. But all words of a class are equally alike, and the rest not at all: vectors do better.
"""

from collections import defaultdict

import _sentences
from _lesson import Lesson

import pydl
from pydl.models import Embeddings
from pydl.text import Corpus


def main() -> list[list[str]]:
    lesson = Lesson(__doc__, data=_sentences.HELP)
    corpus = Corpus(_sentences.load(lesson, count=10_000, most_words=3_000_000))
    vocabulary = corpus.count().prune(1, 1000)
    size = len(vocabulary)
    rare, end = size, size + 1
    ids = pydl.tensor(corpus.encode(vocabulary, unknown=rare, end=end).ids).long()

    pairs = pydl.bincount(ids[:-1] * (size + 2) + ids[1:], minlength=(size + 2) ** 2).view(size + 2, size + 2)
    neighbours = pydl.cat([pairs.T[:size], pairs[:size]], dim=1)  # for each word: who comes before it, and who after
    # The square root keeps the commonest neighbours from deciding everything.
    class_of = Embeddings(vocabulary.words, neighbours.sqrt()).cluster(min(size, 30), seed=lesson.seed)

    classes = defaultdict(list)
    for word, number in class_of.items():
        classes[number].append(word)
    largest_first = sorted(classes.values(), key=len, reverse=True)
    for words in largest_first:
        print(f"{len(words):3}:", *words[:12])
    return largest_first


if __name__ == "__main__":
    results = main()
