from benchmarks.alignment import main
from pydl.text.pharaoh import write_alignments
from tests.aligned import pairs, write_lines


def test_a_run_scores_the_links(tmp_path, capsys):
    sources, targets, links = pairs()
    write_lines(tmp_path / "pairs", map(" ||| ".join, zip(sources, targets, strict=True)))
    write_alignments(tmp_path / "gold", links)
    main([str(tmp_path / "pairs"), f"--gold={tmp_path / 'gold'}", "--split=9", "--rounds=1", "--libraries", "pydl"])
    name, *_, whole, first, rest = capsys.readouterr().out.splitlines()[-1].split()
    assert name == "pydl"
    assert max(map(float, (whole, first, rest))) < 0.02
