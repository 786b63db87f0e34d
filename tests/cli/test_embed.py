import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

import pydl
from pydl.cli import main
from pydl.models import CountEmbeddings, Embeddings, Word2Vec
from pydl.text import Tokenizer
from tests.vectors import assert_same, grouped_table, topic_sentences


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs `pydl embed ...` in a folder with corpus.txt and v.bin, and gives (status, output, errors)."""
    monkeypatch.chdir(tmp_path)
    Path("corpus.txt").write_text("\n".join(topic_sentences(3, 10)))
    grouped_table().save("v.bin")
    return lambda line: (main(["embed", *line.split()]), *capsys.readouterr())


def printed(neighbours):
    return 0, "".join(f"{word}\t{cosine:.4f}\n" for word, cosine in neighbours), ""


@pytest.fixture
def _one_thread():
    """Lock-free training repeats itself only on one thread."""
    before = pydl.get_num_threads()
    pydl.set_num_threads(1)
    yield
    pydl.set_num_threads(before)


@pytest.mark.usefixtures("_one_thread")
def test_flags_give_the_word2vec_that_python_gives(run):
    flags = "--mode cbow --dim 8 --window 3 --max-vocab 25 --negative 2 --sample 0.1 --epochs 2 --lr 0.03 --seed 4"
    status, out, err = run(f"train corpus.txt -o first.bin {flags} --valid 0.2 --checkpoint run --model m.safetensors")
    assert (status, out, err.count("valid_loss")) == (0, "", 2)
    assert run("train corpus.txt -o more.vec --from m.safetensors -q") == (0, "", "")
    model = Word2Vec(8, 3, mode="cbow", max_vocab=25, negative=2, sample=0.1, epochs=2, lr=0.03, seed=4)
    model.fit("corpus.txt", valid=0.2)
    for name in ("first.bin", "m.safetensors"):
        assert_same(Embeddings.load(name), model.embeddings.words, model.embeddings.vectors)
    model.partial_fit("corpus.txt")
    assert_same(Embeddings.load("more.vec"), model.embeddings.words, model.embeddings.vectors)


def test_further_training_keeps_the_tokenizer_options_that_no_flag_names(run):
    assert run("train corpus.txt -o out.bin --dim 4 --epochs 1 --lowercase --model model -q")[0] == 0
    for flag, lowercase in (("--punctuation split", True), ("--keep-case", False)):
        assert run(f"train corpus.txt -o out.bin --from model --model model {flag} -q")[0] == 0
        assert Word2Vec.load("model").tokenizer == Tokenizer(lowercase=lowercase, punctuation="split")


@pytest.mark.parametrize("name", ["out.bin", "out.txt"])
def test_byte_order_marks_within_a_corpus_do_not_cost_the_vectors(run, name):
    Path("joined.txt").write_text("\ufeffone two \ufeff\n" * 9, encoding="utf-8")
    assert run(f"train joined.txt -o {name} --dim 4 --epochs 1 -q") == (0, "", "")
    assert Embeddings.load(name).words == ["two", "\ufeff", "\ufeffone"]


def test_flags_give_the_counting_model_that_python_gives(run):
    Path("more.csv").write_text("id;Review\n" + "1;T0_1, NEW! T0_2\n" * 9)
    flags = "--mode counts --dim 4 --window 2 --min-count 3 --power 1 --smoothing 0.5 --lowercase --punctuation split"
    status, out, err = run(f"train corpus.txt -o first.txt --no-header --model model.safetensors {flags}")
    assert (status, out) == (0, "") and "30 words" in err
    assert run("train more.csv --column review -o more.bin --mode counts --from model.safetensors -q") == (0, "", "")
    tokenizer = Tokenizer(lowercase=True, punctuation="split")
    model = CountEmbeddings(4, 2, min_count=3, power=1, smoothing=0.5, tokenizer=tokenizer).fit("corpus.txt")
    assert_same(Embeddings.load("first.txt"), model.embeddings.words, model.embeddings.vectors)
    assert Path("first.txt").read_text().startswith("t")
    model.partial_fit(["t0_1 , new ! t0_2"] * 9)
    assert_same(Embeddings.load("more.bin"), model.embeddings.words, model.embeddings.vectors)


def test_similar_and_analogy(run):
    table = grouped_table()
    assert run("similar v.bin g0_0") == printed(table.most_similar("g0_0"))
    expected = table.most_similar(["g0_0", "g1_0"], ["g2_0"], 3, restrict_vocab=9)
    assert run("similar v.bin g0_0 g1_0 --minus g2_0 -n 3 --limit 9") == printed(expected)
    assert run("analogy v.bin g0_0 g0_1 g1_0") == printed(table.analogy("g0_0", "g0_1", "g1_0"))


def test_words_appear_as_typed_but_are_no_formulas(run):
    Embeddings(["-x", "[red]", "$x$", "=1+1", ":smile:"], [[1, 0], [1, 0], [3, 4], [-1, 0], [-1, -0.1]]).save("odd.txt")
    assert run("similar odd.txt -n 3 -- -x") == (0, "[red]\t1.0000\n$x$\t0.6000\n:smile:\t-0.9950\n", "")
    assert run("similar odd.txt [bold]")[2] == "pydl: error: the word '[bold]' is not in the vocabulary\n"
    rows = list(csv.reader(io.StringIO(run("cluster odd.txt -k 2")[1])))
    assert rows == [["word", "class"], ["'-x", "0"], ["[red]", "0"], ["$x$", "0"], ["'=1+1", "1"], [":smile:", "1"]]


def test_plot(run):
    assert run("plot v.bin -o all.png -k 3 --title Groups") == (0, "", "")
    assert Path("all.png").read_bytes().startswith(b"\x89PNG")
    assert run("plot v.bin g0_0 g1_5 -o two.svg --method pca") == (0, "", "")
    assert "g1_5" in Path("two.svg").read_text() and "g1_0" not in Path("two.svg").read_text()


def test_evaluate(run):
    answer = grouped_table().analogy("g0_0", "g0_1", "g1_0")[0][0]
    Path("questions").write_text(f": groups\ng0_0 g0_1 g1_0 {answer.upper()}\ng0_0 g0_1 g1_0 g2_0\n")
    Path("pairs").write_text("g0_0\tg0_1\t9\ng0_0\tg1_0\t1\n")
    out = run("evaluate v.bin --analogies questions --similarity pairs")[1].splitlines()
    assert {"accuracy 0.5000", "spearman 1.0000"} <= set(out)
    scores = json.loads(run("evaluate v.bin --analogies questions --match-case --json")[1])
    assert scores["sections"] == {"groups": {"accuracy": 0, "correct": 0, "questions": 1, "skipped": 1}}


def test_convert_from_standard_input(tmp_path):
    command = [sys.executable, "-m", "pydl", "embed", "convert", "-", "-o", tmp_path / "v.safetensors", "--limit", "2"]
    subprocess.run(command, input=b"a 1 2\nb 3 4\nc 5 6\n", check=True)
    assert_same(Embeddings.load(tmp_path / "v.safetensors"), "ab", [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train corpus.txt -o corpus.txt", "would replace"),
        ("train corpus.txt -o a.safetensors --model a.safetensors", "would replace"),
        ("train missing.txt -o vectors", "chooses no format"),
        ("train missing.txt -o new.bin --no-header", "only text"),
        ("train corpus.txt -o new.bin --mode glove", "--mode"),
        ("train corpus.txt -o new.bin --mode counts --epochs 2", "--epochs: it does not apply to --mode counts"),
        ("train corpus.txt -o new.bin --mode counts --valid 0.1", "--valid"),
        ("train corpus.txt -o new.bin --power 1", "--power: it does not apply to --mode skipgram"),
        ("train v.bin -o corpus.txt --valid corpus.txt", "would replace"),
        ("train corpus.txt -o new.bin --mode counts --device cuda", "--device"),
        ("train missing.txt -o new.bin --mode counts", "missing.txt: No such file"),
        ("similar missing.safetensors a", "missing.safetensors: No such file"),
        ("similar corpus.txt a", "cannot load corpus.txt: line 1"),
        ("analogy v.bin G0_0 g0_1 g1_0", "but 'g0_0' is"),
        ("cluster v.bin -k 99", "36 words cannot make 99"),
        ("plot v.bin -o map.png --limit 10 --perplexity 30", "perplexity 30 does not suit 10 words"),
        ("evaluate v.bin", "nothing to evaluate"),
        ("convert v.bin -o v.bin", "would replace"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(line, message, run):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = run(line)
    assert (status != 0, out, err.count("\n")) == (True, "", 1)
    assert message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
