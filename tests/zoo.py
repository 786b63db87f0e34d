"""Every ready model in its smallest form, with data that it learns in a blink."""

from collections.abc import Callable
from typing import NamedTuple

from pydl import models
from tests import aligned, translated
from tests.captioned import squares
from tests.images import stripes
from tests.reviews import reviews
from tests.sentences import chain, zipf
from tests.tagged import SMALL, entities


class Kind(NamedTuple):
    """`answers` uses a trained model, and gives plain values."""

    model: str
    options: dict
    data: tuple
    answers: Callable

    def make(self, **options):
        return getattr(models, self.model)(**self.options | options)


IMAGES, REVIEWS, TAGGED, TEXT = stripes(24), reviews(30), entities(20), chain(60)
PAIRS, ALIGNED, SQUARES = translated.pairs(20), aligned.pairs(200)[:2], squares()
RUN = {"epochs": 3, "batch_size": 4}


def classes(model):
    return model.predict_proba(REVIEWS[0]).tolist(), model.predict(REVIEWS[0][0])


def tags(model):
    return model.predict(TAGGED[0])


def scores(model):
    return list(model.score(TEXT)), model.score(TEXT[0]), model.next_words("w1")


def translations(model):
    return model.predict(PAIRS[0][:4], beam=2), model.encode(PAIRS[0][:2]).tolist()


def neighbours(model):
    return model.embeddings.most_similar("w1"), model.embeddings.analogy("w1", "w2", "w3")


WORDS = {"dim": 8, "min_count": 1, "sample": 0, "epochs": 3}
NEURAL = {
    "image": Kind(
        "ImageClassifier", {**RUN, "hidden": 4, "augment": True}, IMAGES, lambda m: m.predict_proba(IMAGES[0]).tolist()
    ),
    "word2vec": Kind("Word2Vec", WORDS, (TEXT,), neighbours),
    "word2vec-softmax": Kind("Word2Vec", {**WORDS, "mode": "cbow", "loss": "softmax"}, (TEXT,), neighbours),
    "classify-bag": Kind("TextClassifier", {"dim": 8, "dropout": 0.1, "epochs": 3}, REVIEWS, classes),
    "classify-lstm": Kind(
        "TextClassifier",
        {**RUN, "encoder": "lstm", "dim": 8, "hidden": 8, "dropout": 0.1, "lr": 0.05},
        REVIEWS,
        classes,
    ),
    "lm": Kind("RecurrentLM", {**RUN, "hidden": 8, "bptt": 8, "dropout": 0.1}, (TEXT,), scores),
    **{f"tag-{name}": Kind("Tagger", {**RUN, "encoder": name, **SMALL[name]}, TAGGED, tags) for name in SMALL},
    "translate": Kind("Translator", {**RUN, "hidden": 8, "lr": 0.03}, PAIRS, translations),
    "caption": Kind(
        "Captioner", {**RUN, "hidden": 8, "lr": 0.01}, SQUARES, lambda m: m.predict(SQUARES[0][:3], beam=2)
    ),
}
COUNTING = {
    "align": Kind("WordAligner", {}, ALIGNED, lambda model: model.predict(*ALIGNED)),
    "phrases": Kind("PhraseTranslator", {"order": 2}, ALIGNED, lambda model: model.nbest(ALIGNED[0][:4], 3)),
    "ngram": Kind("NGramLM", {"order": 2}, (zipf(400),), scores),
    "counts": Kind("CountEmbeddings", {"dim": 4, "min_count": 1}, (TEXT,), neighbours),
}
ZOO = NEURAL | COUNTING


def bits(model):
    return {name: tensor.numpy(force=True).tobytes() for name, tensor in model.network.state_dict().items()}
