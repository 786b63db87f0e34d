import json

import pytest

from benchmarks.tagging import FILES, main, raw_accuracy
from benchmarks.tagging_peers import train_pytorch
from pydl.models import Tagger
from tests.tagged import entities, speech, write_conll, write_conllu


def test_a_run_scores_a_model(tmp_path):
    (tmp_path / "conll2003").mkdir()
    for seed, name in enumerate(FILES["conll2003"]):
        write_conll(tmp_path / "conll2003" / name, *entities(seed=seed))
    flags = ["--parts=table", "--encoders=features", "--losses=hinge", f"--json={tmp_path / 'r.json'}"]
    main([str(tmp_path), *flags])
    ((name, _, *scores),) = json.loads((tmp_path / "r.json").read_text())["table"]["rows"]
    assert (name, scores) == ("features, hinge", ["100.00", "100.00"])


@pytest.mark.parametrize("loss", ["sentence", "word"])
def test_the_pytorch_network_is_the_same(tmp_path, loss):
    # It checks its first loss against pydl's.
    predict, _ = train_pytorch(write_conll(tmp_path / "train", *entities(100)), loss, "cpu")
    assert predict([["it", "rains"]]) == ["O", "O"]


def test_a_word_that_is_divided_otherwise_counts_as_wrong(tmp_path):
    model = Tagger("features", epochs=5).fit(*speech())
    path = write_conllu(tmp_path / "test", [["they", "did", "n't", "see,it"]], [["X"] * 4])
    assert raw_accuracy(model, path) == 0.75
