"""List the GPU kernels of workloads with their times, as PyTorch's profiler sees them."""

import argparse
import importlib
import re
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.table import choose
from benchmarks.workloads import Bench, Setting

_CALLS = 10


def kernel_times(run: Callable[[], Any]) -> dict[str, tuple[float, float]]:
    """Each kernel's launches and microseconds in one call, in the order of first launch."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(_CALLS):
            run()
        torch.cuda.synchronize()
    times = defaultdict(list)
    for event in sorted(profile.events() or [], key=lambda event: event.time_range.start):
        if event.device_type.name == "CUDA":
            name = re.sub(r"\(anonymous namespace\)::|\w+::|^void ", "", event.name)
            times[name].append(event.time_range.elapsed_us())
    return {name: (len(each) / _CALLS, sum(each) / _CALLS) for name, each in times.items()}


def describe(title: str, run: Callable[[], Any]) -> str:
    """The time of a call, the host's part of it, and a line for each kernel."""
    for _ in range(3):
        run()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(_CALLS):
        run()
    queued = time.perf_counter()
    torch.cuda.synchronize()
    whole, host = (1e6 * (end - start) / _CALLS for end in (time.perf_counter(), queued))
    kernels = kernel_times(run)
    busy = sum(microseconds for _, microseconds in kernels.values())
    lines = [f"{title}: {whole:.1f} us a call, {host:.1f} on the host, {busy:.1f} in kernels"]
    return "\n".join([*lines, *(f"{us:10.1f} {count:4g}x {name[:110]}" for name, (count, us) in kernels.items())])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("filters", nargs="*", help="the workloads whose family or name contains one of these")
    parser.add_argument("--library", choices=["pydl", "torch"], default="pydl", help="PyTorch runs tuned")
    parser.add_argument("--scale", type=int, nargs="+", default=[1, 16], help="of the batch (default: 1 16)")
    parser.add_argument("--precision", nargs="+", choices=["highest", "high"], default=["highest"])
    options = parser.parse_args()
    library = importlib.import_module(options.library)
    torch.backends.cudnn.benchmark = True
    for precision in options.precision:
        library.set_float32_matmul_precision(precision)
        torch.backends.cudnn.allow_tf32 = precision == "high"
        for workload in choose(parser, options.filters):
            for scale in options.scale:
                setting = Setting("cuda", scale, tf32=precision == "high")
                if workload.applies(setting):
                    job = workload.build(
                        Bench(library, setting, library is torch and workload.tunable), *workload.sizes
                    )
                    print(describe(f"{workload.name} ({setting})", job.run), flush=True)


if __name__ == "__main__":
    main()
