import gzip

import pytest

from pydl.text import read_parallel, read_sentences

PAIRS = (["ein hund", "", "ja , gut"], ["a dog", "", "yes , good"])


@pytest.fixture
def write(tmp_path):
    def write(name, text, encoding="utf-8"):
        data = text.encode(encoding)
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return write


def test_two_files_however_they_were_saved(write):
    source = write("a.gz", "\r\n".join(PAIRS[0]) + "\r\n", "utf-8-sig")
    assert read_parallel(source, str(write("b", "\n".join(PAIRS[1])))) == PAIRS
    assert read_parallel(write("c", "\n".join(PAIRS[0]), "utf-16"), PAIRS[1], encoding="utf-16") == PAIRS


def test_only_a_line_feed_ends_a_line(write):
    lines = ["a\rb\x0bc\x0cd\x1ce\x85f\u2028g", "", "x " * 100_000, ""]
    assert read_sentences(write("a", "".join(f"{line}\n" for line in lines))) == lines
    with pytest.raises(ValueError, match="carriage returns alone"):
        read_sentences(write("b", "one\rtwo\r"))


def test_different_counts_are_refused_with_both(write):
    with pytest.raises(ValueError, match=r"de has 3 lines, but .*en has 2 lines"):
        read_parallel(write("de", "a\nb\n\n"), write("en", "a\nb\n"))
    with pytest.raises(ValueError, match="source has 1 sentences, but the target has 2"):
        read_parallel(["a"], iter([["a"], "b"]))


@pytest.mark.parametrize("separator", [" ||| ", "|||", "\t"])
def test_one_file_of_both_sides(write, separator):
    assert read_parallel(write("a", f"ein hund{separator}a dog\n\nja , gut{separator}yes , good\n")) == PAIRS
    with pytest.raises(ValueError, match="line 2 is not a source and a target"):
        read_parallel(write("b", f"a{separator}b\nc\n"))


def test_tables(write):
    expected = (["ein hund", "ja , gut"], ["a dog", ""])
    assert read_parallel(write("a.csv", 'Pairs\nTarget;Source\na dog;ein hund\n;"ja , gut"\n')) == expected
    table = write("b.tsv", "id\tde\ten\n1\tein hund\ta dog\n2\tja , gut\t\n")
    assert read_parallel(table, columns=("de", "en")) == expected
    assert read_parallel(dict(zip(("source", "target"), expected, strict=True))) == expected
    with pytest.raises(ValueError, match="no column called 'source'"):
        read_parallel(table)


def test_a_table_keeps_its_rows_without_text(write):
    assert read_sentences(write("a.csv", "id,text\n1,a\n2,\n3,b\n")) == ["a", "", "b"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a", None], ["a", "b"]), "row 1 is missing"),
        (([1], ["a"]), "row 0 holds 1"),
        ((["a"],), "targets are missing"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read_parallel(*arguments)


def test_empty_rows_do_not_shift_two_tables_of_one_column(write):
    source, target = (
        write("a.csv", 'text\neins\n\ntext\nvier\n""\n'),
        write("b.csv", 'text\none\ntwo\n""\nfour\nfive\n\n'),
    )
    assert read_parallel(source, target) == (["eins", "", "text", "vier", ""], ["one", "two", "", "four", "five"])


def test_a_table_without_a_header_is_refused_with_the_remedy(write):
    with pytest.raises(ValueError, match="put the names source and target above it"):
        read_parallel(write("a.tsv", "ein hund\ta dog\n"))


def test_empty_cells_after_a_pair_are_ignored(write):
    assert read_parallel(write("a", "a\tb\t\t\n")) == (["a"], ["b"])
    with pytest.raises(ValueError, match="line 1"):
        read_parallel(write("b", "a\tb\tc\n"))
