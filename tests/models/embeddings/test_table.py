import pickle

import numpy as np
import pytest

import pydl
from pydl.models import Embeddings
from tests.vectors import assert_same, in_gensim, random_table


@pytest.fixture(params=[1, 3], ids="{}threads".format)
def threads(request):
    before = pydl.get_num_threads()
    pydl.set_num_threads(request.param)
    yield
    pydl.set_num_threads(before)


def assert_same_answers(ours, theirs):
    assert [word for word, _ in ours] == [word for word, _ in theirs]
    np.testing.assert_allclose([score for _, score in ours], [score for _, score in theirs], atol=1e-6)


def test_lookup():
    table = Embeddings(("a", "New_York"), [[1, 2], [3, 4]])
    assert (len(table), table.dim, list(table), table.index("New_York")) == (2, 2, ["a", "New_York"], 1)
    assert "a" in table and "b" not in table
    assert table["a"].tolist() == [1, 2]
    assert table[["New_York", "a"]].tolist() == [[3, 4], [1, 2]]
    assert table[[]].shape == (0, 2)
    with pytest.raises(KeyError, match=r"^the word 'A' is not in the vocabulary, but 'a' is$"):
        table["A"]
    with pytest.raises(TypeError, match="string"):
        table[0]


def test_nothing_outside_can_change_the_vectors(device):
    array = np.eye(3, dtype=np.float32)
    tensor = pydl.tensor(array, device=device, requires_grad=True)
    tables = [Embeddings(list("abc"), array), Embeddings(list("abc"), tensor)]
    array += 1
    tensor.data.add_(1)
    for table in (*tables, pickle.loads(pickle.dumps(tables[0]))):
        table["a"][:] = 7
        with pytest.raises(ValueError, match="read-only"):
            table.vectors[0] = 7
        assert_same(table, "abc", np.eye(3))


@pytest.mark.parametrize(
    ("words", "vectors", "message"),
    [
        (["a", "b"], [[1.0]], r"2 words need vectors of shape \(2, dim\), not \(1, 1\)"),
        (["a", "b"], [1.0, 2.0], "shape"),
        (["a"], [[]], "shape"),
        (["a", "a"], [[1], [2]], "'a' is in the vocabulary twice"),
        (["a", "b"], [[1], [np.nan]], "'b' has a NaN"),
        (["a", "b"], [[1e60], [1]], "'a' has"),
        (["a", None], [[1], [2]], "must be a string, got None"),
        ("ab", [[1], [2]], "not a str"),
        ({"a", "b"}, [[1], [2]], "not a set"),
    ],
)
def test_bad_tables_are_refused(words, vectors, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Embeddings(words, vectors)


@pytest.mark.parametrize(
    ("positive", "negative", "options"),
    [
        ("w1", None, {}),
        (["w1", "w2"], None, {"topn": 3}),
        (["w1", "w2"], ["w3"], {"topn": 1000}),
        (None, "w3", {}),
        ([("w1", 2.0), ("w2", -0.5)], None, {}),
        (["w1", "w299"], None, {"restrict_vocab": 17}),
        (np.linspace(-1, 2, 20, dtype=np.float32), None, {}),
        (["w1", np.linspace(-1, 2, 20, dtype=np.float32) / 5], ["w4"], {}),
        ("w1", None, {"topn": 0}),
    ],
)
def test_most_similar_is_gensims(positive, negative, options):
    table = random_table()
    expected = in_gensim(table).most_similar(positive, negative, **options)
    assert_same_answers(table.most_similar(positive, negative, **options), expected)


def test_analogy_and_similarity_are_gensims():
    table = random_table()
    peer = in_gensim(table)
    assert_same_answers(table.analogy("w1", "w2", "w3"), peer.most_similar(["w2", "w3"], ["w1"]))
    assert table.similarity("w1", "w2") == pytest.approx(peer.similarity("w1", "w2"), abs=1e-6)
    assert table.similarity(["w1", "w5"], "w2") == pytest.approx(peer.n_similarity(["w1", "w5"], ["w2"]), abs=1e-6)
    vector = table["w1"]
    assert table.most_similar(pydl.tensor(vector)) == table.most_similar(vector.tolist()) == table.most_similar(vector)


@pytest.mark.parametrize("dim", [1, 7, 16, 100, 301])
@pytest.mark.parametrize("spread", [10, 1e-2], ids=["apart", "closer than the sketch can tell"])
def test_the_search_is_exact(dim, spread, threads):
    rng = np.random.default_rng(dim)
    vectors = rng.standard_normal(dim) + spread * rng.standard_t(2, (4000, dim))
    table = Embeddings(map(str, range(4000)), vectors * 10.0 ** rng.integers(-40, 30, (4000, 1)))
    units = table.vectors.astype(np.float64)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    for query in (*units[:3], *rng.standard_normal((3, dim))):
        cosines = (units @ query / np.linalg.norm(query)).astype(np.float32)
        best = np.argsort(-cosines, kind="stable")[:25]
        assert table.most_similar(query, topn=25) == [(str(row), cosines[row]) for row in best]


def test_a_zero_vector_has_similarity_zero():
    table = Embeddings(["a", "zero", "opposite", "near"], [[1, 0], [0, 0], [-1, 0], [3, 4]])
    assert table.most_similar("a") == [("near", pytest.approx(0.6)), ("zero", 0), ("opposite", -1)]
    assert table.most_similar("zero") == [("a", 0), ("opposite", 0), ("near", 0)]
    assert table.similarity("zero", "a") == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "at least one"),
        ((["w1", "nope"],), "'nope' is not in"),
        ((np.ones(3),), r"20 numbers.*\(3,\)"),
        ((np.full(20, np.nan),), "NaN"),
        (([("w1", "w2")],), "weight"),
        (("w1", None, -1), "topn"),
        (("w1", 5), "topn="),
    ],
)
def test_bad_queries_are_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        random_table().most_similar(*arguments)
