import os
import pickle
import signal
import threading

import numpy as np
import pytest
import sacrebleu

import pydl
from pydl.models import NGramLM, NotFittedError, PhraseTranslator
from pydl.text import Tokenizer
from tests.aligned import damaged, pairs, threads, write_lines

TRAIN, VALID, TEST = (pairs(count, seed)[:2] for seed, count in enumerate((300, 100, 40)))


@pytest.fixture(scope="module")
def model():
    return PhraseTranslator(order=3).fit(*TRAIN)


def test_new_sentences_are_translated_and_reordered(model):
    assert model.predict(TEST[0]) == TEST[1]
    assert model.evaluate(*TEST)["bleu"] == pytest.approx(100)
    assert model.predict("the red cat sees dog .") == "ku mm t1 pe !"
    assert model.nbest("the red cat sees dog .", 3)[0][0] == "ku mm t1 pe !"


def test_single_words_are_reordered_only_within_the_limit():
    model = PhraseTranslator(max_phrase=1, order=3).fit(*TRAIN)
    assert model.predict("red cat sees dog .") == "ku mm t1 pe !"
    assert model.set_params(distortion_limit=0).predict("red cat sees dog .") == "mm ku t1 pe !"


def test_unknown_words_and_empty_lines(model):
    assert model.predict(["cat sees Ölçer .", "", " ", "</s>", "<s>"]) == ["ku t1 Ölçer !", "", "", "</s>", "<s>"]
    assert model.nbest("") == [("", 0)]
    assert model.predict([]) == []


def test_the_language_models_markers_are_ordinary_words():
    model = PhraseTranslator().fit(["a b", "", "c"], ["<s> </s>", "x", ""], alignments=["0-0 1-1", "", ""])
    assert model.predict("a b") == "<s> </s>"
    assert PhraseTranslator().fit(["a"], ["b"], alignments=[""]).predict("a") == "a"


def test_a_very_long_line(model):
    sources, targets, _ = pairs(1700, seed=5)
    line = " ".join(sources)
    assert len(line.split()) > 10_000
    first, translation, last = model.predict(["cat", line, "dog"], beam=5)
    assert (first, last) == ("ku", "pe")
    assert sacrebleu.corpus_bleu([translation], [[" ".join(targets)]], tokenize="none").score > 95
    found = model.nbest(" ".join(sources[:60]), 8, beam=5)
    assert found[0][0] == model.predict(" ".join(sources[:60]), beam=5)
    assert len(dict(found)) == 8 and (np.diff([score for _, score in found]) < 1e-3).all()


def test_tuning_repairs_bad_weights_and_reports_true_bleu():
    valid = [[f"Name{row} {line}" for row, line in enumerate(side)] for side in VALID]
    model, scores = PhraseTranslator(max_phrase=2, order=3, beam=20).fit(*TRAIN), []
    model.weights |= {"words": -6, "language_model": 0, "distortion": 0.3}

    def score(model, record):
        scores.append(sacrebleu.corpus_bleu(model.predict(valid[0]), [valid[1]], tokenize="none").score)

    model.partial_fit(["cat"], ["ku"], valid, callbacks=score)
    reported = [record["valid_bleu"] for record in model.history[1:]]
    assert scores == pytest.approx(np.maximum.accumulate(reported), abs=1e-3)
    assert scores[0] < 70 and scores[-1] > 95


def test_a_callback_ends_the_tuning():
    model = PhraseTranslator(order=2).fit(*TRAIN)
    model.weights["words"] = -9
    assert len(model.partial_fit(*TEST, VALID, callbacks=lambda model, record: True).history) == 2


def test_a_seed_gives_the_same_model_on_any_threads():
    targets = [" ".join(line.split()[row % 3 :]) for row, line in enumerate(TRAIN[1])]
    results = []
    for count in (1, 3):
        with threads(count):
            model = PhraseTranslator(beam=10, tuning_rounds=2).fit(TRAIN[0], targets, 0.2)
            results.append((model.weights, model.nbest(TEST[0], 5)))
    assert results[0] == results[1]
    assert model.weights != PhraseTranslator().weights


def test_saving_and_training_further(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = PhraseTranslator.load(tmp_path / "model")
    assert loaded.nbest(TEST[0]) == model.nbest(TEST[0]) == pickle.loads(pickle.dumps(model)).nbest(TEST[0])
    loaded.partial_fit(["tiny cat sees dog .", "dog bites tiny goat ."] * 2, ["ku 77 t1 pe !", "pe t2 vy 77 !"] * 2)
    assert loaded.predict(["tiny cat calls bear .", *TEST[0]]) == ["ku 77 t4 qo !", *TEST[1]]
    assert model.predict("tiny") == "tiny"


def test_a_damaged_file_is_refused_or_harmless(tmp_path):
    saved, refused = pickle.dumps(PhraseTranslator(order=3, beam=5).fit(*TEST)._document()), 0
    for seed in range(250):
        document = pickle.loads(saved)
        damaged(document["state"], seed)
        pydl.save(document, tmp_path / "model")
        try:
            loaded = PhraseTranslator.load(tmp_path / "model")
        except ValueError:
            refused += 1
        else:
            assert len(loaded.nbest(TEST[0][:9], 3)) == 9 and list(loaded.phrases("cat"))
    assert refused > 100


def test_a_language_model_of_other_text(tmp_path):
    with pytest.warns(UserWarning, match="discounts"):
        NGramLM(2).fit(["y"] * 9 + ["x"]).save(tmp_path / "model.arpa")
    data, links = (["a"] * 3, ["x", "x", "y"]), ["0-0"] * 3
    assert PhraseTranslator().fit(*data, alignments=links).predict("a") == "x"
    model = PhraseTranslator().fit(*data, alignments=links, language_model=NGramLM.load(tmp_path / "model.arpa"))
    model.weights["language_model"] = 5
    model.save(tmp_path / "model")
    assert PhraseTranslator.load(tmp_path / "model").partial_fit(*data, alignments=links).predict("a") == "y"


def test_files_and_tokenizers(tmp_path):
    source = write_lines(tmp_path / "source", [line.upper().replace(" .", ".") for line in TRAIN[0]])
    target = write_lines(tmp_path / "target", TRAIN[1])
    model = PhraseTranslator(tokenizer=Tokenizer(lowercase=True, punctuation="split")).fit(str(source), str(target))
    assert model.predict("Red cat sees dog.") == "ku mm t1 pe !"
    assert model.predict(source, beam=5) == TRAIN[1]


def test_ctrl_c_stops_a_long_translation(model):
    """The whole would take many minutes."""
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.predict([" ".join(TRAIN[0] * 100)], beam=1000)
    timer.join()
    assert model.predict("cat") == "ku"


def test_mistakes(model):
    with pytest.raises(NotFittedError):
        PhraseTranslator().predict("a")
    for options in ({"max_phrase": 33}, {"order": 0}, {"beam": 0}, {"beam": 10**9}, {"distortion_limit": -1}):
        with pytest.raises(ValueError, match=next(iter(options))):
            PhraseTranslator(**options)
    with pytest.raises(ValueError, match="2 sentences, but the target has 1"):
        model.fit(["a", "b"], ["c"])
    with pytest.raises(ValueError, match="the link 0-1 is outside"):
        model.fit(["a"], ["c"], alignments=["0-1"])
    with pytest.raises(TypeError, match="checkpoint"):
        model.fit(*TRAIN, checkpoint="file")
    assert model.predict("cat") == "ku"
    other = pickle.loads(pickle.dumps(model))
    other.weights["words"] = float("nan")
    with pytest.raises(ValueError, match="weight of words"):
        other.predict("cat")


def test_given_links_do_not_shift_past_an_empty_token():
    with pytest.raises(ValueError, match="empty token"):
        PhraseTranslator().fit([["", "a", "b"]], ["x"], alignments=["1-0"])


def test_several_references_are_not_taken_for_tokens_nor_the_reverse(model):
    with pytest.raises(ValueError, match="looks like several"):
        PhraseTranslator().fit(*TRAIN, valid=(VALID[0], [[text, text] for text in VALID[1]]))
    sources, targets = [*TEST[0], "x"], [*(text.split() for text in TEST[1]), ["New York"]]
    assert model.evaluate(sources, targets) == model.evaluate(sources, list(map(" ".join, targets)))
