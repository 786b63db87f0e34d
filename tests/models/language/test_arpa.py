import locale
import math
import random
import shutil
import subprocess

import kenlm
import numpy as np
import pytest

from pydl.models import NGramLM
from pydl.text import Tokenizer
from tests.sentences import zipf

pytestmark = pytest.mark.filterwarnings("ignore:the counts of")

SAMPLE = """\\data\\
ngram 1=4
ngram 2=1

\\1-grams:
-2\t<unk>
-99\t<s>\t-0.5
-0.7\t</s>
-0.4\ta\t-0.3

\\2-grams:
-0.2\t<s> a

\\end\\
"""


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "model.arpa").write_bytes(text.encode(options.get("encoding", "utf-8")))
        return NGramLM.load(tmp_path / "model.arpa", **options)

    return load


def test_units_and_unknown_words(load):
    model = load(SAMPLE)
    assert model.order == 2
    assert model.score(["a", "zz", ""]) == pytest.approx([-1.2, -3.2, -1.2])
    assert model.evaluate(["a"])["perplexity"] == pytest.approx(3.981, abs=1e-3)
    expected = {"perplexity": 10**1.1, "perplexity_known": 10 ** (1.9 / 3), "sentences": 2, "tokens": 4, "unknown": 1}
    assert model.evaluate(["a", "zz"]) == pytest.approx(expected)
    with pytest.raises(ValueError, match="no counts"):
        model.partial_fit(["a"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\t", " "),
        ("\n", "\r\n"),
        ("\n", "  \n\n"),
        ("=", " =      "),
        ("\n\n", "\n"),
        ("\\end\\\n", "\\END\\"),
        ("\\data\\", "\ufeff\\data\\"),
        ("\\data\\", "Made by another tool.\n\n\\data\\"),
        ("<unk>", "<UNK>"),
        ("-0.4", "-4E-1"),
        ("</s>", "</s>\t+1e-60"),
        ("<s> a", "<s> a\t0"),
        ("-99", "-inf"),
    ],
)
def test_dialects(load, old, new):
    assert load(SAMPLE.replace(old, new)).score(["a", "zz"]) == pytest.approx([-1.2, -3.2])


def test_only_unigrams_no_unknown_word_and_another_encoding(load):
    with pytest.warns(UserWarning, match="does not list <unk>"):
        model = load("\\data\\\nngram 1=2\n\\1-grams:\n-0.5 é\n-0.7 </s>\n\\end\\\n", encoding="cp1252")
    assert model.score(["é", "zz"]) == pytest.approx([-1.2, -100.7])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "", "not an ARPA file"),
        ("ngram 2=1", "ngram 3=1", "line 3: expected ngram 2=COUNT"),
        ("ngram 2=1", "ngram 2=2000000000", "line 14: the header declares 2000000000 2-grams, but their section has 1"),
        ("ngram 2=1\n", "", r"line 10: expected \\end"),
        ("-0.4", "-0,4", "line 9: expected a number with a decimal point"),
        ("-0.3", "nan", "line 9: expected a number"),
        ("-0.4", "0.4", "line 9: .* cannot be positive"),
        ("<s> a", "<s>", "line 12: expected a number, 2 words"),
        ("<s> a", "<s> b", "line 12: a word is not among the 1-grams"),
        ("<unk>", "a", "line 9: the word is listed twice"),
        ("<s> a", "<s> a\n-1 <s> a", 'ends in "a" is listed twice'),
        ("</s>", "b", "lack </s>"),
    ],
)
def test_faults_are_named_with_their_line(load, old, new, message):
    with pytest.raises(ValueError, match=f"model.arpa: .*{message}"):
        load(SAMPLE.replace(old, new))


def test_a_missing_context_is_refused(load):
    text = SAMPLE.replace("2=1", "2=1\nngram 3=1").replace("\\end", "\\3-grams:\n-1 a a a\n\\end")
    with pytest.raises(ValueError, match="line 16: its first 2 words are not among the 2-grams"):
        load(text)


def test_a_file_that_is_cut_anywhere_is_refused(load):
    for length in range(len(SAMPLE) - 1):
        with pytest.raises(ValueError, match=r"model\.arpa"):
            load(SAMPLE[:length])


@pytest.mark.parametrize("order", [2, 5])
def test_kenlm_loads_our_files_and_scores_as_we_do(tmp_path, order):
    model, test = NGramLM(order).fit(zipf(20_000)), [*zipf(200, seed=1), "w1 never w1"]
    model.save(tmp_path / "model.arpa")
    peer = kenlm.Model(str(tmp_path / "model.arpa"))
    np.testing.assert_allclose(model.score(test), [peer.score(sentence) for sentence in test], rtol=1e-6)
    np.testing.assert_array_equal(NGramLM.load(tmp_path / "model.arpa").score(test), model.score(test))


def test_a_pruned_file_in_any_order_scores_as_in_kenlm(tmp_path, load):
    NGramLM(3).fit(zipf(500)).save(tmp_path / "full.arpa")
    sections = [section.split("\n")[1:] for section in (tmp_path / "full.arpa").read_text().split("\n\n")[1:4]]
    # Some 3-grams lose the 2-gram of their last words, as pruning has it.
    sections[1] = [line for line in sections[1] if "\tw2 " not in line]
    sections[2] = [line for line in sections[2][::2] if "\tw2 " not in line]
    text = "\\data\\\n" + "".join(f"ngram {n}={len(lines)}\n" for n, lines in enumerate(sections, 1))
    for n, lines in enumerate(sections, 1):
        random.Random(n).shuffle(lines)
        text += f"\n\\{n}-grams:\n" + "\n".join(lines) + "\n"
    model, test = load(text + "\n\\end\\\n"), zipf(700)
    peer = kenlm.Model(str(tmp_path / "model.arpa"))
    np.testing.assert_allclose(model.score(test), [peer.score(sentence) for sentence in test], rtol=1e-6)
    model.save(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(NGramLM.load(tmp_path / "model.safetensors").score(test), model.score(test))


@pytest.mark.parametrize("name", ["model.arpa", "MODEL.ARPA.gz"])
@pytest.mark.parametrize("smoothing", ["kneser-ney", None])
def test_odd_tokens_survive(tmp_path, name, smoothing):
    text = ["a\vb\u3000c \\end\\ -1 <UNK>", ["x\vy", "\u3000", "\u2028", "\0", "\x85"], ""]
    model = NGramLM(9, smoothing=smoothing).fit(text)
    model.save(tmp_path / name)
    loaded, test = NGramLM.load(tmp_path / name), [*text, "c a", "zz"]
    assert loaded.vocabulary.words == model.vocabulary.words
    np.testing.assert_array_equal(loaded.score(test), model.score(test))
    assert math.isinf(loaded.score("zz")) == (smoothing is None)


@pytest.fixture
def _decimal_comma(tmp_path, monkeypatch):
    """Few systems have such a locale installed, so one is compiled."""
    if shutil.which("localedef") is None:
        pytest.skip("localedef is missing")
    source = tmp_path / "source"
    source.write_text('LC_NUMERIC\ndecimal_point "<U002C>"\nthousands_sep "<U002E>"\ngrouping 3\nEND LC_NUMERIC\n')
    # Its status is 1, for the categories that are left out.
    subprocess.run(["localedef", "-c", "-i", source, tmp_path / "comma"], capture_output=True, check=False)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_NUMERIC)
    try:
        locale.setlocale(locale.LC_NUMERIC, "comma")
    except locale.Error:
        pytest.skip("localedef made no locale")
    yield
    monkeypatch.undo()
    locale.setlocale(locale.LC_NUMERIC, before)


def test_a_decimal_comma_changes_no_file(tmp_path, request):
    text = [f"w{index} w{index % 7}" for index in range(1200)]
    model = NGramLM(2).fit(text)
    model.save(tmp_path / "point.arpa")
    request.getfixturevalue("_decimal_comma")
    assert locale.str(0.5) == "0,5"
    model.save(tmp_path / "comma.arpa")
    assert (tmp_path / "comma.arpa").read_bytes() == (tmp_path / "point.arpa").read_bytes()
    np.testing.assert_array_equal(NGramLM.load(tmp_path / "comma.arpa").score(text), model.score(text))


def test_what_the_format_cannot_hold(tmp_path):
    (path := tmp_path / "model.arpa").write_text("old")
    with pytest.raises(ValueError, match="cannot hold 'new york'"):
        NGramLM(2).fit([["new york"]]).save(path)
    assert path.read_text() == "old"
    with pytest.warns(UserWarning, match="no tokenizer"):
        NGramLM(2, tokenizer=Tokenizer(lowercase=True)).fit(["A"]).save(path)
    assert NGramLM.load(path, tokenizer=Tokenizer(lowercase=True)).evaluate(["A"])["unknown"] == 0
    with pytest.raises(ValueError, match="has order 2, not 3"):
        NGramLM.load(path, order=3)
