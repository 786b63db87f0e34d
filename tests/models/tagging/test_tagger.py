import numpy as np
import pandas as pd
import pytest
from seqeval.metrics import f1_score

from pydl.metrics import convert_tags
from pydl.models import DivergenceError, Embeddings, NotFittedError, Tagger
from pydl.text import Tokenizer
from tests.tagged import SMALL, entities, speech, write_conll, write_conllu

TRAIN, TEST = entities(), entities(15, seed=1)
ENCODERS, LOSSES = list(SMALL), ["sentence", "word", "hinge"]


def small(encoder="features", **options):
    return Tagger(encoder, **{**SMALL[encoder], "epochs": 12, "dropout": 0.1, **options})


@pytest.fixture(scope="module")
def model():
    return small().fit(*TRAIN)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("encoder", ENCODERS)
def test_each_model_learns_and_survives_a_file(encoder, loss, tmp_path):
    model = small(encoder, loss=loss, epochs=20).fit(*TRAIN)
    predicted = model.predict(TEST[0])
    assert predicted == TEST[1]
    assert [model.predict([sentence])[0] for sentence in TEST[0]] == predicted
    model.save(tmp_path / "model")
    assert Tagger.load(tmp_path / "model").predict(TEST[0]) == predicted


@pytest.mark.gpu
@pytest.mark.parametrize(("encoder", "loss"), [("features", "hinge"), ("window", "word"), ("lstm", "sentence")])
def test_a_gpu_trains_as_the_cpu_does(encoder, loss, tmp_path):
    # Steps of one shape are replayed as a graph, which must not carry one batch's lengths into the next.
    data = [["a", "b", "c"], ["d"], ["a", "b"], ["c", "d"]] * 3, [["X", "Y", "X"], ["Y"], ["X", "Y"], ["X", "Y"]] * 3
    cpu, gpu = (
        small(encoder, loss=loss, epochs=1, batch_size=2, dropout=0, device=device).fit(*data)
        for device in ("cpu", "cuda")
    )
    assert gpu.history[0]["loss"] == pytest.approx(cpu.history[0]["loss"], rel=1e-3)
    gpu.save(tmp_path / "model")
    assert gpu.predict(data[0][:4]) == Tagger.load(tmp_path / "model").predict(data[0][:4])


@pytest.mark.parametrize("scheme", ["IO", "IOB1", "IOB2", "BIOES", "BILOU"])
def test_tags_come_back_in_the_scheme_of_the_training_data(scheme):
    model = small().fit(*entities(scheme=scheme))
    sentences, tags = entities(15, scheme, seed=1)
    assert (model.tag_scheme, model.predict(sentences)) == (scheme, tags)
    scores = model.evaluate(*TEST)
    assert scores["accuracy"] == 1 and (scores["f1"] == 1) == (scheme != "IO")


@pytest.mark.parametrize("loss", ["sentence", "hinge"])
def test_a_file_without_sentence_breaks_is_learnt(loss):
    words, tags = ([[item for row in rows for item in row]] for rows in entities(400))
    model = small(loss=loss, batch_size=1, epochs=3).fit(words, tags)
    assert model.score(words, tags) == 1


@pytest.mark.parametrize("loss", LOSSES)
def test_a_barely_trained_model_gives_legal_sequences(loss):
    model = small("window", loss=loss, epochs=1, lr=1e-9).fit(*entities(scheme="BIOES"))
    predicted = model.predict(TEST[0])
    assert predicted == [convert_tags(tags, "BIOES") for tags in predicted] and len(set().union(*predicted)) > 2


def test_scores_are_seqevals():
    model = small(epochs=1, lr=0.05).fit(*entities(10))
    scores = model.evaluate(*TEST)
    assert 0 < scores["f1"] < 1 and scores["f1"] == pytest.approx(f1_score(TEST[1], model.predict(TEST[0])))
    assert (scores["mode"], list(scores["by_type"]), model.score(*TEST)) == ("conlleval", ["LOC", "PER"], scores["f1"])


@pytest.mark.parametrize("encoder", ENCODERS)
def test_odd_sentences(encoder):
    model = small(encoder, epochs=1).fit([[], *TRAIN[0]], [[], *TRAIN[1]])
    sentences = [[], ["\U0001f600", "x" * 3000], "", ["Ann"] * 5000, np.array(["a b"])]
    assert list(map(len, model.predict(sentences))) == [0, 2, 0, 5000, 1]
    assert (model.predict([]), model.predict(""), model.predict_proba([]), model.annotate(" ")) == ([], [], [], [])
    shares = model.predict_proba(sentences)
    assert [share.shape for share in shares] == [(length, 5) for length in (0, 2, 0, 5000, 1)]
    np.testing.assert_allclose(np.concatenate(shares).sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba([sentences[1]])[0], shares[1], atol=1e-5)


def test_raw_text(model):
    text = "they didn't see Bob\nRay\n\n  Ann lives in New York."
    assert model.entities(text) == [("Bob\nRay", "PER", 16, 23), ("Ann", "PER", 27, 30), ("New York", "LOC", 40, 48)]
    assert model.annotate(text)[0][1:] == [("did", "O"), ("n't", "O"), ("see", "O"), ("Bob", "B-PER"), ("Ray", "I-PER")]
    assert model.annotate(text, offsets=True)[1][-1] == (".", "O", 48, 49)
    assert model.predict("Oslo is far") == ["B-LOC", "O", "O"]
    assert model.classes[model.marginals("Oslo is far")[0].argmax()] == "B-LOC"


def test_a_tokenizer_divides_strings_and_raw_text(tmp_path):
    small(tokenizer=Tokenizer(lowercase=True, punctuation="split")).fit(*TRAIN).save(tmp_path / "model")
    model = Tagger.load(tmp_path / "model")
    assert model.predict("ANN lives in rome.") == ["B-PER", "O", "O", "B-LOC", "O"]
    assert [token for token, _ in model.annotate("It didn't")[0]] == ["It", "didn", "'", "t"]


def test_files_frames_and_strings_train_alike(model, tmp_path):
    frame = pd.DataFrame({"tokens": TRAIN[0], "ner": TRAIN[1]}, index=range(100, 160))
    others = [
        small().fit(write_conll(tmp_path / "train", *TRAIN)),
        small().fit(frame, column="ner"),
        small().fit(frame["tokens"].map(" ".join), frame["ner"].map(" ".join)),
    ]
    assert all(other.history[-1]["loss"] == model.history[-1]["loss"] for other in others)
    assert others[1].score(frame) == 1 and model.predict(tmp_path / "train") == model.predict(frame) == TRAIN[1]


def test_plain_tags(tmp_path):
    path = write_conllu(tmp_path / "train.conllu", *speech())
    small().fit(path, column="xpos").save(tmp_path / "model")
    model = Tagger.load(tmp_path / "model")
    assert (
        model.classes == ["P", "X"] and model.evaluate(path).keys() == {"accuracy", "tokens"} and model.score(path) == 1
    )
    with pytest.raises(ValueError, match="plain tags"):
        model.entities("Ann")
    with pytest.raises(ValueError, match="knows none of these tags"):
        model.evaluate([["a"]], [["NOUN"]])


def test_integers_stay_integers(tmp_path):
    small().fit([["a", "b"]] * 9, np.array([[7, 0]] * 9)).save(tmp_path / "model")
    tags = Tagger.load(tmp_path / "model").predict("a b")
    assert tags == [7, 0] and type(tags[0]) is int


@pytest.mark.parametrize(
    "features",
    [
        lambda tokens, at: [f"last={tokens[-1]}"],
        lambda tokens, at: {"last": tokens[-1], "never": False},
        lambda tokens, at: {"sign": 2.0 if tokens[-1] == "yes" else -2.0},
    ],
)
def test_a_feature_function_sees_beyond_the_window(features, tmp_path):
    sentences = [f"a b c d {last}" for last in ("yes", "no")] * 10
    tags = ["Y O O O O", "N O O O O"] * 10
    assert small(loss="word").fit(sentences, tags).score(sentences, tags) == 0.9
    small(loss="word", features=features).fit(sentences, tags).save(tmp_path / "model")
    assert Tagger.load(tmp_path / "model", features=features).score(sentences, tags) == 1
    with pytest.raises(ValueError, match="pass features=that_function"):
        Tagger.load(tmp_path / "model")


@pytest.mark.parametrize("encoder", ["window", "lstm"])
def test_pretrained_vectors_serve_unseen_and_cased_words(encoder, tmp_path):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefgh"), 6)) for _ in range(100)]
    sides = np.arange(100) % 2
    table = Embeddings([*words, words[99].upper()], np.append(sides, 0)[:, None] + rng.normal(0, 0.05, (101, 8)))
    small(encoder, embeddings=table).fit([[word.title()] for word in words[:80]], sides[:80, None]).save(
        tmp_path / "model"
    )
    model = Tagger.load(tmp_path / "model")
    assert model.predict([word.title() for word in words[80:]]) == sides[80:, None].tolist()
    assert model.predict(words[99].upper()) == [0]


@pytest.mark.parametrize(("encoder", "loss"), [("features", "hinge"), ("lstm", "sentence")])
def test_further_training_keeps_the_old_and_adds_words_and_types(encoder, loss, tmp_path):
    small(encoder, loss=loss, epochs=20).fit(*TRAIN).save(tmp_path / "model")
    more = [["Acme", "sells", "it"]] * 20, [["S-ORG", "O", "O"]] * 20
    model = Tagger.load(tmp_path / "model", lr=0).partial_fit(*more, epochs=1)
    assert model.predict(TEST[0]) == TEST[1]
    model.set_params(lr=None).partial_fit(TRAIN[0] + more[0], TRAIN[1] + more[1])
    assert model.predict("Acme sells it") == ["B-ORG", "O", "O"] and len(model.history) == 41
    with pytest.raises(ValueError, match="trained with loss="):
        model.set_params(loss="word").partial_fit(*more)


@pytest.mark.parametrize("encoder", ["features", "lstm"])
def test_a_resumed_run_ends_as_an_unbroken_one(encoder, tmp_path):
    run = {"valid": 0.2, "checkpoint": tmp_path / "checkpoint"}
    small(encoder, epochs=3).fit(*TRAIN, callbacks=lambda *_: True, **run)
    resumed, unbroken = small(encoder, epochs=3).fit(*TRAIN, **run), small(encoder, epochs=3).fit(*TRAIN, valid=0.2)
    assert [record["valid_f1"] for record in resumed.history] == [record["valid_f1"] for record in unbroken.history]
    assert np.array_equal(resumed.predict_proba("Ann is far"), unbroken.predict_proba("Ann is far"))


def test_a_failed_fit_leaves_the_model_as_it_was():
    model = small().fit(*TRAIN)
    with pytest.raises(DivergenceError, match="lr="):
        model.set_params(lr=1e12).partial_fit([["new", "Acme"], ["new", "Acme"]], [["O", "B-ORG"], ["B-ORG", "O"]])
    assert model.predict(TEST[0]) == TEST[1] and "B-ORG" not in model.classes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "crf"}, "encoder must be one of"),
        ({"encoder": "features", "embeddings": "vectors.bin"}, "embeddings does not apply"),
        ({"features": max}, "features does not apply"),
        ({"window": 3}, "window does not apply"),
        ({"encoder": "window", "window": 4}, "must be odd"),
        ({"beam": 3}, "beam does not apply"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        Tagger(**options)


@pytest.mark.parametrize(
    ("sentences", "tags", "message"),
    [
        (["a", "b c"], ["O", "O"], "row 1 has 2 tokens and 1 tags"),
        (["a", "b"], ["O"], "2 sentences and 1 lists"),
        (["a", None], ["O", "O"], "row 1 is missing"),
        ([["a", 3]], ["O O"], "row 0 holds"),
        ([["a", ""]], ["O O"], "token 1 in row 0 is empty"),
        (["a"], None, "tags are missing"),
        ([[]], [[]], "no tagged tokens"),
        (["a b"], ["B-X 0"], "'0' is no entity tag.*scheme='plain'"),
        ([["a"] * 5000], [list(range(5000))], "5000 different tags"),
    ],
)
def test_bad_data(sentences, tags, message):
    with pytest.raises((TypeError, ValueError), match=message):
        small().fit(sentences, tags)


def test_what_a_model_cannot_do():
    with pytest.raises(NotFittedError):
        Tagger().predict("a")
    with pytest.raises(ValueError, match="SVM gives no probabilities"):
        small(loss="hinge", epochs=1).fit(*TRAIN).predict_proba("a")
    with pytest.raises(TypeError, match="must return a list of strings or a dict"):
        small(features=lambda tokens, at: tokens[at]).fit(*TRAIN)
