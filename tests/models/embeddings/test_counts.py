import numpy as np
import pytest

import pydl
from pydl.models import CountEmbeddings, Embeddings, NotFittedError
from pydl.models.embeddings import counts
from pydl.text import Tokenizer
from tests.vectors import assert_same, topic_sentences


def dense_ppmi(sentences, words, window, smoothing):
    rows = {word: row for row, word in enumerate(words)}
    pairs = np.zeros((len(words), len(words)))
    for sentence in sentences:
        ids = [rows[word] for word in sentence.split() if word in rows]
        for distance in range(1, window + 1):
            np.add.at(pairs, (ids[:-distance], ids[distance:]), (window + 1 - distance) / window)
    pairs += pairs.T
    contexts = pairs.sum(axis=0) ** smoothing
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmax(np.log(pairs / pairs.sum(axis=1, keepdims=True) / (contexts / contexts.sum())), 0)


def products(model):
    """The vectors' dot products, which do not depend on the signs that an SVD chooses."""
    vectors = model.embeddings.vectors.astype(np.float64)
    return vectors @ vectors.T


@pytest.mark.parametrize(
    "options", [{}, {"window": 2, "smoothing": 1, "power": 1}, {"window": 40, "power": 0}, {"max_vocab": 20}]
)
def test_vectors_are_the_svd_of_the_ppmi(options):
    sentences = [*topic_sentences(3, 10), "", "rare t0_0", *["alone"] * 5]
    model = CountEmbeddings(8, **options).fit(sentences)
    assert len(model.embeddings) == options.get("max_vocab", 31)
    left, values, _ = np.linalg.svd(dense_ppmi(sentences, model.embeddings.words, model.window, model.smoothing))
    expected = left[:, :8] * values[:8] ** model.power
    np.testing.assert_allclose(products(model), expected @ expected.T, atol=1e-4)
    assert "alone" not in model.embeddings or not model.embeddings["alone"].any()


def test_the_iteration_finds_the_leading_part_of_a_larger_matrix():
    sentences = topic_sentences(8, 40, 3000)
    model = CountEmbeddings(20, power=1).fit(sentences)
    values = np.linalg.svd(dense_ppmi(sentences, model.embeddings.words, 5, 0.75), compute_uv=False)
    np.testing.assert_allclose(np.linalg.norm(model.embeddings.vectors, axis=0), values[:20], rtol=0.01)
    assert all(model.embeddings.most_similar(word, topn=1)[0][0][:2] == word[:2] for word in model.embeddings)


def test_columns_beyond_the_rank_are_zero():
    sentences = [f"hub w{word}" for word in range(200)]
    model = CountEmbeddings(min_count=1, smoothing=1).fit(sentences)
    assert model.embeddings.vectors.shape == (201, 100)
    left, values, _ = np.linalg.svd(dense_ppmi(sentences, model.embeddings.words, 5, 1))
    np.testing.assert_allclose(products(model), left[:, :2] * values[:2] @ left[:, :2].T, atol=1e-4)
    assert not model.embeddings.vectors[:, 2:].any()


def test_batches_and_threads_change_nothing(monkeypatch, tmp_path):
    (tmp_path / "one line").write_text(" ".join(topic_sentences(3, 10, 12_000)))
    expected = CountEmbeddings(4).fit([(tmp_path / "one line").read_text()])
    monkeypatch.setattr(counts, "_BATCH", 1)
    before = pydl.get_num_threads()
    pydl.set_num_threads(3)
    try:
        model = CountEmbeddings(4).fit(tmp_path / "one line")
    finally:
        pydl.set_num_threads(before)
    np.testing.assert_allclose(model._counts.values.sum(dtype=float), expected._counts.values.sum(dtype=float), 1e-7)
    np.testing.assert_allclose(products(model), products(expected), atol=1e-5)


def test_training_further_after_a_load_equals_training_on_everything(tmp_path):
    first, second = topic_sentences(2, 10), [sentence.upper() for sentence in topic_sentences(3, 10)]
    model = CountEmbeddings(6, tokenizer=Tokenizer(lowercase=True)).fit(iter(first))
    model.save(tmp_path / "model.safetensors")
    assert_same(Embeddings.load(tmp_path / "model.safetensors"), model.embeddings.words, model.embeddings.vectors)
    further = CountEmbeddings.load(tmp_path / "model.safetensors").partial_fit(second)
    assert further.embeddings.words[:20] == model.embeddings.words
    assert [record["epoch"] for record in further.history] == [1, 2]
    whole = model.fit(first + second)
    vectors = whole.embeddings[further.embeddings.words]
    np.testing.assert_allclose(products(further), vectors @ vectors.T, atol=1e-4)


@pytest.mark.parametrize(
    ("corpus", "message"), [([], "no words"), (["a b a"], "min_count=5.*has 2"), (["a", "b"] * 5, "no two words")]
)
def test_a_corpus_with_nothing_to_learn_is_refused(corpus, message):
    model = CountEmbeddings()
    with pytest.raises(ValueError, match=message):
        model.fit(corpus)
    with pytest.raises(NotFittedError):
        model.embeddings  # noqa: B018


@pytest.mark.parametrize("options", [{"dim": 0}, {"window": None}, {"power": 2}, {"smoothing": -1}, {"max_vocab": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        CountEmbeddings(**options)


def test_damaged_counts_are_refused(tmp_path):
    CountEmbeddings(2).fit(topic_sentences(2, 3)).save(tmp_path / "model")
    document = pydl.load(tmp_path / "model")
    document["state"]["counts"]["columns"] = document["state"]["counts"]["columns"] + 100
    pydl.save(document, tmp_path / "model")
    with pytest.raises(ValueError, match="damaged"):
        CountEmbeddings.load(tmp_path / "model").partial_fit(topic_sentences(2, 3))


def test_callbacks_see_the_vectors_and_one_that_fails_undoes_the_call():
    seen = []
    model = CountEmbeddings(2, min_count=1)
    model.fit(["a b", "c d"], callbacks=lambda model, record: seen.append((len(model.embeddings), record["epoch"])))
    assert seen == [(4, 1)]
    with pytest.raises(ZeroDivisionError):
        model.partial_fit(["e f"], callbacks=lambda *_: 1 / 0)
    assert (len(model.embeddings), len(model.history)) == (4, 1)
