"""A small chatbot from an intent classifier and a slot tagger.

The classifier reads a whole message and says what is wanted (many to one). The tagger labels each word, to find the
details (many to many). A few rules do the rest: they ask for what is missing, and remember the request until it is
complete. The bot is trained on filled-in templates, and tested on cities and dishes that none of them held.
"""

import random
from string import ascii_lowercase
from typing import Any

from _lesson import Lesson

from pydl.metrics import entity_spans
from pydl.models import Tagger, TextClassifier
from pydl.text import Corpus, Tokenizer

TEMPLATES = {
    "weather": [
        "what is the weather in CITY DAY",
        "will it rain DAY in CITY",
        "how cold is it in CITY",
        "what is the forecast for DAY",
        "tell me the weather",
    ],
    "travel": [
        "book a train to CITY DAY",
        "i need a ticket to CITY",
        "get me to CITY on DAY",
        "i want to travel DAY",
        "find me a train",
    ],
    "food": ["order DISH for DAY", "i would like to eat DISH", "bring me some DISH DAY", "i am hungry"],
    "greeting": ["hello", "hi there", "good morning", "hello bot"],
    "detail": ["CITY", "in CITY", "to CITY", "DAY", "on DAY", "some DISH", "DISH"],
}
DAYS = "today,tomorrow,tonight,monday,tuesday,wednesday,thursday,friday,saturday,sunday,next week"
VALUES = {
    "CITY": "paris,rome,oslo,cairo,lima,tokyo,delhi,madrid,vienna,lagos,new york,san diego,hong kong",
    "DISH": "pizza,soup,sushi,curry,salad,noodles,tacos,pancakes,fried rice,apple pie",
    "DAY": DAYS,
}
NEW_VALUES = {"CITY": "lisbon,nairobi,quito,cape town", "DISH": "dumplings,falafel,fish stew", "DAY": DAYS}
REPLIES = {
    "weather": "I will look up the weather in {CITY} for {DAY}.",
    "travel": "I will book a train to {CITY} for {DAY}.",
    "food": "I will order {DISH} for {DAY}.",
    "greeting": "Hello! Ask me about the weather, trains or food.",
    "detail": "Is that about the weather, a train or food?",
}
QUESTIONS = {"CITY": "Which city?", "DISH": "Which dish?", "DAY": "For when?"}
DIALOGUE = ["Hello!", "Will it rain tomorrow in Lisbon?", "I need a ticket to Cape Town.", "On Friday, please."]


def messages(count: int, values: dict[str, str], rng: random.Random) -> tuple[list[Any], ...]:
    """The tokens, the tags and the intent of each of `count` messages."""
    rows = []
    for intent in rng.choices(list(TEMPLATES), k=count):
        template = rng.choice(["{}", "{} please", "ok {}", "{} thanks"]).format(rng.choice(TEMPLATES[intent]))
        tokens, tags = [], []
        for word in template.split():
            filled = rng.choice(values.get(word, word).split(",")).split()
            tokens += filled
            tags += [f"B-{word}", *[f"I-{word}"] * (len(filled) - 1)] if word in values else ["O"]
        rows.append((tokens, tags, intent))
    return tuple(map(list, zip(*rows, strict=True)))


def nonsense(rng: random.Random) -> str:
    """Names of one or two words."""
    return ",".join(" ".join("".join(rng.choices(ascii_lowercase, k=5)) for _ in range(1 + n % 2)) for n in range(100))


class Bot:
    def __init__(self, classifier: TextClassifier, tagger: Tagger) -> None:
        self.classifier, self.tagger = classifier, tagger
        self.request = "detail"
        self.slots: dict[str, str] = {}

    def reply(self, message: str) -> str:
        tokens = Tokenizer(punctuation="drop")(message)
        if (intent := self.classifier.predict([tokens])[0]) != "detail":
            self.request = intent
        for slot, start, end in entity_spans(self.tagger.predict([[token.lower() for token in tokens]])[0]):
            self.slots[slot] = " ".join(tokens[start:end])
        for slot, question in QUESTIONS.items():
            if slot in REPLIES[self.request] and slot not in self.slots:
                return question
        answer = REPLIES[self.request].format(**self.slots)
        if self.request != "detail":
            self.request, self.slots = "detail", {}
        return answer


def main() -> dict[str, Any]:
    lesson = Lesson(__doc__, messages="a text file with a message on each line, for the bot to answer")
    rng = random.Random(lesson.seed)
    # Among so many meaningless names, the models cannot learn them all by heart, and must go by the words around them.
    values = VALUES | {slot: VALUES[slot] + "," + nonsense(rng) for slot in ("CITY", "DISH")}
    tokens, tags, intents = messages(lesson.size(4000, 2000), values, rng)
    classifier = TextClassifier(dropout=0.2, seed=lesson.seed).fit(tokens, intents)
    tagger = Tagger("features", seed=lesson.seed).fit(tokens, tags)

    tokens, tags, intents = messages(300, NEW_VALUES, rng)
    accuracy, f1 = classifier.evaluate(tokens, intents)["accuracy"], tagger.evaluate(tokens, tags)["f1"]
    print(f"With new cities and dishes: intent accuracy {accuracy:.1%}, slot F1 {f1:.1%}\n")

    bot, replies = Bot(classifier, tagger), []
    for message in map(" ".join, filter(None, Corpus(lesson.paths["messages"] or DIALOGUE))):
        replies.append(bot.reply(message))
        print(f"you: {message}\nbot: {replies[-1]}")
    return {"accuracy": accuracy, "f1": f1, "replies": replies}


if __name__ == "__main__":
    results = main()
