"""Time pydl's kernels and training steps against PyTorch and NumPy."""

import argparse
import platform
import re
import sys
from contextlib import ExitStack
from pathlib import Path

import pydl
from benchmarks.measure import Contest, import_seconds
from benchmarks.process import Worker, WorkerError
from benchmarks.report import Report, number
from benchmarks.table import choose
from benchmarks.workloads import Setting, Workload, gemm
from pydl._files import check_writable

_GPU_SETTINGS = [
    Setting("cuda"),
    Setting("cuda", scale=16),
    Setting("cuda", tf32=True),
    Setting("cuda", scale=16, tf32=True),
    Setting("cuda", graph=True),
]

# What holds pydl, PyTorch's own kernels, oneDNN, MKL and NumPy's OpenBLAS to AVX2.
_AVX2 = {
    "PYDL_CPU_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.machine()


def _parse(argv: list[str] | None) -> tuple[argparse.Namespace, list[Workload]]:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, epilog="docs/performance.md gives the method."
    )
    parser.add_argument("filters", nargs="*", help="run the workloads whose family or name contains one of these")
    parser.add_argument("--list", action="store_true", help="list the workloads and stop")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="only this one (default: the CPU, and a GPU if any)")
    parser.add_argument("--threads", type=int, default=pydl.get_num_threads(), help="default: %(default)s")
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    parser.add_argument("--rounds", type=int, help="turns for each library (default: 13, or 5 with a filter)")
    parser.add_argument(
        "--footprint",
        action=argparse.BooleanOptionalAction,
        help="measure peak memory (on Linux) and import time (default: only without a filter)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure and every turn")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write the tables")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios (.png, .svg or .pdf)")
    options = parser.parse_args(argv)
    if options.rounds is None:
        options.rounds = 5 if options.filters else 13
    if options.footprint is None:
        options.footprint = not options.filters
    if options.threads < 1 or options.rounds < 1:
        parser.error("--threads and --rounds must be at least 1")
    if options.chart and options.chart.suffix not in (".png", ".svg", ".pdf"):
        parser.error("--chart must end in .png, .svg or .pdf")
    for path in filter(None, (options.json, options.markdown, options.chart)):
        try:
            check_writable(path)
        except OSError as error:
            parser.error(str(error))
    return options, choose(parser, options.filters)


def _measure(contest: Contest, options: argparse.Namespace, workloads: list[Workload]) -> Report:
    gpu = contest.libraries["pydl"]["gpu"]
    if options.device == "cuda" and not gpu:
        sys.exit("pydl finds no GPU on this machine; --device cpu measures the CPU.")
    on_gpu = gpu and options.device != "cpu"
    settings = [*([] if options.device == "cuda" else [Setting()]), *(_GPU_SETTINGS if on_gpu else [])]
    plan = [(workload, setting) for setting in settings for workload in workloads if workload.applies(setting)]
    if not plan:
        sys.exit("The chosen workloads run only on a GPU.")

    instructions = "avx2" if options.avx2 else pydl._C._cpu_isa()
    machine = {"processor": _processor(), "instructions": instructions, "threads": options.threads}
    machine |= {name: library["version"] for name, library in contest.libraries.items()}
    machine |= {"rounds": options.rounds, "FMA peak": f"{contest.cpu_flops / 1e9:.0f} GFLOP/s"}
    report = Report(machine)
    if not gpu and options.device is None:
        report.notes.append("pydl finds no GPU on this machine, so only the CPU was measured.")
    if on_gpu and not contest.libraries["torch"]["gpu"]:
        report.notes.append("This PyTorch has no CUDA, so the GPU rows have no peer and were checked on the CPU.")

    if options.footprint:
        machine["memory bandwidth"] = f"{contest.cpu.bandwidth() / 1e9:.0f} GB/s"
        report.import_seconds = {
            name: import_seconds(name, options.threads, min(options.rounds, 3)) for name in ("pydl", "torch")
        }
        steps = [(w, setting) for w, setting in plan if w.family == "step" and setting == Setting(setting.device)]
        if steps and sys.platform == "linux":
            report.peak_bytes = contest.peak_memory(steps)
    for index, (workload, setting) in enumerate(plan, 1):
        row = contest.run(workload, setting, options.rounds)
        report.rows.append(row)
        if sys.stderr.isatty():
            print(f"[{index}/{len(plan)}] {row.name} ({setting}): ratio {number(row.ratio)}", file=sys.stderr)
    if on_gpu:
        flops, bandwidth = contest.gpu_limits(False)
        machine["GPU"] = f"{gpu}, {flops / 1e12:.0f} TFLOP/s in float32, {bandwidth / 1e9:.0f} GB/s"
    return report


def measure(argv: list[str] | None) -> tuple[Report, argparse.Namespace]:
    """Run what the command line asks for."""
    options, workloads = _parse(argv)
    if options.list:
        print("\n".join(f"{w.family:10} {w.name}{' (GPU only)' * w.gpu_only}" for w in workloads))
        sys.exit()
    libraries = ["pydl", "torch", *(["numpy"] if any(workload.build is gemm for workload in workloads) else [])]
    with ExitStack() as stack:
        variables = _AVX2 if options.avx2 else {}
        workers = {name: stack.enter_context(Worker(name, options.threads, **variables)) for name in libraries}
        try:
            return _measure(Contest(workers, options.threads, options.avx2), options, workloads), options
        except WorkerError as error:
            sys.exit(str(error))


def main(argv: list[str] | None = None) -> int:
    """Gives 1 if a workload failed."""
    report, options = measure(argv)
    print(report.text(), flush=True)
    if options.json:
        report.write_json(options.json)
    if options.markdown:
        report.write_markdown(options.markdown)
    if options.chart:
        report.write_chart(options.chart)
    return int(any(row.failure for row in report.rows))


if __name__ == "__main__":
    sys.exit(main())
