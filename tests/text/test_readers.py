import pytest

from pydl.text import Corpus, read_columns, read_conll, read_labelled

ROWS = [["007", 'good, "really"; yes'], ["8", "two\nlines"]]
CLEAN = 'id,review,stars\n007,"good, ""really""; yes",5\n8,"two\nlines",1\n'
SEMICOLONS = 'id;review;stars\n007;"good, ""really""; yes";5\n8;"two\nlines";1\n'


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("5\n", "5\r\n").replace("stars\n", "stars\r\n"),
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        "Reviews, by id; March;;\n;;\n\n" + SEMICOLONS.replace("5\n", "5\n;;\n\n") + ";;\n",
        'id\treview\tstars\n007\t"good, ""really""; yes"\t5\n8\t"two\nlines"\t1',
        CLEAN.replace("id,review", '"ID", Review '),
        CLEAN.replace("5\n", "5,,\nid,review,stars\n").replace('lines",1', 'lines"'),
    ],
)
def test_tables_as_spreadsheets_save_them(write, content):
    assert list(read_columns(write(content), ["id", "review"])) == ROWS


@pytest.mark.parametrize("cells", [['"Hi" he said', "b"], ['"open', "b"], ['"open', 'closed"']])
def test_stray_quotation_marks_in_tsv_are_text(write, cells):
    path = write("id\ttext\n" + "".join(f"1\t{cell}\n" for cell in cells), "data.tsv")
    assert [text for (text,) in read_columns(path, ["text"])] == cells


def test_one_column_and_a_title_with_its_name(write):
    assert list(read_columns(write('text\na, b; c\n"d\ne"\n'), ["text"])) == [["a, b; c"], ["d\ne"]]
    assert list(read_columns(write("Text\n\nid,text\n1,a\n"), ["text"])) == [["a"]]


def test_a_long_cell(write):
    assert list(read_columns(write("id,text\n1," + "a" * 200_000), ["text"])) == [["a" * 200_000]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "data.csv is empty"),
        ("Title\nid;body\n1;a\n", "no column called 'text'; its columns are 'id', 'body'"),
        ("text,text\na,b\n", "2 columns called 'text'"),
        ('id,text\n1,"a\nb"\n2,c, d\n', "line 4: 3 cells under a header of 2"),
        ('id,text\n1,"open\n2,b\n', "line 2: a quoted cell is not closed"),
        ("id,text\n1,a\n2, \n", "line 3: the cell in 'text' is empty"),
    ],
)
def test_bad_tables(write, content, message):
    with pytest.raises(ValueError, match=message):
        list(read_columns(write(content), ["text"]))


@pytest.mark.parametrize("name", ["train.txt", "train.csv"])
def test_label_lines(write, name):
    path = write("\ufeff__label__a __label__b\tx y\r\n\n z __label__c w\n__label__d", name)
    assert read_labelled(path) == (["x y", "z w", ""], [["a", "b"], ["c"], ["d"]])


def test_labels_in_tables(write):
    path = write("text,label,hot,cold\nx, a|b ,1,0\ny,c,TRUE,1\n")
    assert read_labelled(path).labels == [["a|b"], ["c"]]
    assert read_labelled(path, separator="|").labels == [["a", "b"], ["c"]]
    assert read_labelled(path, label=["hot", "cold"]).labels == [["hot"], ["hot", "cold"]]
    with pytest.raises(ValueError, match=r"each cell is 0 or 1, but 'label' holds"):
        read_labelled(path, label=["hot", "label"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("just text\n", "line 1 has no word that starts with __label__"),
        ("__label__a x\n__label__ b y\n", "line 2: the label must follow"),
        ("\n\n", "has no examples"),
    ],
)
def test_bad_label_lines(write, content, message):
    with pytest.raises(ValueError, match=message):
        read_labelled(write(content, "train.txt"))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("read", [read_labelled, read_conll, lambda path, **options: list(Corpus(path, **options))])
def test_wide_text_without_a_byte_order_mark_is_refused(write, encoding, read):
    path = write("__label__a x\n", "train.txt")
    expected = read(path)
    path.write_text("__label__a x\n", encoding)
    assert read(path, encoding=encoding) == expected
    for named in (None, "cp1252"):
        with pytest.raises(ValueError, match=r"train\.txt is not .* NUL bytes, as UTF-16"):
            read(path, encoding=named)


def test_nul_bytes_are_found_anywhere(write):
    with pytest.raises(ValueError, match=r"near b'.*2,b\\x00.*NUL bytes"):
        list(read_columns(write("id,text\n" + "1,a\n" * 50_000 + "2,b\0\n"), ["text"]))
