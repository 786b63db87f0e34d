"""The CPU's FMA peak and bandwidth, measured by limits.cpp."""

import ctypes
import os
import platform
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

# Past the last cache, more bytes do not change the rate.
_LARGEST_BUFFER = 512 << 20
_FREE_SHARE = 0.8


class CpuLimits:
    def __init__(self, threads: int, avx2: bool = False) -> None:
        native = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
        flags = [
            "-std=c++17",
            "-O2",
            "-march=haswell" if avx2 else native,
            "-ffp-contract=fast",
            "-shared",
            "-fPIC",
            "-pthread",
        ]
        with tempfile.TemporaryDirectory() as folder:
            source, library = str(Path(__file__).with_suffix(".cpp")), str(Path(folder, "limits.so"))
            subprocess.run([*shlex.split(os.environ.get("CXX", "c++")), *flags, source, "-o", library], check=True)
            self._probes = ctypes.CDLL(library)
        self._probes.fma_rate.restype = self._probes.read_rate.restype = ctypes.c_double
        self._threads = threads

    def flops(self) -> float:
        """Operations a second, at best of many tries: new threads can share one core for a while."""
        return max(self._probes.fma_rate(self._threads) for _ in range(30))

    def is_busy(self) -> bool:
        """Whether threads that only compute get clearly less than a core each."""

        def share() -> float:
            wall, used = time.perf_counter(), time.process_time()
            self._probes.fma_rate(self._threads)
            return (time.process_time() - used) / (time.perf_counter() - wall) / self._threads

        return all(share() < _FREE_SHARE for _ in range(3))

    def bandwidth(self, size: float = _LARGEST_BUFFER) -> float:
        """Bytes a second, for data of `size` bytes."""
        buffer = ctypes.c_size_t(int(min(size, _LARGEST_BUFFER)))
        return max(self._probes.read_rate(self._threads, buffer) for _ in range(2))
