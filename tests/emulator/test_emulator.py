"""The emulator passes each program of planted/ as it should be, and catches it with its bug switched on."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the emulator runs on Linux")

COMPLAINTS = {
    "barrier_before_read": "race in shared memory",
    "barrier_before_reuse": "race in shared memory: write",
    "warp_barrier": "race in shared memory: read",
    "divergent_shuffle": "deadlock",
    "copy_wait": "awaits a cp.async",
    "copy_wait_count": "awaits a cp.async",
    "copy_barrier": "race in shared memory: read",
    "copy_alignment": "misaligned cp.async",
    "copy_bounds": "read of 16 bytes out of bounds",
    "read_past_end": "read of 4 bytes out of bounds",
    "write_before_start": "write of 4 bytes out of bounds",
    "past_shared_end": "write of 4 bytes out of bounds",
    "past_cached_block": "write of 4 bytes out of bounds",
    "misaligned_vector": "misaligned access",
    "unset_shared": "nan at 32",
    "unset_global": "nan at 0",
    "missing_atomic": "race in global memory",
    "grid_barrier": "race in global memory",
    "not_cooperative": "needs a cooperative launch",
    "too_many_to_cooperate": "too many blocks",
    "host_pointer": "read of host memory",
    "other_device": "another device's memory",
    "freed_memory": "out of bounds",
    "copy_past_end": "out of bounds",
    "early_download": "nan at 0",
    "early_reuse": "pinned memory changed",
    "empty_grid": "invalid configuration",
    "tall_grid": "invalid configuration",
    "large_shared": "more shared memory than the card has",
    "synchronize_in_capture": "cudaStreamSynchronize is not permitted",
    "allocate_in_capture": "cudaMalloc is not permitted",
    "default_stream_in_capture": "default stream is not permitted",
    "ignored_error_in_capture": "ruined the capture",
}
HOPPER_COMPLAINTS = {
    "mbarrier_wait": "race in shared memory: read",
    "mbarrier_bytes": "deadlock",
    "wgmma_fence": "wgmma without its fence",
    "wgmma_wait": "wrong result",
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    build = tmp_path_factory.mktemp("planted")
    subprocess.run(["cmake", "-S", Path(__file__).with_name("planted"), "-B", build], check=True)
    subprocess.run(["cmake", "--build", build], check=True)

    def run(case, variant, architecture=80):
        return subprocess.run(
            [build / "planted", case, variant],
            env={**os.environ, "PYDL_EMULATED_ARCH": str(architecture)},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
            capture_output=True,
            text=True,
        )

    return run


@pytest.mark.parametrize("case", COMPLAINTS)
def test_bug_is_caught(planted, case):
    assert planted(case, "right").stdout == "ok\n"
    assert COMPLAINTS[case] in planted(case, "wrong").stdout


@pytest.mark.parametrize("case", HOPPER_COMPLAINTS)
def test_bug_in_hopper_instructions_is_caught(planted, case):
    assert planted(case, "right", 90).stdout == "ok\n"
    assert HOPPER_COMPLAINTS[case] in planted(case, "wrong", 90).stdout
    assert "needs sm_90a" in planted(case, "right", 80).stdout


def test_host_cannot_read_device_memory(planted):
    assert planted("host_read", "right").stdout == "ok\n"
    assert planted("host_read", "wrong").returncode == -signal.SIGSEGV


def test_error_names_the_op_and_the_thread(planted):
    message = planted("read_past_end", "wrong").stdout
    assert message.startswith("planted: ")
    assert "thread (63, 0, 0) of block (0, 0, 0)" in message


def test_architecture_limits_instructions_and_shared_memory(planted):
    assert planted("tensor_cores", "right", 80).stdout == "ok\n"
    assert "mma needs sm_80" in planted("tensor_cores", "right", 75).stdout
    assert planted("large_shared", "wrong", 90).stdout == "ok\n"
    assert "more shared memory" in planted("large_shared", "right", 86).stdout
