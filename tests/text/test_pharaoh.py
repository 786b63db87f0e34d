import pytest

from pydl.metrics.alignment import alignment_scores
from pydl.text.pharaoh import Alignment, read_alignments, write_alignments

ROWS = [Alignment([(0, 0), (2, 1)], [(0, 0), (1, 1), (2, 1)]), Alignment([], []), Alignment([(0, 1)], [(0, 1)])]
LENGTHS = [(3, 2), (0, 4), (1, 2)]


@pytest.fixture
def file(tmp_path):
    def file(content):
        (tmp_path / "links").write_bytes(content.encode())
        return tmp_path / "links"

    return file


def test_writing(tmp_path):
    write_alignments(tmp_path / "links", [*ROWS[:2], [(0, 1)]])
    assert (tmp_path / "links").read_text() == "0-0 1p1 2-1\n\n0-1\n"
    write_alignments(tmp_path / "links.gz", ROWS)
    assert read_alignments(tmp_path / "links.gz") == ROWS


@pytest.mark.parametrize(
    "content",
    [
        "0-0 1p1 2-1\n\n0-1\n",
        "\ufeff2-1\t1?1 0-0 0-0 \r\n\r\n0-1",
        "0p0 0-0 1P1 2-1\n \n0-1\n\n",
        "1-1 2p2 3-2\n\n1-2\n",
    ],
)
def test_the_forms_of_a_file(file, content):
    assert read_alignments(file(content), lengths=LENGTHS) == ROWS


def test_positions_count_from_0_unless_they_cannot(file):
    assert read_alignments(file("1-1\n"), lengths=[(2, 2)])[0].sure == [(1, 1)]
    assert read_alignments(file("1-1\n"), lengths=[(2, 2)], base=1)[0].sure == [(0, 0)]
    with pytest.raises(ValueError, match="row 0 of the alignments: the link 1-1 is outside"):
        read_alignments([[(1, 1)]], lengths=[(1, 1)])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("0-0\n1 2 3 S\n", {}, "line 2: '1' is not a link"),
        ("0-0,1-1\n", {}, "line 1: '0-0,1-1' is not a link"),
        ("1-1\n0-1\n", {"base": 1}, "line 2: the link 0-1 has a position below 1"),
        ("0-0\n\n1-0\n", {"lengths": LENGTHS}, "line 3: the link 1-0 is outside 1 source and 2 target words"),
        ("0-0\n", {"lengths": LENGTHS}, "has 1 lines, but there are 3 pairs"),
        ("0-0\n", {"base": 2}, "base must be 0 or 1"),
    ],
)
def test_mistakes(file, content, options, message):
    with pytest.raises(ValueError, match=message):
        read_alignments(file(content), **options)


def test_scores_worked_by_hand():
    # Of four links one is sure and one more possible, and three are wanted.
    scores = alignment_scores([[(0, 0), (1, 1), (1, 0)], "", "0-0"], ROWS)
    assert scores == pytest.approx({"aer": 1 - 3 / 7, "precision": 2 / 4, "recall": 1 / 3, "f1": 0.4})
    assert alignment_scores([[], [], []], ROWS) == {"aer": 1, "precision": 0, "recall": 0, "f1": 0}
    with pytest.raises(ValueError, match="1 predicted alignments, but 3 gold"):
        alignment_scores([[]], ROWS)
    with pytest.raises(ValueError, match="no sure link"):
        alignment_scores([[]], ["0p0"])
    with pytest.raises(ValueError, match="not a list of links"):
        alignment_scores([(0, 0)], ["0-0"])
