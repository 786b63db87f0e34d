import pytest

from benchmarks import page

PAGE = "# Title\n\n<!-- measured: sweep -->\nold\n<!-- end -->\n\nkept\n\n<!-- measured: kernels -->\n<!-- end -->\n"


def test_sections_are_replaced_and_the_rest_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(page.pydl, "get_num_threads", lambda: 1)
    path = tmp_path / "page.md"
    path.write_text(PAGE)
    page.main(["--page", str(path), "--sections", "sweep", "kernels", "--cases", "tanh", "--workloads", "softmax 4096"])
    sweep, kernels = path.read_text().split("\n\nkept\n\n")
    assert sweep.startswith("# Title\n") and "old" not in sweep.split() and "| `tanh +backward: " in sweep
    assert "| softmax 4096x10 |" in kernels and kernels.endswith("\n<!-- end -->\n")
    assert (tmp_path / "pictures" / "performance.png").read_bytes().startswith(b"\x89PNG")


def test_a_page_without_the_section_is_refused_before_measuring(tmp_path, capsys):
    path = tmp_path / "page.md"
    path.write_text(PAGE)
    with pytest.raises(SystemExit):
        page.main(["--page", str(path)])
    assert "measured: accuracy" in capsys.readouterr().err
    assert path.read_text() == PAGE
