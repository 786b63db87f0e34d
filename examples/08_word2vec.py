"""word2vec, and the contexts that it predicts.

Skip-gram trains each word's vector to predict the words around it. Compare the two lists for each word: the predicted
context holds words that occur *with* it, and the nearest vectors belong to words that occur *in its place*, because
those have to make the same predictions.
"""

import _sentences
from _lesson import Lesson


def main() -> dict[str, dict[str, list[str]]]:
    lesson = Lesson(__doc__, data=_sentences.HELP)
    model = _sentences.word2vec(lesson)
    vectors = model.embeddings
    print(
        f"{len(vectors):,} words of {vectors.dim} values. Loss by epoch:", *(f"{e['loss']:.3f}" for e in model.history)
    )

    results = {}
    for word in [word for word in ("queen", "paris", "dog") if word in vectors] or vectors.words[:3]:
        lists = {"context": model.predict_context(word, topn=6), "nearest": vectors.most_similar(word, topn=6)}
        print(f"\n{word}")
        for name, pairs in lists.items():
            print(f"  {name}:", ", ".join(f"{other} {value:.2f}" for other, value in pairs))
        results[word] = {name: [other for other, _ in pairs] for name, pairs in lists.items()}
    return results


if __name__ == "__main__":
    results = main()
