import json
import sys

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import images
from benchmarks.__main__ import main
from benchmarks.measure import NOT_A_PEER, Row, relative_error
from benchmarks.report import Report
from benchmarks.workloads import Bench, Cost, Setting, conv, lenet
from pydl.vision.idx import write_idx


def test_a_filtered_run_checks_times_and_reports(tmp_path, capsys):
    files = {"--json": tmp_path / "r.json", "--markdown": tmp_path / "r.md", "--chart": tmp_path / "r.png"}
    options = ["--rounds", "1", "--threads", "1", "--device", "cpu", *(f"{k}={v}" for k, v in files.items())]
    assert main(["gemm 64x64", "elementwise", "--footprint", *options]) == 0
    report = json.loads(files["--json"].read_text())
    assert [list(row["ms"]) for row in report["rows"]] == [["pydl", "torch", "numpy"], ["pydl", "torch"]]
    for row in report["rows"]:
        assert row["ratio"] == min(list(row["ms"].values())[1:]) / row["ms"]["pydl"]
        assert row["error"] < 1e-5 and row["floor_ms"] > 0
    assert list(report["import_seconds"]) == ["pydl", "torch"]
    assert len(report["peak_bytes"]) == (sys.platform == "linux")
    assert "gemm 64x64x64" in capsys.readouterr().out
    assert "| elementwise" in files["--markdown"].read_text()
    assert files["--chart"].read_bytes().startswith(b"\x89PNG")


def test_an_unknown_filter_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["gemm", "nonesuch"])
    assert "no workload matches 'nonesuch'" in capsys.readouterr().err


def test_the_check_sees_wrong_results():
    right = [np.ones(4), np.ones(2)]
    assert relative_error([np.ones(4), np.full(2, 1.5)], right) == 0.5
    assert relative_error([np.ones(4), np.array([1, np.nan])], right) == np.inf
    assert relative_error([np.ones(4), np.ones(1)], right) == np.inf


@pytest.mark.parametrize(("build", "sizes"), [(conv, (2, 3, 4, 9, 5, 2)), (conv, (2, 4, 5, 6, 3, 1)), (lenet, ())])
def test_operation_counts_match_pytorchs_counter(build, sizes):
    job = build(Bench(torch, Setting(), tuned=False), *sizes)
    with FlopCounterMode(display=False) as counter:
        job.run()
    assert job.cost().flops == counter.get_total_flops()


def test_gpu_rows_are_set_beside_the_cpus():
    rows = [
        Row("c", "conv", Setting(), {"pydl": [4, 2, 1], "torch": [8], "torch tuned": [4]}, Cost(flops=8e6)),
        Row("c", "conv", Setting("cuda"), {"pydl": [0.1], "torch": [0.4], NOT_A_PEER: [0.01]}, Cost(flops=8e6)),
        Row("c", "conv", Setting("cuda", 16), {"pydl": [1]}, Cost(flops=128e6)),
    ]
    tables = {table.title: table.rows for table in Report({}, rows=rows).tables()}
    assert [row[3] for row in tables["Ratios by family"]] == ["2.00", "4.00"]
    assert tables["Throughput on CPU and GPU"] == [["c", "GFLOP/s", "4.00", "2.00", "80.0", "20.0", "128", "-", "20.0"]]


def test_both_libraries_learn_the_same_images(tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "shades").mkdir()
    for split, count in (("train", 512), ("t10k", 32)):
        labels = (np.arange(count) % 2).astype(np.uint8)
        pixels = rng.integers(100, size=(count, 8, 8), dtype=np.uint8) + 150 * labels[:, None, None]
        write_idx(tmp_path / f"shades/{split}-images-idx3-ubyte", pixels)
        write_idx(tmp_path / f"shades/{split}-labels-idx1-ubyte", labels)
    options = ["--sets", "shades", "--libraries", "pydl", "torch-tuned", "--epochs", "2", "--threads", "1"]
    images.main([str(tmp_path), *options, "--json", str(tmp_path / "r.json")])
    runs = json.loads((tmp_path / "r.json").read_text())["shades"]
    assert [(run["epochs"], run["accuracy"]) for run in runs.values()] == [(2, 1.0), (2, 1.0)]
