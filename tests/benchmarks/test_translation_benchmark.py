import pytest

import pydl
from benchmarks import translation
from tests.sentences import write_lines
from tests.translated import pairs


@pytest.fixture
def rows(tmp_path, capsys):
    """Runs a command on a small corpus, and gives the cells of its table."""
    for seed, (split, count) in enumerate({"train": 60, "val": 5, "test2016": 5}.items()):
        for language, lines in zip(("de", "en"), pairs(count, seed), strict=True):
            write_lines(tmp_path / f"{split}.{language}", lines)

    def run(command, *flags):
        translation.main([command, str(tmp_path), "--threads", str(pydl.get_num_threads()), "--hidden", "8", *flags])
        return [line.split() for line in capsys.readouterr().out.splitlines()[2:]]

    return run


def test_quality_keeps_its_models_and_speed_uses_them(rows, tmp_path):
    folder = tmp_path / "models"
    first = rows("quality", "--models", str(folder), "--epochs", "2", "--rows", "dot")
    second = rows("quality", "--models", str(folder), "--epochs", "1", "--rows", "dot", "ensemble")
    assert [row[2] for row in first + second] == ["2", "2", "1+2"]
    assert first[0][5:] == second[0][5:]
    timed = rows("speed", "--model", str(folder / "dot.safetensors"), "--rounds", "1", "--parts", "epoch", "search")
    assert [row[1] for row in timed] == ["epoch,", "sentence,", "sentences,"]
