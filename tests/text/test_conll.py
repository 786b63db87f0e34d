import gzip
import re

import pytest

from pydl.text.conll import ColumnFile, read_conll

CLEAN = "EU NNP B-ORG\nsays VBZ O\n\n# SYM O\n1 CD O\n"
EXPECTED = ([["EU", "says"], ["#", "1"]], [["B-ORG", "O"], ["O", "O"]])
UNIVERSAL = (
    "# text = I didn't # 1 000\n"
    + "".join(
        "\t".join([*row.split("|"), *"_" * 5]) + "\n"
        for row in [
            "1|I|I|PRON|PRP",
            "2-3|didn't|_|_|_",
            "2|did|do|AUX|VBD",
            "3|n't|not|PART|RB",
            "3.1|go|go|VERB|VB",
            "4|#|#|SYM|NN",
            "5|1 000|_|NUM|CD",
        ]
    )
    + "\n"
)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "data").write_bytes(content.encode(options.get("encoding", "utf-8")))
        return read_conll(tmp_path / "data", **options)

    return read


@pytest.mark.parametrize("ending", ["", "\n", "\n\n\n"])
def test_no_sentence_is_lost_or_invented(read, ending):
    assert read(f"-DOCSTART- O\n# O\nx B-X{ending}") == ([["#", "x"]], [["O", "B-X"]])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", "\t").replace("\n", "\t\n"),
        CLEAN.replace(" ", "   ").replace("\n\n", "\n \t\n\n"),
        CLEAN.replace("\n\n", "\n-DOCSTART- -X- -X- O\n"),
        "# newdoc id = 1\n# id=7 of the set\n" + CLEAN,
        "Word POS Tag\n" + CLEAN,
        "tag word note\nB-ORG EU x\nO says x\n\nO # x\nO 1 x\n",
        re.sub(r"\S+", r'"\g<0>"', CLEAN).replace(" ", "\t"),
        "1 EU B-ORG\n2 says O\n\n1 # O\n2 1 O\n",
        "7 EU B-ORG\n7 says O\n8 # O\n8 1 O\n",
        "s-9 1 EU B-ORG\ns-9 2 says O\ns-10 1 # O\ns-10 2 1 O\n",
        "sentence_id word tag\nb EU B-ORG\nb says O\na # O\na 1 O\n",
        "# made on Monday\n# by Ann\nsentence word tag\n1 EU B-ORG\n\n1 says O\n2 # O\n2 1 O\n",
        "word tag Sentence\nEU B-ORG 1\nsays O 1\n# O 2\n1 O 2\n",
        "Sentence #\tWord\tTag\nSentence: 1\tEU\tB-ORG\n\tsays\tO\nSentence: 2\t#\tO\n\t1\tO\n",
    ],
)
def test_files_as_people_save_them(read, content):
    assert read(content) == EXPECTED


def test_encodings_and_compression(read, tmp_path):
    assert read(CLEAN, encoding="utf-16") == EXPECTED
    (tmp_path / "data.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert read_conll(tmp_path / "data.gz") == EXPECTED


def test_only_spaces_and_tabs_separate(read):
    assert read("\u00a0 O\na\u2028b O\n").sentences == [["\u00a0", "a\u2028b"]]
    assert read("New York\tB-LOC\n").sentences == [["New York"]]
    assert read('"\tO\n""""\tO\n"a"\tO\n').sentences == [['"', '"', '"a"']]


@pytest.mark.parametrize("column", [1, "1", -2, "POS"])
def test_columns_by_number_and_name(read, column):
    assert read(CLEAN, column=column).tags == [["NNP", "VBZ"], ["SYM", "CD"]]


def test_conllu_gives_the_syntactic_words(read):
    assert read(UNIVERSAL) == ([["I", "did", "n't", "#", "1 000"]], [["PRON", "AUX", "PART", "SYM", "NUM"]])
    assert read(UNIVERSAL, text="lemma", column="xpos") == (
        [["I", "do", "not", "#", "_"]],
        [["PRP", "VBD", "RB", "NN", "CD"]],
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN + "oops O\n", {}, "line 6: 'oops O' has 2 columns, where other lines have 3"),
        ("a,O\nb,O\n", {}, "line 1: 'a,O' has no tag"),
        ("B-X a\nO b\n", {}, "tags where words belong"),
        ("\n\n", {}, "no sentences"),
        ("1 a O\n2 b O\n1 c O\n", {}, "an empty line must end each sentence"),
        (CLEAN, {"column": 3}, "no column 3; its columns are numbered 0 to 2"),
        (CLEAN, {"column": 0}, "both the words and the tags"),
        (UNIVERSAL, {"column": "feats"}, "only _ in column 5"),
        (UNIVERSAL.strip() + "\n" + UNIVERSAL, {}, "line 10.*breaks the numbering"),
    ],
)
def test_errors_name_the_cause(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_tags_are_written_beside_or_into_their_lines():
    assert ColumnFile(["-DOCSTART- O", "a O", "", "b\tO"], "").with_tags([["X"], [7]]) == [
        "-DOCSTART- O",
        "a O X",
        "",
        "b\tO\t7",
    ]
    lines = ColumnFile(UNIVERSAL.splitlines(), "").with_tags([["PRP", "VBD", "RB", "NN", "?"]], "xpos")
    assert lines == UNIVERSAL.replace("CD", "?").splitlines()


def test_numbers_of_tokens_or_sentences_are_not_taken_for_words():
    def tokens(text, column=None):
        return ColumnFile(text.split(","), "file").tokens(column)

    assert tokens("0 a X,1 b X,,0 c X") == [["a", "b"], ["c"]]
    assert tokens("1 a,2 b,3 c") == [["a", "b", "c"]]
    assert tokens("1 CD,2 CD") == [["1", "2"]]
    with pytest.raises(ValueError, match="only numbers where words belong"):
        tokens("7 a X,7 b X,,8 c X")
    assert tokens("7 a X,7 b X,,8 c X", 0) == [["7", "7"], ["8"]]
