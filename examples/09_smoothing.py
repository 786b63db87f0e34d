"""Count ratios against smoothing and a recurrent network.

A trigram model from plain counts gives probability zero to any phrase that it has not seen. One such phrase makes a
whole sentence impossible, and the perplexity infinite. Kneser-Ney smoothing takes some probability from what was seen
and shares it out by shorter contexts. A recurrent network needs no such repair: similar contexts lead it to similar
states, and it can look further back than two words.
"""

import math
import warnings

import _sentences
from _lesson import Lesson

from pydl.models import NGramLM, RecurrentLM


def main() -> dict[str, dict[str, float]]:
    lesson = Lesson(__doc__, data=_sentences.HELP)
    sentences = _sentences.load(lesson, count=lesson.size(1000, 800), most_words=200_000)
    cut = len(sentences) * 4 // 5
    train, test = sentences[:cut], sentences[cut:]
    # Words seen once stand in for the unknown ones, so that no zero is merely due to a new word.
    models: dict[str, NGramLM | RecurrentLM] = {
        "count ratios": NGramLM(order=3, smoothing=None, min_count=2),
        "Kneser-Ney": NGramLM(order=3, min_count=2),
        "LSTM": RecurrentLM(
            hidden=128 if lesson.data else 48, epochs=6 if lesson.data else 10, min_count=2, seed=lesson.seed
        ),
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*discount")  # a small text gets fixed discounts, which will do here
        scores = {name: model.fit(train).score(test) for name, model in models.items()}

    results = {}
    print(f"{'':12}  perplexity  impossible test sentences")
    for name, log10 in scores.items():
        perplexity, impossible = models[name].evaluate(test)["perplexity"], float((log10 == -math.inf).mean())
        print(f"{name:12}  {perplexity:10.2f}  {impossible:.0%}")
        results[name] = {"perplexity": perplexity, "impossible": impossible}

    worst = min(range(len(test)), key=lambda row: (scores["count ratios"][row], len(test[row])))
    print(f'\nThe probability of "{" ".join(test[worst])}"')
    for name, log10 in scores.items():
        print(f"{name:12}  {10 ** float(log10[worst]):10.2g}")
    return results


if __name__ == "__main__":
    results = main()
