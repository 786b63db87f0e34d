import json

from benchmarks.classifier import main
from tests.reviews import reviews, write_lines


def test_a_run_scores_and_times(tmp_path, capsys):
    (tmp_path / "sst2").mkdir()
    write_lines(tmp_path / "sst2" / "train.txt", *reviews())
    write_lines(tmp_path / "sst2" / "test.txt", *reviews(12, seed=1))
    main([str(tmp_path), "--sets", "sst2", "--models", "named", "--rounds", "1", "--json", str(tmp_path / "r.json")])
    run = json.loads((tmp_path / "r.json").read_text())["sst2"]["named"]
    assert run.keys() == {"accuracy", "deviation", "python", "command", "batch", "single"}
    assert run["accuracy"] == 1 and "100.0 ± 0.0" in capsys.readouterr().out
