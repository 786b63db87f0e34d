import numpy as np

from pydl.models import TextClassifier
from pydl.models.classify import rates
from pydl.models.classify.design import DEFAULT_TOKENIZER, Design
from pydl.models.classify.lexicon import Lexicon
from pydl.text import Block
from tests.reviews import FILLERS, TELLING, reviews


def test_telling_words_learn_faster_than_fillers_however_the_sums_are_cut(monkeypatch):
    design = Design("bag", DEFAULT_TOKENIZER, False, 4, 0, False, ngrams=2, buckets=1 << 16)
    lexicon, _, texts = Lexicon(design).grown(reviews(300)[0], 1)
    targets = Block(np.arange(300) % 3, np.arange(301))
    whole, overlap = rates.row_rates(texts, targets, lexicon)
    telling = lexicon.vocabulary.ids(word for words in TELLING.values() for word in words)
    assert whole[telling].min() > 10 * whole[lexicon.vocabulary.ids(FILLERS)].max()
    monkeypatch.setattr(rates, "_IDS_PER_PART", 50)
    in_parts = rates.row_rates(texts, targets, lexicon)
    np.testing.assert_allclose([*in_parts[0], in_parts[1]], [*whole, overlap], rtol=1e-5)


def test_short_texts_with_random_labels_end_near_the_prior():
    rng = np.random.default_rng(0)
    texts = [f"w{word}" for word in rng.integers(0, 5, 5000)]
    model = TextClassifier(lr=1).fit(texts, rng.random(5000) < 0.2)
    np.testing.assert_allclose(model.predict_proba(["w0", "w4"])[:, 1], 0.2, atol=0.08)
