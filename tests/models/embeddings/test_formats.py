import gzip
import struct

import numpy as np
import pytest
import safetensors.numpy
from gensim.models import KeyedVectors

import pydl
from pydl.models import Embeddings
from pydl.models.embeddings import formats
from tests.vectors import assert_same, in_gensim, random_table

ODD_WORDS = ["7", "\u00a0", "café", "$x$", "a\u2028b\x85", "end\r", "\x0b", "-0.5", "nan", "\ufffd", "日本", '"', "#"]
NAMES = ["v.bin", "v.txt", "v.vec", "v.safetensors", "V.BIN.GZ", "v.txt.bz2", "v.safetensors.xz"]


@pytest.fixture(params=[37, 1 << 21], ids=["tiny blocks", "one block"])
def _blocks(request, monkeypatch):
    monkeypatch.setattr(formats, "_BLOCK", request.param)


@pytest.fixture
def odd():
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((len(ODD_WORDS), 3)) * 10.0 ** rng.integers(-44, 37, (len(ODD_WORDS), 3))
    vectors[0] = 3, -0.0, np.finfo(np.float32).max
    vectors[1] = np.frombuffer(b"\n\n\n     \n \n ", np.float32)
    return Embeddings(ODD_WORDS, vectors)


@pytest.fixture
def load(tmp_path):
    def load(data, name="v.txt", **options):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return Embeddings.load(tmp_path / name, **options)

    return load


def binary(*rows, header=None, end=b""):
    header = header or b"%d %d\n" % (len(rows), len(rows[0]) - 1)
    return header + b"".join(word + b" " + struct.pack(f"<{len(values)}f", *values) + end for word, *values in rows)


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize("name", NAMES)
def test_round_trip_is_exact(name, odd, tmp_path):
    odd.save(tmp_path / name)
    assert_same(Embeddings.load(tmp_path / name), odd.words, odd.vectors)
    assert_same(Embeddings.load(tmp_path / name, limit=4), odd.words[:4], odd.vectors[:4])
    assert_same(Embeddings.load(tmp_path / name, limit=400), odd.words, odd.vectors)


@pytest.mark.parametrize("name", NAMES[:4])
def test_a_table_without_words_round_trips(name, tmp_path):
    Embeddings([], np.zeros((0, 3))).save(tmp_path / name)
    table = Embeddings.load(tmp_path / name)
    assert (table.vectors.shape, table.most_similar(np.ones(3))) == ((0, 3), [])


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize(("name", "header"), [("v.bin", True), ("v.bin.gz", True), ("v.txt", True), ("v.txt", False)])
def test_gensim_reads_ours_and_we_read_its(name, header, odd, tmp_path):
    path, is_binary = str(tmp_path / name), ".bin" in name
    odd.save(path, header=header)
    peer = KeyedVectors.load_word2vec_format(path, binary=is_binary, no_header=not header)
    assert_same(odd, peer.index_to_key, peer.vectors)
    in_gensim(odd).save_word2vec_format(path, binary=is_binary, write_header=header)
    assert_same(Embeddings.load(path), odd.words, odd.vectors)


def test_one_whole_value_is_not_taken_for_a_header(tmp_path):
    Embeddings(["1", "b"], [[1], [2]]).save(tmp_path / "v.txt", header=False)
    assert_same(Embeddings.load(tmp_path / "v.txt"), "1b", [[1], [2]])


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize("name", ["v.txt", "v.bin", "glove.6B.2d"])
@pytest.mark.parametrize(
    "text",
    [
        "2 2\na 1 -2.5\nb 0 4\n",
        "a 1 -2.5\nb 0 4",
        "\ufeff2 2\r\na 1 -2.5 \r\nb 0 4 \r\n\r\n",
        "\ufeffa 1 -2.5\nb 0 4\n",
        "\n\n2\t2\n\na\t1\t-2.5\n \nb\t0\t4\n\n",
        "2  2\n\n  a   +1.0   -25E-1\n  b   1e-60   4.\n",
    ],
)
def test_text_as_other_tools_write_it(text, name, load):
    assert_same(load(text, name), "ab", [[1, -2.5], [0, 4]])


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_other_encodings(encoding, load):
    assert load("1 2\ncafé 1 2\n".encode(encoding), encoding=encoding).words == ["café"]
    assert load(binary((b"caf\xe9", 1, 2)), "v.bin", encoding="latin-1").words == ["café"]


@pytest.mark.parametrize("header", ["", "6 2\n"])
def test_the_last_fields_are_the_vector(header, load):
    words = ["new york", "\u00a0", ". . .", "route 66", " ", "to infinity"]
    assert_same(load(header + "".join(f"{word} 0.5 2\n" for word in words)), words, [[0.5, 2]] * 6)


@pytest.mark.parametrize(("name", "header"), [("v.bin", True), ("v.txt", True), ("v.txt", False)])
@pytest.mark.parametrize("words", [["\ufeffa", "\ufeff"], ["\ufeff", "a"]])
def test_a_word_can_start_with_a_byte_order_mark(words, name, header, tmp_path):
    Embeddings(words, np.eye(2)).save(tmp_path / name, header=header)
    assert_same(Embeddings.load(tmp_path / name), words, np.eye(2))


@pytest.mark.parametrize("word", ["new york", "a\nb", "a\t", ""])
def test_a_word_that_would_not_come_back_is_refused_and_the_old_file_stays(word, tmp_path):
    table = Embeddings([word, "b"], np.eye(2))
    for name in ("v.txt", "v.bin"):
        (tmp_path / name).write_text("old")
        with pytest.raises(ValueError, match=r"would not be read back.*\.safetensors"):
            table.save(tmp_path / name)
        assert (tmp_path / name).read_text() == "old"
    table.save(tmp_path / "v.safetensors")
    assert Embeddings.load(tmp_path / "v.safetensors").words == table.words


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize("end", [b"", b"\n"])
def test_binary_layouts_and_a_word_cut_within_a_character(end, load):
    with pytest.warns(UserWarning, match="v.bin: 1 of its words, such as 'caf\ufffd'"):
        table = load(binary((b"a", 1, 2), (b"caf\xc3", 3, 4), (b"\xc3\xa9", 5, 6), end=end), "v.bin")
    assert_same(table, ["a", "caf\ufffd", "é"], [[1, 2], [3, 4], [5, 6]])
    with pytest.warns(UserWarning, match="damaged"):
        assert load(b"caf\xc3 1 2" + end).words == ["caf\ufffd"]


def test_a_repeated_word_keeps_its_first_vector(load):
    with pytest.warns(UserWarning, match="1 of its rows repeat a word, such as 'a'"):
        table = load("4 1\na 1\nb 2\na 3\nc 4\n")
    assert_same(table, "abc", [[1], [2], [4]])
    assert table["c"] == 4


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("1 2\na 1 2\nb 3 4\n", "line 3 is one more than the 1 words"),
        ("1 2\na 1 2\n" + "\n" * 90 + "b 3 4\n", "line 93 is one more"),
        ("3 2\na 1 2\nb 3 4\n", "cut short.*line 1, declares 3 words of 2 values, and it has 2"),
        ("1 3\na 1\n", "line 2 should have a word and 3 values.*has 1"),
        ("a 1 2\n" * 30 + "b 1\n", "line 31 should have"),
        ("2 2\na 1 2\nb 1 2 3\n", "line 3 has more than a word and 2 values"),
        ("a 0.1 0.2\nb 0.1 0.2 0.3\n", "line 2 has more"),
        ("1 2\na 1 0.2 0.3\n", "line 2 and all after it have more"),
        ("a 1 2\nb 1 nan\n", "line 2.*'nan' is not a finite number"),
        ("a 1 1e39\n", "line 1.*'1e39'"),
        ("a 1 2\nb 1 +-2\n", "line 2"),
        ("a 1 2\nb 1 2é\n", r"line 2.*'2\\xc3\\xa9'"),
        ("a 0,5 1,5\n", "line 1.*decimal points"),
        ("a,0.5,1.5\n", "line 1.*between spaces"),
        ("My vectors\na 1 2\n", "line 1, 'My vectors', is neither"),
        ("a 1 2\rb 1 2\r", "carriage returns"),
        ("1 2\ra 1 2\r", "carriage returns"),
        ("1 0\na\n", "without values"),
        ("999999999999 999999999999\na 1 2\n", "line 2 should have"),
        ("", "empty"),
        ("\n \n", "empty"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:1\nsize 5\n", "Git LFS"),
        ("a 1 2".encode("utf-16"), "UTF-16"),
        (gzip.compress(b"a 1 2", mtime=0), r"Add \.gz"),
        (binary((b"a", 1.1, 2.2)), r"end its name with \.bin"),
    ],
)
def test_bad_text_is_refused_with_the_cause(data, message, load):
    with pytest.raises(ValueError, match=rf"^cannot load \S+v\.txt: .*{message}"):
        load(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (binary((b"a", 1, 2), (b"b", 3, 4), header=b"1 2\n"), "goes on after the 1 words"),
        (binary((b"a", 1, 2), header=b"999999999999 999999999999\n"), "cut short"),
        (binary((b"a", 1, 2), (b"b", 3, np.inf)), "'b' has a NaN, an infinity"),
        (b"2 3\na 0.125 0.125\nb 0.125 0.125\n", "line 2 should have a word and 3 values"),
        (struct.pack("<ii", 793712314, 12), "fastText model"),
        (b"\x80\x04\x95", "pickle"),
    ],
)
def test_bad_binary_is_refused_with_the_cause(data, message, load):
    with pytest.raises(ValueError, match=rf"^cannot load \S+v\.bin: .*{message}"):
        load(data, "v.bin")


@pytest.mark.parametrize("name", ["v.bin", "v.safetensors", "v.bin.gz"])
def test_a_file_cut_at_any_byte_is_refused(name, load, tmp_path):
    random_table(3, 2).save(tmp_path / name)
    data = (tmp_path / name).read_bytes()
    for size in range(len(data)):
        with pytest.raises(ValueError, match=name):
            load(data[:size], name)


def test_the_format_follows_the_name_unless_it_is_given(tmp_path):
    table = random_table(3, 2)
    with pytest.raises(ValueError, match=r"chooses no format.*\.bin"):
        table.save(tmp_path / "v.w2v")
    with pytest.raises(ValueError, match="only text"):
        table.save(tmp_path / "v.bin", header=False)
    table.save(tmp_path / "v.w2v", binary=True)
    assert_same(Embeddings.load(tmp_path / "v.w2v", binary=True), table.words, table.vectors)


def test_a_damaged_word_is_noticed_in_a_mapped_file(load, tmp_path):
    random_table(3, 2).save(tmp_path / "v.safetensors")
    with pytest.raises(ValueError, match="checksum"):
        load((tmp_path / "v.safetensors").read_bytes().replace(b"w0w1", b"w0x1"), "v.safetensors")


def test_safetensors_is_mapped_and_outlives_its_file(tmp_path):
    path, table = tmp_path / "v.safetensors", random_table()
    table.save(path)
    np.testing.assert_array_equal(safetensors.numpy.load_file(path)["vectors"], table.vectors)
    loaded = Embeddings.load(path)
    with open(path, "r+b") as file:
        file.seek(file.read().index(table.vectors.tobytes()))
        file.write(struct.pack("<f", np.nan))
    assert np.isnan(loaded["w0"][0])
    with pytest.raises(ValueError, match="'w0' has a NaN"):
        loaded.most_similar("w1")
    with pytest.raises(ValueError, match="checksum"):
        Embeddings.load(path, mmap=False)
    random_table(3, 2).save(path)
    np.testing.assert_array_equal(loaded.vectors[1:], table.vectors[1:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "ImageClassifier"}, "a model of kind ImageClassifier"),
        ({"kind": None}, "no word vectors"),
        ({"version": 2}, "format version 2"),
        ({"vectors": np.ones((3, 2), np.float32)}, "2 words do not fit"),
        ({"words": b"[1, 2]"}, "damaged"),
        ({"vectors": np.eye(2)}, "float64"),
    ],
)
def test_other_safetensors_are_refused(change, message, tmp_path):
    path = tmp_path / "v.safetensors"
    random_table(2, 2).save(path)
    pydl.save(pydl.load(path) | change, path)
    with pytest.raises(ValueError, match=f"v.safetensors: .*{message}"):
        Embeddings.load(path)
