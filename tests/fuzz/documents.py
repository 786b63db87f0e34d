"""Tiny saved models of every kind, and ways to falsify what they hold while the file itself stays well formed."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import pydl
from pydl import models
from tests.images import stripes
from tests.reviews import reviews
from tests.sentences import chain
from tests.tagged import entities

TEXT = ["w1 w2 Ann lives in Rome .", "a fine film", ""]
TOKENS = [text.split() for text in TEXT]


class Sample(NamedTuple):
    kind: str
    options: dict[str, Any]
    data: Callable[[], tuple]
    use: Callable[[Any], object]


def _classifier(**options):
    return Sample(
        "TextClassifier", {"dim": 4, **options}, lambda: reviews(12), lambda m: (m.predict(TEXT), m.predict("a"))
    )


def _tagger(**options):
    return Sample("Tagger", options, lambda: entities(10), lambda m: (m.predict(TOKENS), m.annotate(TEXT[0])))


def _images(**options):
    return Sample("ImageClassifier", options, lambda: stripes(6), lambda m: m.predict(stripes(2)[0]))


def _language(kind, **options):
    return Sample(kind, options, lambda: (chain(12),), lambda m: (m.score(TEXT), m.next_words("w1")))


def _vectors(kind, **options):
    options |= {"dim": 4, "min_count": 1}
    return Sample(kind, options, lambda: (chain(40),), lambda m: m.embeddings.most_similar("w1"))


def _pairs():
    sources = chain(12)
    return sources, [source.replace("w", "v") for source in sources]


def _translator(kind, **options):
    return Sample(kind, options, _pairs, lambda m: m.predict(TEXT))


SAMPLES = {
    "bag": _classifier(ngrams=2, char_ngrams=(2, 3), buckets=50),
    "lstm classifier": _classifier(encoder="lstm", hidden=4, layers=2),
    "cnn classifier": _classifier(encoder="cnn", hidden=4),
    "feature tagger": _tagger(encoder="features"),
    "window tagger": _tagger(encoder="window", dim=4, hidden=4, loss="word"),
    "lstm tagger": _tagger(dim=4, hidden=4),
    "mlp": _images(arch="mlp", hidden=4, layers=2),
    "cnn": _images(hidden=4, layers=1),
    "n-grams": _language("NGramLM", order=3),
    "recurrent lm": _language("RecurrentLM", hidden=4, layers=2),
    "word2vec": _vectors("Word2Vec"),
    "word2vec softmax": _vectors("Word2Vec", loss="softmax"),
    "counts": _vectors("CountEmbeddings"),
    "translator": _translator("Translator", hidden=4),
    "phrases": _translator("PhraseTranslator", order=2),
    "aligner": Sample("WordAligner", {}, _pairs, lambda m: (m.align(*_pairs()), m.translations("w1"))),
    "captioner": Sample(
        "Captioner", {"hidden": 4}, lambda: (stripes(6)[0], chain(6)), lambda m: m.predict(stripes(2)[0], max_length=3)
    ),
}


@functools.cache
def document(name):
    """What `save` would write for a sample."""
    kind, options, data, _ = SAMPLES[name]
    model = getattr(models, kind)(**options)
    if "epochs" in model.get_params():
        model.set_params(epochs=1)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(*data())._document()


def places(value, path=()):
    """Every value within a document, with the keys that lead to it. Of a long list, only the first twelve."""
    items = (
        value.items() if isinstance(value, dict) else enumerate(value[:12]) if isinstance(value, list | tuple) else ()
    )
    for key, item in items:
        yield (*path, key), item
        yield from places(item, (*path, key))


def replaced(value, path, change):
    """A copy with `change` applied to what lies at `path`."""
    if not path:
        return change(value)
    copy = dict(value) if isinstance(value, dict) else list(value)
    copy[path[0]] = replaced(value[path[0]], path[1:], change)
    return copy


def load_and_use(name, falsified, path):
    """Loading must work or give a ValueError that names the file. Use may then raise anything but MemoryError."""
    pydl.save(falsified, path)
    try:
        model = getattr(models, SAMPLES[name].kind).load(path)
    except ValueError as error:
        assert str(path) in str(error), error
        return error
    try:
        with np.errstate(all="ignore"):
            SAMPLES[name].use(model)
    except MemoryError:
        raise
    except Exception as error:
        return error
    return None
