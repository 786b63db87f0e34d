import math

import numpy as np

from pydl.vision import write_idx


def test_06_depth(results):
    softmax, shallow, sigmoid, relu = results.values()
    assert 0.8 < softmax["accuracies"][-1] < shallow["accuracies"][-1]
    assert relu["accuracies"][-1] > max(0.9, sigmoid["accuracies"][-1] + 0.1)
    assert sigmoid["gradients"][0] < sigmoid["gradients"][-1] / 100
    assert relu["gradients"][0] > relu["gradients"][-1] / 10


def test_06_dropout(results):
    assert results[0.0]["training"] > results[0.5]["training"] + 0.1
    assert results[0.5]["test"] > results[0.0]["test"] + 0.03


def test_06_dropout_ensemble(results):
    exact, approximate = results.values()
    assert exact[-1] < exact[0] / 15
    assert 2 * exact[-1] < approximate[-1] < 0.05


def test_06_lenet(results):
    assert results["parameters"] == 61_706
    assert results["accuracy"] > 0.93


def test_08_one_hot(results):
    assert results == {"similarity": 0, "bags differ by": 0, "lookup differs by": 0}


def test_08_word_classes(results):
    for together in ("king queen boy aunt", "paris rome oslo", "france italy peru", "smiled wept", "puppy kitten"):
        assert any(set(together.split()) <= set(words) for words in results)
    assert not any(len({"king", "paris", "smiled", "puppy"} & set(words)) > 1 for words in results)


def test_08_word2vec(results):
    assert {"city", "sells"} <= set(results["paris"]["context"])
    assert set(results["paris"]["nearest"][:4]) <= {"france", "rome", "tokyo", "cairo", "lima", "oslo"}


def test_08_analogies(results):
    assert min(results.values()) > 0.9


def test_08_word_map(results):
    assert results["trustworthiness"] > 0.85


def test_09_smoothing(results):
    counts, smoothed, lstm = results.values()
    assert counts["impossible"] > 0.1
    assert smoothed["impossible"] == lstm["impossible"] == 0
    assert lstm["perplexity"] < smoothed["perplexity"] < counts["perplexity"] == math.inf


def test_09_gradients_in_time(results):
    assert results["RNN, large weights"] > 1e4
    assert max(results[name] for name in ("RNN, small weights", "LSTM, gate half shut", "GRU, gate half shut")) < 1e-9
    assert all(0.05 < results[f"{cell}, gate held open"] < 20 for cell in ("LSTM", "GRU"))


def test_09_clipping(results):
    assert not results["high rate"] < 0.7  # it may be NaN
    assert results["high rate, clipped"] < min(0.2, results["low rate"])


def test_09_lstm_by_hand(results):
    assert results["difference"] < 1e-5
    assert results["error"] < 0.1
    assert results["input gate rises by"] > 0.1
    assert results["forget gate rises by"] < -0.8


def test_10_generate(results):
    assert results[0.4] > max(0.4, results[1.5] + 0.2)


def test_10_sentiment(results):
    assert results["bag of words"] < 0.65
    assert results["LSTM"] > 0.95


def test_10_frames(results):
    assert results["CNN"] < 0.32
    assert results["CNN + LSTM"] > 0.95


def test_10_chatbot(results):
    assert results["accuracy"] > 0.95
    assert results["f1"] > 0.85
    assert results["replies"][1:] == [
        "I will look up the weather in Lisbon for tomorrow.",
        "For when?",
        "I will book a train to Cape Town for Friday.",
    ]


def test_10_attention(results):
    assert results["bleu"]["with attention"] > max(95, results["bleu"]["without"] + 5)
    # The encoder's state at a digit also knows the neighbours, so a word may look one place aside.
    assert abs(np.array(results["looks at"][:10]) - np.arange(10)[::-1]).mean() < 1


def test_images_come_from_a_folder_of_idx_files(run, tmp_path):
    labels = np.arange(200, dtype=np.uint8) % 10
    stripes = 255 * np.eye(10, dtype=np.uint8)[labels, :, None].repeat(10, axis=2)
    for split in ("train", "t10k"):
        write_idx(tmp_path / f"{split}-images-idx3-ubyte", stripes)
        write_idx(tmp_path / f"{split}-labels-idx1-ubyte", labels)
    assert run("04_backpropagation", "--data", tmp_path)["accuracy"] == 1


def test_sentences_come_from_a_text_file(run, tmp_path):
    path = tmp_path / "text.txt"
    path.write_text("\ufeff" + "un café noir\r\n\r\n" * 20, encoding="utf-8")
    assert sorted(run("08_word_classes", "--data", path)) == [["café"], ["noir"], ["un"]]


def test_the_chatbot_answers_a_file_of_messages(run, tmp_path):
    path = tmp_path / "messages.txt"
    path.write_text("I am hungry.\nSome soup, please\ntonight\n", encoding="utf-8")
    replies = run("10_chatbot", "--messages", path)["replies"]
    assert replies == ["Which dish?", "For when?", "I will order soup for tonight."]
