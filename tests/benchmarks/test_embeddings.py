import json

import numpy as np

from benchmarks import embeddings


def test_every_contestant_is_timed_and_scored(tmp_path, capsys):
    words = np.random.default_rng(0).choice(list("abcdefgh"), (200, 10))
    (tmp_path / "corpus.txt").write_text("\n".join(map(" ".join, words)))
    (tmp_path / "questions.txt").write_text(": all\na b c d\n")
    (tmp_path / "pairs.tsv").write_text("a\tb\t1\nc\td\t2\ne\tf\t3\n")
    files = {"--analogies": "questions.txt", "--similarity": "pairs.tsv", "--json": "runs.json"}
    flags = [f"{flag}={tmp_path / name}" for flag, name in files.items()]
    embeddings.main([str(tmp_path / "corpus.txt"), "--modes", "cbow", "--epochs", "1", *flags])
    runs = json.loads((tmp_path / "runs.json").read_text())
    assert [run["library"] for run in runs] == embeddings.CONTESTANTS
    assert all(run["seconds"] > 0 and run["analogies"] in (0, 1) and abs(run["similarity"]) <= 1 for run in runs)
    assert ["tenth_seconds" in run for run in runs] == [True, True, False]
    assert "2,000 words, 1 epochs" in capsys.readouterr().out
