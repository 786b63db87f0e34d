"""Memory stays flat, and running out of it is an exception."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import pydl
from pydl import nn

ROOT = Path(__file__).parents[2]
MEGABYTE = 2**20


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")
@pytest.mark.memory
@pytest.mark.parametrize(("where", "steps"), [("process", 100_000), ("fork", 9000), ("threads", 9000)])
def test_a_long_run_does_not_grow(where, steps):
    command = [sys.executable, "-m", "tests.core.long_run", str(steps), where]
    grown = json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | {"PYDL_NUM_THREADS": "2"}))
    # Over the longest run, even 32 bytes lost in each step of one network would break these bounds.
    assert grown["heap"] < 200_000
    assert grown["resident"] < 8 * MEGABYTE  # it moves by whole huge pages
    assert grown["tensors"] < 100_000
    assert grown["objects"] < 2000


@pytest.mark.parametrize(
    "make",
    [
        lambda device: pydl.zeros(2**40, device=device),
        lambda device: pydl.empty(2**32, 2**32, device=device),
        lambda device: pydl.empty(2**31, 2**31, 2**31, 2, device=device),
        lambda device: pydl.arange(2**50, device=device),
        lambda device: pydl.ones(4, device=device).repeat(2**40),
        lambda device: pydl.ones(2**20, 1, device=device) + pydl.ones(2**20, device=device),
        lambda device: pydl.ones(2**20, 1, device=device) @ pydl.ones(1, 2**20, device=device),
        lambda device: nn.Linear(10**9, 10**9, device=device),
        lambda device: nn.LSTM(2, 10**6, device=device),
    ],
)
def test_too_large_an_allocation_raises_and_the_process_goes_on(device, make):
    with pytest.raises(MemoryError):
        make(device)
    assert pydl.ones(MEGABYTE // 8, device=device).sum().item() == MEGABYTE // 8


@pytest.mark.parametrize("view", [((0,), (2**62,)), ((1,), (2**62,)), ((0,), (1,), 2**62)])
def test_a_stride_or_offset_that_overflows_in_bytes_is_refused(view):
    with pytest.raises(ValueError, match="does not fit"):
        pydl.ones(3).as_strided(*view)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.memory
def test_memory_that_linux_would_grant_but_could_not_supply_is_refused():
    """No block is touched, so without the check this fails harmlessly."""
    total, _ = pydl._C._system_memory()
    blocks = []
    with pytest.raises(MemoryError, match="cannot allocate"):
        blocks.extend(pydl.empty(total // 8, dtype=pydl.uint8) for _ in range(9))
    assert blocks
    blocks.clear()
    assert pydl.empty(total // 8, dtype=pydl.uint8).numel() == total // 8
    pydl._C._empty_host_cache()


@pytest.mark.parametrize(
    ("swap", "groups", "files", "expected"),
    [
        (0, "0::/", {"memory.max": "max"}, (1000, 600)),
        (50, "0::/", {}, (1050, 650)),
        (0, "0::/a/b", {"a/memory.max": 300, "a/memory.current": 280, "a/b/memory.max": 900}, (300, 20)),
        (0, "0::/", {"memory.max": 300, "memory.current": 280, "memory.stat": "anon 5\ninactive_file {}"}, (300, 120)),
        (50, "0::/", {"memory.max": 300, "memory.current": 280, "memory.swap.max": 10}, (310, 30)),
        (0, "4:memory:/box", {"memory/memory.limit_in_bytes": 200, "memory/memory.usage_in_bytes": 50}, (200, 150)),
    ],
)
def test_the_limits_of_machines_and_containers(tmp_path, swap, groups, files, expected):
    """All numbers are kilobytes."""
    info = f"MemTotal: 1000 kB\nMemAvailable: 600 kB\nHugePages_Total: 0\nSwapTotal: {swap} kB\nSwapFree: {swap} kB"
    contents = {"proc/meminfo": info, "proc/self/cgroup": groups}
    for name, value in files.items():
        contents[f"sys/fs/cgroup/{name}"] = value.format(100 * 1024) if isinstance(value, str) else value * 1024
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert pydl._C._system_memory(str(tmp_path)) == tuple(1024 * value for value in expected)
