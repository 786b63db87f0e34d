import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.model_selection import cross_val_score

import pydl
from pydl.models import DivergenceError, Embeddings, NotFittedError, TextClassifier
from pydl.text import Tokenizer
from tests.reviews import FILLERS, TELLING, reviews, write_lines

TEXTS, LABELS = reviews()
HELD = reviews(30, seed=1)
SMALL = {
    "bag": {"dim": 10, "epochs": 5},
    **{
        name: {"dim": 8, "hidden": 8, "epochs": 6, "batch_size": 16, "lr": 0.05, "dropout": 0}
        for name in ("lstm", "gru", "cnn")
    },
}
every_encoder = pytest.mark.parametrize("encoder", SMALL)
both_kinds = pytest.mark.parametrize("encoder", ["bag", "cnn"])


def small(encoder="bag", **options):
    return TextClassifier(encoder, **{**SMALL[encoder], **options})


def assert_same(first, second):
    np.testing.assert_array_equal(first.predict_proba(HELD[0]), second.predict_proba(HELD[0]))


@every_encoder
def test_learns_and_survives_saving(encoder, device, tmp_path):
    model = small(encoder, device=device).fit(TEXTS, LABELS)
    assert model.network.output.weight.device.type == device
    assert model.score(*HELD) >= 0.9
    assert model.history[-1]["loss"] < model.history[0]["loss"] / 2
    model.save(tmp_path / "model")
    loaded = TextClassifier.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(HELD[0]), model.predict_proba(HELD[0]), atol=1e-5)


@every_encoder
def test_a_text_does_not_depend_on_its_neighbours(encoder):
    model = small(encoder, epochs=1, **({"layers": 2} if encoder == "gru" else {})).fit(TEXTS, LABELS)
    texts = ["the fine film " * 30, "", "dull unseen", "a"]
    alone = [model.predict_proba(text) for text in texts]
    np.testing.assert_allclose(model.predict_proba(texts), alone, atol=1e-6)


def test_a_recurrent_network_reads_each_text_in_both_directions():
    model = small("lstm", epochs=1).fit(TEXTS, LABELS)
    network = model.network
    words = network.embedding(pydl.tensor([*model.vocabulary.ids(["the", "dull", "film"]).tolist(), 0]))
    states = pydl.cat([network.forwards(words)[0], network.backwards(words.flip(0))[0]], 1)
    expected = network.output(states.amax(0)).softmax(0).numpy(force=True)
    np.testing.assert_allclose(model.predict_proba("The dull film"), expected, atol=1e-6)


def test_the_defaults_learn_from_a_handful():
    for encoder in SMALL:
        model = TextClassifier(encoder).fit(["good film", "bad film", "very good", "very bad"], [1, 0, 1, 0])
        assert model.predict(["Good!", "BAD"]) == [1, 0]


def test_ngrams_see_order_and_spelling():
    order = TextClassifier().fit(["dog bites man", "man bites dog"], ["usual", "news"])
    assert order.predict(["a man bites", "a dog bites"]) == ["news", "usual"]
    spelling = TextClassifier(char_ngrams=(3, 4)).fit(["walking", "talking", "slowly", "badly"], list("vvaa"))
    assert spelling.predict(["singing", "madly"]) == ["v", "a"]


def test_every_form_of_the_data_gives_the_same_model(tmp_path):
    expected = small().fit(TEXTS, LABELS)
    frame = pd.DataFrame({"review": TEXTS, "mood": LABELS}, index=np.arange(90)[::-1])
    table = tmp_path / "table.csv"
    table.write_text("Reviews;;\n\n" + frame.to_csv(sep=";") + ";;\n", encoding="utf-8-sig", newline="\r\n")
    lines = write_lines(tmp_path / "lines.txt", TEXTS, LABELS)
    lines.write_text(lines.read_text(), encoding="utf-8-sig")
    for model in (
        small().fit(frame["review"], frame["mood"]),
        small().fit(frame, text="review", label="mood"),
        small().fit(table, text="review", label="mood"),
        small().fit(str(lines)),
        small().fit((text.upper().split() for text in TEXTS), np.array(LABELS)),
    ):
        assert_same(model, expected)
        assert model.evaluate(lines)["accuracy"] == 1
        assert model.predict(lines) == LABELS
    remembering = small().fit(table, text="review", label="mood")
    assert remembering.predict(table) == remembering.predict(frame) == LABELS
    assert remembering.evaluate(table) == remembering.evaluate(frame)


def test_newlines_and_empty_texts_each_get_a_result():
    model = TextClassifier(lr=2, epochs=300).fit(["x", "y"], ["a", "b"])
    probabilities = model.predict_proba(["x", "x\n", "x\ny", "", "unseen"])
    assert probabilities.shape == (5, 2) and probabilities[0].tolist() == probabilities[1].tolist()
    assert probabilities[0, 0] > 0.99 and probabilities.max() <= 1
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)
    assert model.predict("x\n") == "a" and model.predict([]) == [] and model.predict_proba([]).shape == (0, 2)


@pytest.mark.parametrize("options", [{}, {"ngrams": 3, "char_ngrams": (2, 3)}, {"tokenizer": list}])
def test_one_text_gets_the_label_that_it_gets_in_a_list(options, device):
    model = small(epochs=1, lr=0.01, device=device, **options).fit(TEXTS, LABELS)
    texts = [*HELD[0], "", "Naïve, unseen!"]
    together = model.predict(texts)
    assert len(set(together)) > 1 and [model.predict(text) for text in texts] == together
    assert pickle.loads(pickle.dumps(model)).predict(texts[:1]) == together[:1]
    model.network.register_forward_hook(lambda module, inputs, scores: -scores)
    assert model.predict(texts[0]) == model.predict(texts)[0] != together[0]


def test_labels_come_back_as_they_went_in(tmp_path):
    small(class_weight={np.int64(7): 2}).fit(["x", "y"], np.array([7, 10])).save(tmp_path / "model")
    model = TextClassifier.load(tmp_path / "model")
    assert model.classes == model.predict(["x", "y"]) == [7, 10] and type(model.predict("x")) is int


def test_labels_joined_in_a_cell():
    assert small().fit(["x", "y"], ["a b", "b"], separator=" ").classes == ["a", "b"]
    assert small(multilabel=True).fit({"text": ["x", "y"], "label": ["a, b", "b"]}).classes == ["a", "b"]


def test_hundreds_of_sigmoids_train_under_the_defaults():
    tags = np.random.default_rng(0).integers(0, 400, (2000, 2))
    texts = [f"about w{first} and w{second}" for first, second in tags]
    assert TextClassifier(multilabel=True).fit(texts, tags.tolist()).score(["w3 w7", "about w9"], [[3, 7], 9]) == 1


def test_k_and_threshold_follow_the_probabilities():
    model = small(epochs=1, lr=0.1).fit(TEXTS, LABELS)
    for k, threshold in ((2, None), (None, 0.32), (2, 0.34), (-1, None), (9, 1.0)):
        expected = [
            [model.classes[i] for i in np.argsort(-row)[: None if k == -1 else k] if row[i] >= (threshold or 0)]
            for row in model.predict_proba(HELD[0])
        ]
        assert model.predict(HELD[0], k=k, threshold=threshold) == expected


def test_scores_are_those_of_scikit_learn():
    model = small().fit(TEXTS, LABELS)
    truth = [*HELD[1][:20], *HELD[1][:19:-1]]
    scores, predicted = model.evaluate(HELD[0], truth), model.predict(HELD[0])
    assert scores["accuracy"] == scores["precision"] == scores["recall"] == metrics.accuracy_score(truth, predicted) < 1
    assert scores["f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert list(scores["f1_by_class"].values()) == pytest.approx(metrics.f1_score(truth, predicted, average=None))
    assert scores["confusion"] == metrics.confusion_matrix(truth, predicted).tolist()
    assert scores["loss"] == pytest.approx(metrics.log_loss(truth, model.predict_proba(HELD[0])), rel=1e-4)
    with pytest.warns(UserWarning, match="'new' in row 1"):
        assert model.evaluate(["fine", "dull"], [["good", "odd"], "new"])["accuracy"] == 0.5


def mixed(count, seed):
    """Texts with any subset of the labels, and their array of 0 and 1."""
    rng = np.random.default_rng(seed)
    flags = rng.integers(0, 2, (count, 3))
    words = [
        [rng.choice(TELLING[name]) for name, flag in zip(sorted(TELLING), row, strict=True) if flag] for row in flags
    ]
    return [" ".join([*rng.choice(FILLERS, 2), *row]) for row in words], flags


@both_kinds
def test_multilabel(encoder, device):
    model = small(encoder, multilabel=True, epochs=10, device=device).fit(*mixed(150, 0))
    texts, flags = mixed(40, 1)
    assert model.predict(["the fine and dull film", "the film"], threshold=0.5) in ([[0, 1], []], [[1, 0], []])
    flags[:8] = 1 - flags[:8]
    scores, predicted = model.evaluate(texts, flags), model.predict_proba(texts) >= 0.5
    assert scores["precision"] == pytest.approx(metrics.precision_score(flags, predicted, average="micro"))
    assert scores["recall"] == pytest.approx(metrics.recall_score(flags, predicted, average="micro"))
    assert scores["f1"] == pytest.approx(metrics.f1_score(flags, predicted, average="macro"))


@both_kinds
@pytest.mark.parametrize(("weights", "share"), [(None, 0.1), ("balanced", 0.5), ({"rare": 27}, 0.75)])
def test_class_weights_shift_the_probability_of_an_ambiguous_text(encoder, weights, share):
    model = small(encoder, class_weight=weights, epochs=25).fit(["same"] * 200, (["rare"] + ["usual"] * 9) * 20)
    assert model.predict_proba("same")[0] == pytest.approx(share, abs=0.1)


@both_kinds
def test_pretrained_vectors_serve_words_that_training_lacked(encoder, tmp_path):
    words = [word for group in TELLING.values() for word in group]
    vectors = np.repeat(np.eye(3, 8), 3, 0)
    Embeddings([*words, "Superb", "dire"], [*vectors, vectors[0], vectors[3]]).save(tmp_path / "vectors.txt")
    model = small(encoder, dim=None, embeddings=tmp_path / "vectors.txt").fit(TEXTS, LABELS)
    model.save(tmp_path / "model")
    (tmp_path / "vectors.txt").unlink()
    model = TextClassifier.load(tmp_path / "model").partial_fit(["splendid", "dull", "weird"], list(TELLING), epochs=1)
    assert model.predict(["a superb film", "a dire film"]) == ["good", "bad"]
    with pytest.raises(ValueError, match="dim is 5, but the embeddings have 8"):
        small(encoder, dim=5, embeddings=Embeddings(words, vectors)).fit(TEXTS, LABELS)


@both_kinds
def test_partial_fit_learns_new_words_and_keeps_the_old(encoder, tmp_path):
    small(encoder).fit(TEXTS, LABELS).save(tmp_path / "model")
    model = TextClassifier.load(tmp_path / "model")
    before = model.predict_proba(HELD[0])
    model.set_params(lr=0).partial_fit(["zing zap", "meh"], ["good", "bad"], epochs=1)
    np.testing.assert_allclose(model.predict_proba(HELD[0]), before, atol=1e-6)
    model.set_params(lr=SMALL[encoder].get("lr")).partial_fit(
        [*TEXTS, *["zing", "meh"] * 9], [*LABELS, *["good", "bad"] * 9]
    )
    assert model.predict(["zing", "meh"]) == ["good", "bad"] and model.score(*HELD) >= 0.9
    unchanged = copy.deepcopy(model)
    with pytest.raises(ValueError, match="'new' in row 0 is not among"):
        model.partial_fit(["more words"], ["new"])
    assert_same(model, unchanged)
    with pytest.raises(ValueError, match="trained with dim="):
        model.set_params(dim=3).partial_fit(TEXTS, LABELS)


@both_kinds
def test_early_stopping_keeps_the_best_epoch(encoder):
    wrong = (HELD[0], HELD[1][1:] + HELD[1][:1])
    model = small(encoder, epochs=20).fit(TEXTS, LABELS, valid=wrong, patience=2)
    best = max(model.history, key=lambda record: (record["valid_accuracy"], -record["valid_loss"]))
    assert len(model.history) == best["epoch"] + 2 < 20
    assert model.evaluate(*wrong)["loss"] == pytest.approx(best["valid_loss"])
    assert small(encoder).fit(TEXTS, LABELS, valid=0.2).history[-1]["valid_accuracy"] > 0.8


@both_kinds
def test_a_checkpoint_resumes_to_the_same_bits(encoder, tmp_path):
    def crash(model, record):
        if record["epoch"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        small(encoder).fit(TEXTS, LABELS, checkpoint=tmp_path / "run", callbacks=crash)
    epochs = []
    resumed = small(encoder).fit(
        TEXTS, LABELS, checkpoint=tmp_path / "run", callbacks=lambda _, r: epochs.append(r["epoch"])
    )
    assert epochs[0] == 3
    assert_same(resumed, small(encoder).fit(TEXTS, LABELS))


@both_kinds
def test_a_checkpoint_belongs_to_its_pretrained_vectors(encoder, tmp_path):
    def fit(vectors):
        model = small(encoder, dim=None, epochs=1, embeddings=Embeddings(["fine", "dull"], vectors))
        return model.fit(TEXTS, LABELS, checkpoint=tmp_path / "run")

    assert_same(fit(np.eye(2)), fit(np.eye(2)))
    with pytest.raises(ValueError, match="from a run with another network"):
        fit(-np.eye(2))


@pytest.mark.parametrize(
    "change", [{"dropout": 0}, {"multilabel": False}, {"embeddings": Embeddings(["fine"], np.ones((1, 10)))}]
)
def test_further_training_refuses_options_that_it_would_ignore(change):
    model = small("bag", dropout=0.1, multilabel=True, epochs=1).fit(TEXTS, LABELS)
    with pytest.raises(ValueError, match=f"{next(iter(change))}.*takes a new fit"):
        model.set_params(**change).partial_fit(TEXTS, LABELS)


def test_the_file_holds_only_touched_rows(tmp_path):
    model = TextClassifier(dim=100).fit(["a b", "a c"], [0, 1])
    # The end, three words, the bigram that both texts start with, the other bigrams of each, and the zeros.
    assert model.network.embedding.weight.shape == (8, 100)
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 50_000


def test_further_training_parts_the_ngrams_that_shared_a_row():
    model = TextClassifier(lr=0).fit(["a b c", "x"], [0, 1])
    before, rows = model.predict_proba(["a b", "b c", "x"]), len(model.network.embedding.weight)
    model.partial_fit(["a b"], [1])
    # Its first two bigrams leave the row of the first text, and its last one is new.
    assert len(model.network.embedding.weight) == rows + 3
    np.testing.assert_array_equal(model.predict_proba(["b c", "x"]), before[1:])


def test_the_tokenizer_is_saved(tmp_path):
    small(tokenizer=Tokenizer()).fit(["US", "us"], ["country", "pronoun"]).save(tmp_path / "model")
    model = TextClassifier.load(tmp_path / "model")
    assert model.tokenizer == Tokenizer() and model.predict(["US", "us"]) == ["country", "pronoun"]
    small(tokenizer=list).fit(["aa", "bb"], ["a", "b"]).save(tmp_path / "model")
    with pytest.raises(ValueError, match="pass tokenizer="):
        TextClassifier.load(tmp_path / "model")
    assert TextClassifier.load(tmp_path / "model", tokenizer=list).predict("bbb") == "b"


def test_initial_weights_do_not_depend_on_the_threads(threads):
    tables = []
    for count in (1, 2, 10):
        threads(count)
        tables.append(small(lr=0, dim=100).fit(TEXTS, LABELS).network.embedding.weight.numpy(force=True))
    assert all(np.array_equal(table, tables[0]) for table in tables)
    assert np.abs(tables[0]).max() <= 0.01 and np.count_nonzero(tables[0][:-1]) == tables[0][:-1].size


@both_kinds
def test_divergence_leaves_no_model(encoder, threads):
    threads(2)
    model = small(encoder, lr=1e6)
    with pytest.raises(DivergenceError, match="learning rate"):
        model.fit(TEXTS, LABELS)
    with pytest.raises(NotFittedError):
        model.predict("fine")


def test_suspicious_labels_draw_a_warning(tmp_path, threads):
    threads(8)
    with pytest.warns(UserWarning, match="only one class"):
        assert small().fit(write_lines(tmp_path / "one.txt", ["x"], ["a"])).predict("y") == "a"
    with pytest.warns(UserWarning, match="nearly every label is unique .* 'a,x'"):
        small().fit(write_lines(tmp_path / "commas.txt", ["y"], ["a,x"]))
    with pytest.warns(UserWarning, match="'Good' and 'good' look alike"):
        small().fit(TEXTS, [*LABELS[:-1], "Good"])


def test_scikit_learn_and_pickle():
    assert cross_val_score(small(epochs=10), TEXTS, LABELS, cv=3).min() >= 0.9
    assert cross_val_score(small(), pd.Series(TEXTS), LABELS, cv=2, scoring="neg_log_loss").min() > -0.7
    model = small().fit(TEXTS, LABELS)
    assert_same(pickle.loads(pickle.dumps(model)), model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "bert"}, "encoder must be one of"),
        ({"hidden": 5}, "hidden does not apply to encoder='bag'"),
        ({"encoder": "lstm", "ngrams": 2}, "ngrams does not apply"),
        ({"class_weight": [1, 2]}, "class_weight must be"),
        ({"class_weight": {"a": -1}}, "class_weight of 'a'"),
        ({"dim": 0}, "dim must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        TextClassifier(**options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a", None, "c"], [0, 1, 0]), "text in row 1 is missing"),
        (([*TEXTS, np.nan], [*LABELS, "bad"], 0.5), "text in row 90 is missing"),
        ((["a", "b"], pd.Series(["x", None])), "label in row 1 is missing"),
        ((["a", "b"], [["x"], []]), "row 1 has no label"),
        ((["a", "b"], [0, 1, 0]), "2 texts and 3 labels"),
        (([], []), "0 texts"),
    ],
)
def test_bad_data(arguments, message):
    with pytest.raises(ValueError, match=message):
        small().fit(*arguments)
