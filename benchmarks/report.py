"""The results as tables for a terminal or for Markdown, as JSON, and as a chart."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

from benchmarks.measure import NOT_A_PEER, Row
from benchmarks.workloads import UNITS, Setting
from pydl._files import atomic_write


def number(value: float | None) -> str:
    """Three significant digits, or all the whole ones."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 99.95 else np.format_float_positional(value, 3, False, False, trim="k")


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]

    def _padded(self) -> list[list[str]]:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return [
            [line[0].ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(line[1:], widths[1:], strict=True))]
            for line in lines
        ]

    def text(self) -> str:
        return "\n".join([self.title, *("  ".join(line).rstrip() for line in self._padded())])

    def markdown(self, level: int = 3) -> str:
        header, *rows = (f"| {' | '.join(line)} |" for line in [self.header, *self.rows])
        return "\n".join([f"{'#' * level} {self.title}", "", header, "|---|" + "--:|" * (len(self.header) - 1), *rows])


@dataclass
class Report:
    machine: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    peak_bytes: dict[str, dict[str, int]] = field(default_factory=dict)
    import_seconds: dict[str, float] = field(default_factory=dict)

    def _settings(self) -> dict[Setting, list[Row]]:
        settings = dict.fromkeys(row.setting for row in self.rows)
        return {setting: [row for row in self.rows if row.setting == setting] for setting in settings}

    def _families(self) -> Iterator[dict[str, Any]]:
        for setting, rows in self._settings().items():
            for family in UNITS:
                if ratios := [row.ratio for row in rows if row.family == family and row.ratio]:
                    summary = {"workloads": len(ratios), "geometric_mean": geometric_mean(ratios), "worst": min(ratios)}
                    yield {"family": family, "setting": str(setting), **summary}

    def tables(self) -> list[Table]:
        tables = [_times(setting, rows) for setting, rows in self._settings().items()]
        families = [
            [f["family"], f["setting"], str(f["workloads"]), f"{f['geometric_mean']:.2f}", f"{f['worst']:.2f}"]
            for f in self._families()
        ]
        tables.append(Table("Ratios by family", ["family", "on", "workloads", "geometric mean", "worst"], families))
        tables.append(self._cpu_against_gpu())
        names = ["pydl", "torch", "torch tuned"]
        memory = [
            [step, *(number(peaks[name] / 1e6 if name in peaks else None) for name in names)]
            for step, peaks in self.peak_bytes.items()
        ]
        tables.append(Table("Peak memory of the first steps beyond weights and inputs, MB", ["step", *names], memory))
        imports = [[name, number(seconds)] for name, seconds in self.import_seconds.items()]
        tables.append(Table("Import time beyond NumPy's", ["library", "seconds"], imports))
        return [table for table in tables if table.rows]

    def _cpu_against_gpu(self) -> Table:
        settings = [setting for setting in self._settings() if not setting.tf32 and not setting.graph]
        found = {(row.name, row.setting): row for row in self.rows}
        lines = []
        for row in self.rows:
            gpu = found.get((row.name, Setting("cuda")))
            if row.setting == Setting() and gpu:
                line = [row.name, UNITS[row.family]]
                for other in (found.get((row.name, setting)) for setting in settings):
                    line += [number(other.throughput(name)) for name in ("pydl", other.peer)] if other else ["-", "-"]
                slow, fast = row.ms("pydl"), gpu.ms("pydl")
                lines.append([*line, number(slow / fast if slow and fast else None)])
        columns = [f"{who} {setting}" for setting in settings for who in ("pydl", "peer")]
        return Table("Throughput on CPU and GPU", ["workload", "unit", *columns, "pydl GPU / CPU"], lines)

    def _remarks(self) -> list[str]:
        failures = [f"FAILED {row.name} ({row.setting}): {row.failure}" for row in self.rows if row.failure]
        busy = ", ".join(row.name for row in self.rows if row.busy)
        warnings = [f"WARNING: the threads did not have a core each, so distrust the times of {busy}."] if busy else []
        return [*self.notes, *warnings, *failures]

    def _machine_line(self) -> str:
        return "; ".join(f"{name}: {value}" for name, value in self.machine.items())

    def text(self) -> str:
        return "\n\n".join([self._machine_line(), *(table.text() for table in self.tables()), *self._remarks()])

    def markdown(self, level: int = 3) -> str:
        return "\n\n".join(
            [self._machine_line(), *(table.markdown(level) for table in self.tables()), *self._remarks()]
        )

    def write_markdown(self, path: Path) -> None:
        with atomic_write(path) as file:
            file.write(self.markdown().encode() + b"\n")

    def write_json(self, path: Path) -> None:
        contents = asdict(self) | {"families": list(self._families())}
        for row, entry in zip(self.rows, contents["rows"], strict=True):
            entry.update(peer=row.peer, ratio=row.ratio, unit=UNITS[row.family])
            entry["error"] = row.error if np.isfinite(row.error) else None
            entry["ms"] = {name: row.ms(name) for name in row.rounds}
            entry["throughput"] = {name: row.throughput(name) for name in row.rounds}
        with atomic_write(path) as file:
            file.write(json.dumps(contents, indent=1).encode() + b"\n")

    def write_chart(self, path: Path) -> None:
        draw_ratios({str(setting): rows for setting, rows in self._settings().items()}, path)


def draw_ratios(panels: dict[str, list[Row]], path: Path) -> None:
    """Each workload's ratio as a bar on a logarithmic scale, with the panels side by side."""
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(row.name for rows in panels.values() for row in rows))
    figure = Figure(figsize=(3 + 2.6 * len(panels), 0.22 * len(names) + 1), layout="constrained")
    grid = figure.subplots(1, len(panels), squeeze=False, sharex=True, sharey=True)[0]
    for axes, (title, rows) in zip(grid, panels.items(), strict=True):
        ratios = {row.name: row.ratio for row in rows if row.ratio}
        colors = [f"C{list(UNITS).index(row.family)}" for row in rows if row.ratio]
        bars = axes.barh(list(map(names.index, ratios)), [ratio - 1 for ratio in ratios.values()], left=1, color=colors)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=3, fontsize=8)
        axes.axvline(1, color="black", linewidth=1)
        axes.axvline(2, color="gray", linewidth=0.5, zorder=0)
        axes.set(title=title, xscale="log", xlim=(0.4, 128), ylim=(len(names) - 0.3, -0.7))
        axes.set_xticks([1, 2, 4, 8, 16, 32, 64], ["1", "2", "4", "8", "16", "32", "64"])
        axes.minorticks_off()
    grid[0].set_yticks(range(len(names)), names, fontsize=9)
    figure.supxlabel("pydl's speed over the fastest peer's", fontsize=10)
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:] or "png", dpi=90)


def _times(setting: Setting, rows: list[Row]) -> Table:
    extra = [NOT_A_PEER] if any(NOT_A_PEER in row.rounds for row in rows) else []
    header = ["workload", "pydl ms", "peer ms", "peer", "ratio", "floor ms", "over floor", "at best"]
    header += ["pydl rate", "unit", "error"]
    lines = [
        [
            row.name,
            *(number(row.ms(name)) for name in ("pydl", row.peer)),
            row.peer or "-",
            f"{row.ratio:.2f}" if row.ratio else "FAILED" if row.failure else "-",
            number(row.floor_ms or None),
            number(ms / row.floor_ms if (ms := row.ms("pydl")) and row.floor_ms else None),
            number(min(row.rounds["pydl"]) / row.floor_ms if row.rounds and row.floor_ms else None),
            number(row.throughput("pydl")),
            UNITS[row.family],
            f"{row.error:.0e}",
            *(number(row.ms(name)) for name in extra),
        ]
        for row in rows
    ]
    return Table(f"Times on {setting}", [*header, *(f"{name} ms" for name in extra)], lines)
