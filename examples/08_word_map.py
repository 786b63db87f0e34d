"""A map of word vectors by t-SNE.

t-SNE places the words on a page so that near vectors stay near. People, places and animals form islands of their own.
Trust the neighbourhoods only: the distances between islands, and their sizes, mean little. The colours are clusters of
the full vectors, so they show how much of that structure the map has kept.
"""

import _sentences
from _lesson import Lesson
from sklearn.manifold import TSNE, trustworthiness

import pydl


def main() -> dict[str, float]:
    lesson = Lesson(__doc__, data=_sentences.HELP)
    vectors = _sentences.word2vec(lesson).embeddings
    if lesson.data:
        words, clusters = vectors.words[len(vectors) // 100 :][:200], 10  # past the words that go with everything
    else:
        words, clusters = [word for pairs, *_ in _sentences.TOPICS.values() for pair in pairs for word in pair], 3
    unit = pydl.nn.functional.normalize(pydl.tensor(vectors[words])).numpy()
    points = TSNE(perplexity=min(10, len(words) / 3), random_state=lesson.seed).fit_transform(unit)
    kept = trustworthiness(unit, points)
    print(f"{len(words)} words; the map's trustworthiness is {kept:.2f}, where 1 means no false neighbours")

    colours = vectors.cluster(clusters, words, seed=lesson.seed)
    lesson.save(pydl.plot.words(points, words, [colours[word] for word in words], title="Word vectors, by t-SNE"))
    return {"trustworthiness": kept}


if __name__ == "__main__":
    results = main()
