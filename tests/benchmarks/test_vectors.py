from benchmarks.vectors import main


def test_every_operation_agrees_with_gensim_and_gets_a_row(capsys):
    main(["--words", "200", "--dim", "8", "--questions", "10", "--rounds", "1", "--threads", "1"])
    rows = [line.split("|")[1].strip() for line in capsys.readouterr().out.splitlines()[4:]]
    loads = ["load binary", "load text", "load GloVe", "load mapped"]
    assert rows == [*loads, "first most_similar", "most_similar", "analogies"]
