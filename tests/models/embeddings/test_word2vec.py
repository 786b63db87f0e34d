import gzip
import pickle
import resource
import signal
import threading
import tracemalloc

import numpy as np
import pytest

import pydl
from pydl.models import DivergenceError, Embeddings, NotFittedError, Word2Vec
from pydl.models.embeddings import word2vec_tasks, word2vec_text
from pydl.text import Corpus, Tokenizer

TOPICS, SIZE = "abcd", 6
SMALL = {"dim": 12, "window": 3, "min_count": 1, "sample": 0, "epochs": 2}
KINDS = [(mode, loss) for mode in ("skipgram", "cbow") for loss in ("negative", "softmax")]


@pytest.fixture(autouse=True)
def _one_thread(set_threads):
    set_threads(1)


def sentences(count=150, topics=TOPICS, seed=0):
    """Each keeps to the words of one topic, such as a0 to a5."""
    rng = np.random.default_rng(seed)
    return [[f"{topic}{i}" for i in rng.integers(SIZE, size=6)] for topic in rng.choice(list(topics), count)]


def small(**options):
    return Word2Vec(**SMALL | options)


def purity(model, words=None):
    embeddings = model.embeddings
    words = words or embeddings.words
    return np.mean([other[0] == word[0] for word in words for other, _ in embeddings.most_similar(word, topn=SIZE - 1)])


def assert_same(model, other):
    assert model.embeddings.words == other.embeddings.words
    np.testing.assert_array_equal(model.embeddings.vectors, other.embeddings.vectors)
    np.testing.assert_array_equal(model.output_vectors, other.output_vectors)


@pytest.mark.parametrize(("mode", "loss"), KINDS)
def test_words_of_a_topic_end_up_together(device, mode, loss):
    model = small(mode=mode, loss=loss, epochs=3, lr=0.1 if loss == "negative" else None, device=device).fit(
        sentences()
    )
    assert purity(model) == 1
    assert {word[0] for word, _ in model.predict_context("b1", topn=SIZE)} == {"b"}
    losses = [record["loss"] for record in model.history]
    assert [record["epoch"] for record in model.history] == [1, 2, 3]
    assert losses[0] > losses[-1] > 0
    assert model.embeddings.vectors.shape == model.output_vectors.shape == (len(TOPICS) * SIZE, 12)


@pytest.mark.parametrize("loss", ["negative", "softmax"])
def test_predict_context_gives_the_frequencies_of_the_neighbours(loss):
    corpus = np.random.default_rng(0).permutation(["x a"] * 600 + ["x b"] * 300 + ["x c"] * 100 + ["y c"] * 3000)
    model = small(loss=loss, epochs=10, negative=5).fit(corpus)
    chances = dict(model.predict_context("x", topn=100))
    assert sum(chances.values()) == pytest.approx(1)
    assert list(chances)[:3] == ["a", "b", "c"]
    assert [chances[word] for word in "abc"] == pytest.approx([0.6, 0.3, 0.1], abs=0.07)


@pytest.mark.parametrize("mode", ["skipgram", "cbow"])
def test_wide_windows_of_like_words_are_stable_at_the_default_rate(mode):
    corpus = [[f"w{i % 20}"] * 99 + ["end"] for i in range(100)]
    first, last = small(mode=mode, window=50).fit(corpus).history
    assert last["loss"] < first["loss"] < 1


def test_predict_context_takes_several_words_and_names_unknown_ones():
    model = small(mode="cbow", loss="softmax").fit(sentences())
    chances = np.exp(model.output_vectors @ model.embeddings[["a0", "b0"]].mean(0))
    ((word, chance),) = model.predict_context(["a0", "b0"], topn=1)
    assert (word, chance) == (model.embeddings.words[chances.argmax()], pytest.approx(chances.max() / chances.sum()))
    with pytest.raises(KeyError, match="'zz' is not in the vocabulary"):
        model.predict_context("zz")
    with pytest.raises(ValueError, match="at least one word"):
        model.predict_context([])


def test_windows_match_a_plain_loop():
    rng = np.random.default_rng(0)
    text, reaches = rng.integers(-1, 6, 200).astype(np.int32), rng.integers(1, 5, 200)
    expected = [
        [text[i] for i in range(len(text)) if 0 < abs(i - at) <= reach and min(text[min(i, at) : max(i, at) + 1]) >= 0]
        for at, reach in enumerate(reaches)
    ]
    near, sizes = word2vec_tasks.windows(text, reaches)
    assert [part.tolist() for part in np.split(near, np.cumsum(sizes)[:-1])] == expected


def test_words_and_their_thinning_are_gensims():
    from gensim.models import Word2Vec as Peer

    corpus = np.random.default_rng(0).zipf(1.5, (300, 10)).astype(str).tolist()
    peer = Peer(vector_size=4, min_count=3, sample=1e-2)
    peer.build_vocab(corpus)
    vocabulary = small(min_count=3).fit(corpus).vocabulary
    assert dict(zip(vocabulary, vocabulary.counts, strict=True)) == {
        w: peer.wv.get_vecattr(w, "count") for w in peer.wv.key_to_index
    }
    expected = [peer.wv.get_vecattr(word, "sample_int") / 2**32 for word in vocabulary]
    assert min(expected) < 0.2
    np.testing.assert_allclose(word2vec_text.keep_chances(vocabulary.counts, 1e-2), expected, atol=1e-8)
    assert small(max_vocab=4).fit(corpus).embeddings.words == vocabulary.words[:4]


def test_every_form_of_a_corpus_trains_the_same(tmp_path):
    corpus = sentences(30)
    lines = [" ".join(sentence) for sentence in corpus]
    expected = small().fit(corpus)
    (tmp_path / "a.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    (tmp_path / "a.csv").write_text("id;body\n" + "".join(f"7;{line}\n" for line in lines), "utf-16")
    for data in (lines, iter(corpus), tmp_path / "a.txt", str(tmp_path / "a.txt.gz")):
        assert_same(small().fit(data), expected)
    assert_same(small().fit(tmp_path / "a.csv", column="body", encoding="utf-16"), expected)
    validated = small(epochs=1).fit(tmp_path / "a.csv", lines[:3], column="body", encoding="utf-16")
    assert validated.history[0]["valid_loss"] > 0
    assert_same(small(tokenizer=Tokenizer(lowercase=True)).fit([line.upper() for line in lines]), expected)
    assert not np.array_equal(small(seed=1).fit(corpus).embeddings.vectors, expected.embeddings.vectors)


def test_a_tiny_corpus_trains_although_thinning_leaves_nothing():
    model = Word2Vec(min_count=1).fit(iter([["a", "b"]] * 3))
    assert all(record["loss"] > 0 for record in model.history)
    assert not np.array_equal(model.output_vectors, Word2Vec(min_count=1, lr=0).fit(["a b"]).output_vectors)
    assert Word2Vec(min_count=1).fit(["red fox"]).embeddings.words == ["red", "fox"]


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        ([], {}, "no words"),
        (["a b c"], {"min_count": 5}, "min_count=5 leaves 0 of the corpus's 3"),
        (["red", "fox"], {}, "no sentence of the corpus has two words"),
        (["a b", None], {}, "row 1 is missing"),
    ],
)
def test_a_corpus_with_nothing_to_learn_raises(corpus, options, message):
    model = small(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(corpus)
    with pytest.raises(NotFittedError):
        _ = model.embeddings


@pytest.mark.parametrize(
    "options",
    [
        *({name: bad} for name in ("dim", "window", "min_count", "negative", "epochs") for bad in (0, None, 2.5)),
        *({"mode": "sg"}, {"loss": "hs"}, {"sample": 1}, {"lr": -1}, {"window": 10**9}),
        {"negative": 10, "loss": "softmax"},
    ],
)
def test_bad_options_raise(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Word2Vec(**options)


def test_the_start_and_the_loss_do_not_depend_on_the_threads():
    corpus, runs = sentences(3000), {}
    for threads in (1, 4):
        pydl.set_num_threads(threads)
        runs[threads] = small(lr=0).fit(corpus), small().fit(corpus)
    assert_same(runs[1][0], runs[4][0])
    assert 0.9 / 12 < np.abs(runs[1][0].embeddings.vectors).max() <= 1 / 12
    assert runs[4][1].history[-1]["loss"] == pytest.approx(runs[1][1].history[-1]["loss"], rel=0.03)
    assert purity(runs[4][1]) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["skipgram", "cbow"])
def test_one_worker_trains_alike_on_both_devices(mode):
    cpu, gpu = (small(mode=mode, device=device).fit(sentences(20)) for device in ("cpu", "cuda"))
    # The devices differ only in the order of the steps of a word that is twice in a window.
    np.testing.assert_allclose(gpu.embeddings.vectors, cpu.embeddings.vectors, atol=0.02)
    assert gpu.history[-1]["loss"] == pytest.approx(cpu.history[-1]["loss"], rel=0.01)


def test_the_loss_is_a_mean_over_all_blocks(monkeypatch):
    monkeypatch.setattr(word2vec_tasks, "_LONGEST_BLOCK", 1024)
    model = small(loss="softmax", lr=0).fit(sentences(700))
    assert [record["loss"] for record in model.history] == pytest.approx([np.log(len(TOPICS) * SIZE)] * 2, rel=0.01)
    assert purity(small().fit(sentences(700))) == 1


def test_memory_does_not_follow_the_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(word2vec_tasks, "_LONGEST_BLOCK", 1 << 14)
    monkeypatch.setattr(word2vec_text, "_IN_MEMORY", 1 << 16)
    line = "aa bb " + "x " * 2000 + "\n"

    def peak(lines):
        (tmp_path / "corpus.txt").write_text(line * lines)
        tracemalloc.start()
        try:
            small(dim=1, window=1, sample=1e-6, epochs=1).fit(tmp_path / "corpus.txt")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(12_000) < 1.2 * peak(4000)


def test_no_room_for_the_ids_names_the_remedy(monkeypatch):
    monkeypatch.setattr(word2vec_text, "_IN_MEMORY", 100)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot keep the corpus's ids .* TMPDIR"):
            small().fit(sentences())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_partial_fit_adds_words_and_leaves_absent_ones_alone(tmp_path, device):
    first = small(lr=0.1, device=device).fit(sentences(80, "ab"))
    first.save(tmp_path / "model.safetensors")
    before = first.embeddings
    model = Word2Vec.load(tmp_path / "model.safetensors", device=device, min_count=2)
    assert_same(model, first)
    assert model.predict_context("a0") == first.predict_context("a0")
    model.partial_fit([*sentences(80, "bc"), ["rare", "b0"]])
    assert model.embeddings.words[: len(before)] == before.words
    assert sorted(model.embeddings.words[len(before) :]) == [f"c{i}" for i in range(SIZE)]
    assert model.vocabulary.counts.sum() == 160 * 6 + 1
    np.testing.assert_array_equal(model.embeddings["a0"], before["a0"])
    assert not np.array_equal(model.embeddings["b0"], before["b0"])
    assert purity(model) == 1
    assert [record["epoch"] for record in model.history] == [1, 2, 3, 4]


def test_a_saved_model_trains_on_as_the_original(tmp_path):
    model = small(tokenizer=Tokenizer(lowercase=True), max_vocab=14).partial_fit(sentences(20, "ab"))
    model.save(tmp_path / "model.safetensors")
    assert Embeddings.load(tmp_path / "model.safetensors").words == model.embeddings.words
    more = sentences(20, "AC")
    assert_same(Word2Vec.load(tmp_path / "model.safetensors").partial_fit(more), model.partial_fit(more))
    assert len(model.embeddings) == 14
    assert len(model.partial_fit(more, epochs=1).history) == 5
    assert_same(pickle.loads(pickle.dumps(model)), model)
    with pytest.raises(ValueError, match=r"cannot load .* shape"):
        Word2Vec.load(tmp_path / "model.safetensors", dim=5)
    with pytest.raises(ValueError, match="cannot go on with dim=5"):
        model.set_params(dim=5).partial_fit(more)
    assert model.fit(more).embeddings.dim == 5


@pytest.mark.parametrize(("mode", "loss"), KINDS)
def test_divergence_raises_and_leaves_the_model_as_it_was(device, mode, loss):
    model, expected = (small(mode=mode, loss=loss).fit(sentences(10)) for _ in range(2))
    pydl.set_num_threads(2)
    with pytest.raises(DivergenceError, match="learning rate below lr=1e"):
        model.set_params(lr=1e6, device=device).partial_fit(sentences(40, "de"))
    assert_same(model, expected)
    assert len(model.history) == 2


def test_a_corpus_cannot_bring_a_tokenizer_that_the_model_would_forget():
    lower = Tokenizer(lowercase=True)
    corpus = Corpus(["Red Fox", "red fox"], lower)
    with pytest.raises(ValueError, match="give the model that tokenizer"):
        small().fit(corpus)
    assert sorted(small(tokenizer=lower).fit(corpus).embeddings.words) == ["fox", "red"]


def test_ctrl_c_stops_a_long_fit():
    pydl.set_num_threads(2)
    model, timer = small(epochs=10**6), threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        model.fit(sentences(3000), callbacks=lambda _, record: record["epoch"] == 1 and timer.start())
    assert purity(model.set_params(epochs=5).fit(sentences())) == 1


def test_callbacks_see_each_epochs_vectors_and_can_stop(capsys):
    seen = []

    def watch(model, record):
        seen.append(model.embeddings.vectors)
        return record["epoch"] == 2

    model = small(epochs=5).fit(sentences(), callbacks=watch, verbose=True)
    assert len(seen) == len(model.history) == 2
    assert not np.array_equal(*seen)
    np.testing.assert_array_equal(seen[1], model.embeddings.vectors)
    assert f"epoch 2  loss {model.history[1]['loss']:.4f}" in capsys.readouterr().err


def test_a_checkpoint_resumes_to_the_same_model(tmp_path):
    def crash(_, record):
        if record["epoch"] == 2:
            raise RuntimeError("power cut")

    path, epochs = tmp_path / "run.safetensors", []
    with pytest.raises(RuntimeError, match="power cut"):
        small(epochs=4).fit(sentences(), checkpoint=path, callbacks=crash)
    with pytest.raises(ValueError, match="other data"):
        small(epochs=4).fit(sentences()[::-1], checkpoint=path)
    resumed = small(epochs=4).fit(
        sentences(), checkpoint=path, callbacks=lambda _, record: epochs.append(record["epoch"])
    )
    assert epochs == [3, 4]
    assert_same(resumed, small(epochs=4).fit(sentences()))


def test_validation_keeps_the_best_epoch():
    # These pairs cross the topics, so they get less likely as training goes on.
    valid, seen = ["a0 b0", "c1 d1 unknown", "a2 d2"], []
    model = small(loss="softmax", epochs=6)
    model.fit(sentences(), valid, patience=2, callbacks=lambda model, _: seen.append(model.embeddings))
    assert len(model.history) == 3
    np.testing.assert_array_equal(model.embeddings.vectors, seen[0].vectors)
    scores = model.embeddings.vectors.astype(np.float64) @ model.output_vectors.T
    logs = scores - np.log(np.exp(scores).sum(1, keepdims=True))
    pairs = np.array([model.vocabulary.ids(line.split()[:2]) for line in valid])
    assert model.history[0]["valid_loss"] == pytest.approx(-logs[pairs, pairs[:, ::-1]].mean(), rel=1e-5)


@pytest.mark.parametrize("one_line", [False, True])
def test_a_fraction_is_held_out(one_line):
    corpus = sentences(1000)
    model = small().fit([[word for sentence in corpus for word in sentence]] if one_line else corpus, 0.2)
    assert model.vocabulary.counts.sum() == pytest.approx(4800, abs=200)
    assert model.history[-1]["valid_loss"] == pytest.approx(model.history[-1]["loss"], rel=0.1)
    with pytest.raises(ValueError, match="between 0 and 1"):
        small().fit(corpus, 1.5)
