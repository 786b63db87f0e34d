import math
import pickle
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest

import pydl
from pydl.models import NGramLM
from pydl.text import Tokenizer
from tests.sentences import chain, write_lines, zipf

pytestmark = pytest.mark.filterwarnings("ignore:the counts of")


class KneserNey:
    """The textbook's formulas, on dictionaries."""

    def __init__(self, sentences, order):
        padded = [("<s>", *sentence.split(), "</s>") for sentence in sentences]
        raw = Counter(s[i : i + n] for s in padded for n in range(1, order + 1) for i in range(len(s) - n + 1))
        continued = Counter(gram[1:] for gram in raw)
        del raw["<s>",]
        self.after = defaultdict(dict)
        seen = Counter()
        for gram, count in raw.items():
            count = count if len(gram) == order or gram[0] == "<s>" else continued[gram]
            self.after[gram[:-1]][gram[-1]] = count
            seen[len(gram), count] += 1
        self.discounts = {}
        for n in range(1, order + 1):
            y = seen[n, 1] / (seen[n, 1] + 2 * seen[n, 2])
            self.discounts[n] = [0, *(k - (k + 1) * y * seen[n, k + 1] / seen[n, k] for k in (1, 2, 3))]
        self.order, self.words = order, {"<unk>", *self.after[()]}

    def chance(self, context, word):
        lower = self.chance(context[1:], word) if context else 1 / len(self.words)
        if not (counts := self.after.get(context)):
            return lower
        discount = self.discounts[len(context) + 1]
        count, freed = counts.get(word, 0), sum(discount[min(each, 3)] for each in counts.values())
        return (count - discount[min(count, 3)] + freed * lower) / sum(counts.values())

    def score(self, sentence):
        words = ("<s>", *(word if word in self.words else "<unk>" for word in sentence.split()), "</s>")
        contexts = (words[max(0, i - self.order + 1) : i] for i in range(1, len(words)))
        return sum(math.log10(self.chance(context, word)) for context, word in zip(contexts, words[1:], strict=True))


@pytest.mark.parametrize("order", [1, 2, 3, 5])
@pytest.mark.parametrize("unknown", ["w7", "<unk>"])
def test_scores_follow_the_formulas(order, unknown):
    text = [" ".join(unknown if word == "w7" else word for word in line.split()) for line in zipf(600)]
    with warnings.catch_warnings(action="error"):
        model = NGramLM(order).fit(text)
    oracle, test = KneserNey(text, order), [*zipf(40, seed=1), *text[:10], "w1 never w1"]
    expected = [oracle.score(sentence) for sentence in test]
    np.testing.assert_allclose(model.score(test), expected, rtol=2e-6)
    assert [model.score(sentence) for sentence in test] == pytest.approx(expected, rel=2e-6)
    context = ("<s>", "w1", "w2")[max(0, 4 - order) :]
    chances = {word: oracle.chance(context, word) for word in oracle.words}
    assert dict(model.next_words("w1 w2", None)) == pytest.approx(chances, rel=1e-5)


def test_word_by_word_scores_equal_those_of_a_long_text_on_any_number_of_threads():
    text, before = zipf(12_000), pydl.get_num_threads()
    scores = []
    try:
        for threads in (1, 3):
            pydl.set_num_threads(threads)
            model = NGramLM(4).fit(text[:8000])
            scores.append(model.score(text))
    finally:
        pydl.set_num_threads(before)
    np.testing.assert_array_equal(*scores)
    for sentence, expected in zip(text[7000:9000], scores[0][7000:9000], strict=True):
        total, (_, state) = 0, model._ngrams.advance([-1] * 3, model.vocabulary["<s>"])
        for word in model.vocabulary.ids([*sentence.split(), "</s>"], unknown=0):
            score, state = model._ngrams.advance(state, word)
            total += score
        assert total == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("order", "smoothing"), [(1, None), (2, "kneser-ney"), (5, "kneser-ney"), (9, None)])
def test_scores_stay_the_same_once_a_model_has_scored_enough_for_its_hash_tables(order, smoothing):
    text = zipf(6000)
    model = NGramLM(order, smoothing=smoothing).fit(text[:5900])
    test = ["", " ".join(text[:20]), *text[5800:], "never seen"]
    first = [pickle.loads(pickle.dumps(model)).score(test[start : start + 51]) for start in range(0, len(test), 51)]
    model.score(text * order)
    np.testing.assert_array_equal(model.score(test), np.concatenate(first))
    assert [model.score(sentence) for sentence in test] == pytest.approx(np.concatenate(first), rel=1e-12)


def test_threads_score_alike_while_one_of_them_builds_the_hash_tables():
    text = zipf(6000)
    model = NGramLM(5).fit(text)
    expected = pickle.loads(pickle.dumps(model)).score(text)
    with ThreadPoolExecutor(8) as pool:
        for scores in pool.map(model.score, [text] * 16):
            np.testing.assert_array_equal(scores, expected)


def test_a_lone_sentence_follows_every_change_of_its_model():
    model, options = NGramLM(2).fit(["a b", "b c"]), {"lowercase": False}
    scores = []
    for change in (
        lambda: None,
        lambda: setattr(model, "tokenizer", Tokenizer(lowercase=True)),
        lambda: model.partial_fit(["a d"]),
        lambda: model.set_params(tokenizer=options),
        lambda: options.update(lowercase=True),
        lambda: model.set_params(tokenizer=None, unit="char").fit(["A d"]),
    ):
        change()
        scores.append(model.score("A d"))
        assert scores[-1] == pytest.approx(model.score(["A d"])[0])
        assert scores[-1] == pickle.loads(pickle.dumps(model)).score("A d")
    assert (np.diff(scores) != 0).all()


@pytest.mark.parametrize("order", [3, 9])
def test_a_tiny_text_falls_back_with_one_warning_and_every_context_sums_to_one(order):
    with pytest.warns(UserWarning, match=r"0\.5, 1 and 1\.5") as caught:
        model = NGramLM(order).fit(["a b", "a c"])
    assert len(caught) == 1
    assert model.sizes[:3] == [6, 5, 4]
    for context in (each for length in range(4) for each in product("abcz", repeat=length)):
        assert sum(dict(model.next_words(context, None)).values()) == pytest.approx(1, rel=1e-6)
    # a follows <s> twice, less a discount of 1; as a word it has 1 of 5 continuations, and the discounts free half.
    assert model.next_words("", 1) == [("a", pytest.approx(1 / 2 + 1 / 2 * (0.5 / 5 + 0.5 / 5)))]


def test_count_ratios():
    model = NGramLM(2, smoothing=None).fit(["a b", "a c", "a b b"])
    assert model.next_words("a") == [("b", pytest.approx(2 / 3)), ("c", pytest.approx(1 / 3))]
    assert model.score("a b") == pytest.approx(math.log10(2 / 3 * 2 / 3))
    assert model.score(["b", "a zz"]).tolist() == [-math.inf] * 2
    assert model.evaluate(["b"])["perplexity"] == math.inf
    assert dict(model.next_words("zz")) == pytest.approx({"a": 0.3, "b": 0.3, "</s>": 0.3, "c": 0.1})


@pytest.mark.parametrize("order", [1, 4])
@pytest.mark.parametrize("smoothing", ["kneser-ney", None])
def test_partial_fit_after_loading_equals_one_fit(tmp_path, order, smoothing):
    text = zipf(400)
    NGramLM(order, smoothing=smoothing).fit(text[:150]).save(tmp_path / "model")
    model = NGramLM.load(tmp_path / "model").partial_fit(text[150:])
    whole = NGramLM(order, smoothing=smoothing).fit(text)
    assert model.sizes == whole.sizes
    np.testing.assert_allclose(model.score(zipf(500)), whole.score(zipf(500)), rtol=1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).score(text), model.score(text))
    with pytest.raises(ValueError, match=f"trained with order={order}"):
        model.set_params(order=2).partial_fit(text)


def test_validation_history_and_callbacks(capsys):
    records = []
    model = NGramLM(2).fit(
        chain(50), chain(9, seed=1), callbacks=lambda _, record: records.append(record), verbose=True
    )
    assert records == model.history
    assert records[0]["valid_perplexity"] == model.evaluate(chain(9, seed=1))["perplexity"]
    assert "valid_perplexity" in capsys.readouterr().err
    assert NGramLM(2).fit([f"w{n}" for n in range(10)], 0.3).sizes[1] == 14


def test_characters_and_tokenizers(tmp_path):
    model = NGramLM(3, unit="char", tokenizer=Tokenizer(lowercase=True)).fit(["Añ b"] * 3)
    model.save(tmp_path / "model")
    assert NGramLM.load(tmp_path / "model").generate("A", temperature=0) == "añ b"
    assert model.score("AÑ") == pytest.approx(model.score([["a", "ñ"]])[0])
    split = NGramLM(2, tokenizer=lambda text: text.split("|")).fit(["new york|city"])
    assert split.next_words("new york", 1)[0][0] == "city"
    assert split.score("new york|city") == pytest.approx(split.score([["new york", "city"]])[0])


@pytest.mark.parametrize("marker", ["<s>", "</s>"])
def test_sentence_markers_in_the_text_are_refused_with_their_line(tmp_path, marker):
    path = write_lines(tmp_path / "text.txt", ["a", "", f"b {marker}"])
    model = NGramLM(2).fit(["a b"])
    before = model.score("a b")
    for call in (model.fit, model.partial_fit, model.score, model.evaluate):
        with pytest.raises(ValueError, match=f"text.txt, line 3: {marker} is reserved"):
            call(path)
    for call in (model.score, model.next_words, model.generate):
        with pytest.raises(ValueError, match=f"{marker} is reserved"):
            call(f"a {marker}")
    assert model.score("a b") == before


@pytest.mark.parametrize("options", [{"order": 0}, {"order": 256}, {"smoothing": "add-one"}, {"min_count": 0}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        NGramLM(**options)


@pytest.mark.parametrize("name", ["words", "first", "counts", "probability", "backoff"])
@pytest.mark.parametrize("damage", ["short", "value"])
def test_damaged_tables_are_refused(tmp_path, name, damage):
    NGramLM(3).fit(chain(20)).save(tmp_path / "model")
    document = pydl.load(tmp_path / "model")
    level = document["state"]["levels"][1]
    if damage == "short":
        level[name] = level[name][:-1]
    else:
        level[name][1] = -5 if level[name].dtype == np.int32 else np.nan
    pydl.save(document, tmp_path / "model")
    with pytest.raises(ValueError, match="damaged"):
        NGramLM.load(tmp_path / "model")
