import pytest

import pydl
from benchmarks import language
from tests.sentences import chain, write_lines

pytestmark = pytest.mark.filterwarnings("ignore:the counts of")


@pytest.fixture
def rows(tmp_path, capsys):
    """Runs a command on a small corpus, and gives the cells of its table."""
    for seed, split in enumerate(("train", "valid", "test")):
        write_lines(tmp_path / f"chain.{split}.txt", chain(100, seed=seed))

    def run(command, *flags):
        language.main([command, str(tmp_path), "--threads", str(pydl.get_num_threads()), *flags])
        return [line.split() for line in capsys.readouterr().out.splitlines()[2:]]

    return run


def test_the_mixture_is_no_worse_than_its_parts(rows):
    counted, recurrent, mixed = (float(row[-2]) for row in rows("quality", "--hidden", "8", "--epochs", "2"))
    assert mixed <= min(counted, recurrent)


def test_pytorch_follows_the_same_recipe(rows):
    ours, theirs = rows("speed", "--hidden", "8", "--dropout", "0", "--lr", "0.03")
    assert float(ours[1]) == pytest.approx(float(theirs[1]), abs=2e-3)


def test_kenlm_finds_the_same_perplexity(rows):
    ours, theirs = rows("ngram")
    assert ours[3] == theirs[3]
