from tests.translated import pairs


def test_summarise(results, tmp_path):
    assert results["model"] > 80 > 10 > results["first words"]
    assert (tmp_path / "summarise.png").exists()


def test_summaries_from_a_file(run, tmp_path, capsys):
    (tmp_path / "pairs").write_text("".join(f"{text} ||| {short}\n" for text, short in zip(*pairs(40), strict=True)))
    run("summarise", "--data", tmp_path / "pairs")
    assert capsys.readouterr().out.startswith("w")
