"""A made-up language with just enough structure for the lessons on words, or the user's own text."""

import random

from _lesson import Lesson

from pydl.models import Word2Vec
from pydl.text import Corpus

HELP = "a text file with a sentence on each line (default: sentences of a small made-up language)"

# Two words that go together, and the words that turn up around both of them.
PEOPLE = {
    ("king", "queen"): "crown throne",
    ("prince", "princess"): "palace ball",
    ("man", "woman"): "office market",
    ("boy", "girl"): "school playground",
    ("father", "mother"): "cradle kitchen",
    ("uncle", "aunt"): "parcel wedding",
}
PLACES = {
    ("france", "paris"): "cheese baguettes",
    ("italy", "rome"): "pasta olives",
    ("japan", "tokyo"): "sushi tea",
    ("egypt", "cairo"): "dates cotton",
    ("peru", "lima"): "potatoes wool",
    ("norway", "oslo"): "salmon timber",
}
ANIMALS = {
    ("dog", "puppy"): "barks fetches",
    ("cat", "kitten"): "purrs climbs",
    ("cow", "calf"): "moos grazes",
    ("sheep", "lamb"): "bleats wanders",
    ("horse", "foal"): "neighs gallops",
    ("hen", "chick"): "pecks flutters",
}
# For each topic, the frames of the first word of a pair, and those of the second.
TOPICS = {
    "people": (
        PEOPLE,
        ["the {word} {saw} his {near} and he {felt}", "he is the {word} with the {near}"],
        ["the {word} {saw} her {near} and she {felt}", "she is the {word} with the {near}"],
    ),
    "places": (
        PLACES,
        ["the country {word} sells {near} {when}", "{near} from {word} crossed the border {when}"],
        ["the city {word} sells {near} {when}", "{near} from {word} filled the streets {when}"],
    ),
    "animals": (
        ANIMALS,
        ["{when} the old {word} {near} {how}", "a big {word} {near} {how} {when}"],
        ["{when} the young {word} {near} {how}", "a little {word} {near} {how} {when}"],
    ),
}
FILLERS = {
    "saw": "saw found liked remembered described missed",
    "felt": "smiled laughed sighed wept nodded left",
    "when": "today sometimes again now lately daily",
    "how": "loudly softly slowly happily alone outside",
}


def made_up(count: int, seed: int) -> list[list[str]]:
    rng, sentences = random.Random(seed), []
    for _ in range(count):
        pairs, *frames = rng.choice(list(TOPICS.values()))
        (pair, near), side = rng.choice(list(pairs.items())), rng.randrange(2)
        blanks = {name: rng.choice(words.split()) for name, words in (FILLERS | {"near": near}).items()}
        sentences.append(rng.choice(frames[side]).format(word=pair[side], **blanks).split())
    return sentences


def load(lesson: Lesson, count: int, most_words: int) -> list[list[str]]:
    """`count` made-up sentences, or the first `most_words` words of the user's file, in their sentences."""
    if not lesson.data:
        return made_up(count, lesson.seed)
    sentences, room = [], lesson.size(most_words, min(most_words, 20_000))
    for sentence in filter(None, Corpus(lesson.data)):
        sentences.append(sentence[:room])
        if (room := room - len(sentence)) <= 0:
            break
    return sentences


def word2vec(lesson: Lesson) -> Word2Vec:
    """Skip-gram vectors for the made-up language, or for the whole of the user's file."""
    if lesson.data:
        return Word2Vec(epochs=lesson.size(5, 1), seed=lesson.seed).fit(lesson.data)
    # In so small a language every word is common, so none may be thinned out.
    model = Word2Vec(dim=24, window=3, sample=0, seed=lesson.seed)
    return model.fit(made_up(lesson.size(50_000, 10_000), lesson.seed))
