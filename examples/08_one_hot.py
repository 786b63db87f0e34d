"""One-hot vectors say nothing about meaning.

Each word gets an axis of its own, so every two words are equally unlike, and a bag of words forgets their order too.
An embedding layer is a linear layer on such vectors: the product just picks a row. Those rows can be learnt, and can
come to be alike for words that are alike.
"""

from _lesson import Lesson

import pydl
from pydl.text import Corpus, bag_of_words, one_hot


def main() -> dict[str, float]:
    Lesson(__doc__)
    sentences = ["dog bites man", "man bites dog", "puppy nips boy"]
    vocabulary = Corpus(sentences).count()
    vectors = pydl.tensor(one_hot(vocabulary.words, vocabulary))
    for word, vector in zip(vocabulary.words, vectors, strict=True):
        print(f"{word:14}", vector.long().tolist())
    similarity = float(vectors[vocabulary["dog"]] @ vectors[vocabulary["puppy"]])
    print(f"The dot product of dog and puppy is {similarity}, as for any two words.\n")

    bags = pydl.tensor(bag_of_words(sentences, vocabulary))
    for sentence, bag in zip(sentences, bags, strict=True):
        print(f"{sentence:14}", bag.long().tolist())
    print("The first two differ in meaning but not in their bags. The third shares nothing with the first.\n")

    embedding = pydl.nn.Embedding(len(vocabulary), 3)
    product = (vectors[vocabulary["dog"]] @ embedding.weight).detach()
    row = embedding(pydl.tensor(vocabulary["dog"])).detach()
    print(f"one-hot dog times a matrix: {product}\ndog's row of that matrix:   {row}")
    return {
        "similarity": similarity,
        "bags differ by": float((bags[0] - bags[1]).abs().max()),
        "lookup differs by": float((product - row).abs().max()),
    }


if __name__ == "__main__":
    results = main()
