import functools

import pydl
from benchmarks.scaling import main
from tests.sentences import chain, write_lines


def test_each_model_gets_a_row(tmp_path, capsys, request):
    request.addfinalizer(functools.partial(pydl.set_num_threads, pydl.get_num_threads()))
    (tmp_path / "ptb").mkdir()
    write_lines(tmp_path / "ptb" / "ptb.train.txt", chain(400))
    main([str(tmp_path), "--models", "n-grams", "recurrent-lm", "--every", "2"])
    rows = [line.split(" | ")[:2] for line in capsys.readouterr().out.splitlines()[2:]]
    assert rows == [["| n-grams", "200"], ["| recurrent-lm", "200"]]
