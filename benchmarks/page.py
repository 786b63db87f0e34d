"""Measure, and write the results into the performance page.

Each section replaces what stands between its two comments there, as soon as it is measured. The rest of the page stays.
"""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import pydl
from benchmarks import __main__ as kernels
from benchmarks import interfaces
from benchmarks.report import Table, draw_ratios, number
from benchmarks.sweep import __main__ as sweep
from benchmarks.sweep import accuracy
from pydl._files import atomic_write, check_writable

_PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"
_CHART = "pictures/performance.png"
_LOSING_ROWS = 25


def _kernels(options: argparse.Namespace) -> list[str]:
    """With the machine's best, with AVX2 if that is not its best, and on one thread."""
    shorter = ["--no-footprint", "--device=cpu", "--rounds=7"]
    runs: dict[str, list[str]] = {"As it comes": []}
    if pydl._C._cpu_isa() == "avx512":
        runs["AVX2"] = ["--avx2", *shorter]
    if pydl.get_num_threads() > 1:
        runs["One thread"] = ["--threads=1", *shorter]
    reports = {name: kernels.measure([*options.workloads, *flags])[0] for name, flags in runs.items()}
    if failed := [row for report in reports.values() for row in report.rows if row.failure]:
        sys.exit(f"{failed[0].name} failed: {failed[0].failure}")
    panels = {name: [row for row in each.rows if row.setting.device == "cpu"] for name, each in reports.items()}
    chart = options.page.parent / _CHART
    chart.parent.mkdir(exist_ok=True)
    draw_ratios(panels, chart)
    parts = [f"![pydl's speed over the fastest peer's]({_CHART})"]
    for name, report in reports.items():
        parts += [f"### {name}", report.markdown(level=4)]
    return parts


def _sweep(options: argparse.Namespace) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sweep.json")
        if sweep.main([*options.cases, "--json", str(path)]):
            sys.exit("Some cases of the sweep failed.")
        result = json.loads(path.read_text())
    families = [
        [name, str(each["rows"]), f"{each['geometric_mean']:.2f}", f"{each['worst']:.2f}", str(each["below_goal"])]
        for name, each in {**result["families"], "all": result["all"]}.items()
    ]
    worst = [
        [
            f"`{row['name']}{' +backward' * row['backward']}: {row['operands']}`",
            *map(number, (row["pydl_us"], row["torch_us"])),
            f"{row['ratio']:.2f}",
        ]
        for row in result["rows"][:_LOSING_ROWS]
    ]
    header = ["family", "rows", "geometric mean", "worst", "below 0.9"]
    return [
        Table(f"By family, with seed {result['seed']}", header, families).markdown(),
        Table("The worst rows", ["case", "pydl µs", "PyTorch µs", "ratio"], worst).markdown(),
    ]


def _accuracy(options: argparse.Namespace) -> list[str]:
    return [accuracy.table(options.cases).markdown()]


def _models(options: argparse.Namespace) -> list[str]:
    return [interfaces.measure(options.data).markdown()]


_SECTIONS: dict[str, Callable[[argparse.Namespace], list[str]]] = {
    "kernels": _kernels,
    "sweep": _sweep,
    "accuracy": _accuracy,
    "models": _models,
}


def _place(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- measured: {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.page", description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=_SECTIONS, help="default: all, but models only with --data")
    parser.add_argument("--data", type=Path, help="the folder of data sets that benchmarks.scaling takes")
    parser.add_argument("--page", type=Path, default=_PAGE, help="default: docs/performance.md")
    parser.add_argument("--workloads", nargs="+", default=[], metavar="WORD", help="only these of the kernels")
    parser.add_argument("--cases", nargs="+", default=[], metavar="NAME", help="only these of the sweep")
    options = parser.parse_args(arguments)
    names = options.sections or [name for name in _SECTIONS if name != "models" or options.data]
    if "models" in names and not options.data:
        parser.error("the section models needs --data")
    check_writable(options.page)
    if missing := [name for name in names if not _place(name).search(options.page.read_text("utf-8"))]:
        parser.error(f"{options.page} lacks the lines <!-- measured: {missing[0]} --> and <!-- end -->")
    for name in names:
        measured = "\n\n".join(_SECTIONS[name](options))
        before, after = _place(name).split(options.page.read_text("utf-8"), maxsplit=1)
        with atomic_write(options.page) as file:
            file.write(f"{before}\n{measured}\n\n{after}".encode())


if __name__ == "__main__":
    main()
