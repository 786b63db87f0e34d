"""A translator as a summariser.

Nothing in `Translator` is particular to languages: given pairs of a news item and its headline, it learns to write
headlines. The items here are made from templates, and most of their towns occur only once, so the model cannot know
those. It writes the unknown word, which is replaced by the item's word with the most attention for its rarity. The
town is an item's only rare word, so it wins even where the picture gives it little attention. The picture shows that a
headline looks at few words of its item. The baseline is the item's first words.
"""

import numpy as np
from _lesson import Lesson

import pydl
from pydl.models import Translator

OPENINGS = ["officials said on monday that", "according to a report ,", "late last night", "it has emerged that", ""]
ACTORS = ["police", "farmers", "teachers", "doctors", "students", "miners"]
DEEDS = {"have turned down": "reject", "have agreed to": "accept", "are calling for": "demand", "will put off": "delay"}
THINGS = ["tax", "budget", "contract", "railway", "reform", "inquiry"]
ENDINGS = ["after months of talks", ", a spokesman confirmed", "despite protests in the capital", "once again", ""]
SYLLABLES = [consonant + vowel for consonant in "bdklmnrstv" for vowel in "aeiou"]


def news(rng: np.random.Generator) -> tuple[str, str]:
    """An item and its headline."""
    opening, actor, deed, thing, ending = (rng.choice([*words]) for words in (OPENINGS, ACTORS, DEEDS, THINGS, ENDINGS))
    town = "".join(rng.choice(SYLLABLES, 4))
    item = f"{opening} {actor} in the town of {town} {deed} a new {thing} {ending} ."
    return " ".join(item.split()), f"{town} {actor} {DEEDS[deed]} {thing}"


def main() -> dict[str, float]:
    lesson = Lesson(__doc__, data="lines of `text ||| summary`, or a table with the columns source and target")
    if lesson.data is None:
        texts, summaries = map(list, zip(*(news(lesson.rng) for _ in range(lesson.size(2000, 700))), strict=True))
        model = Translator(hidden=lesson.size(64, 32), min_count=2, epochs=lesson.size(6, 5), seed=lesson.seed)
    else:
        pairs = pydl.text.read_parallel(lesson.data)
        order = lesson.rng.permutation(len(pairs.source))[: lesson.size(None, 300)]
        texts, summaries = ([side[row] for row in order] for side in pairs)
        model = Translator(hidden=lesson.size(256, 32), epochs=lesson.size(None, 2), seed=lesson.seed)
    held = min(max(len(texts) // 10, 1), 1000)
    model.fit(texts[held:], summaries[held:])

    texts, summaries = texts[:held], summaries[:held]
    written = model.predict(texts, beam=4)
    for text, summary in zip(texts[:3], written, strict=False):
        print(f"{text:.300}\n  -> {summary}")
    length = round(float(np.mean([len(summary.split()) for summary in summaries])))
    firsts = [" ".join(text.split()[:length]) for text in texts]
    results = {"model": pydl.metrics.bleu(written, summaries), "first words": pydl.metrics.bleu(firsts, summaries)}
    for name, score in results.items():
        print(f"BLEU of the {name}: {score:.1f}")
    lesson.save(pydl.plot.attention(*model.attend(" ".join(texts[0].split()[:60]))))
    return results


if __name__ == "__main__":
    results = main()
