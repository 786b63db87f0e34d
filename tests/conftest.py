import os
import signal

import pytest
import torch

import pydl

os.environ.setdefault("PYDL_EMULATED_ARCH", "80")  # in a build for the emulator, this switches it on
DEVICES = ["cpu", *([pytest.param("cuda", marks=pytest.mark.gpu)] if pydl.cuda.is_available() else [])]


def pytest_configure(config):
    config.addinivalue_line("markers", "kernels: exercises SIMD kernels, so it is run again under each instruction set")
    config.addinivalue_line("markers", "gpu: needs a GPU or the emulator")
    config.addinivalue_line("markers", "memory: measures or caps memory, so it cannot run under the sanitizers")
    # The oracle's inputs are small, and its idle workers would compete with pydl's.
    torch.set_num_threads(1)
    # A shell starts background jobs with Ctrl-C ignored, and the tests that send it would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_report_header():
    return f"GPU: {pydl.cuda.get_device_name() if pydl.cuda.is_available() else 'none, so its tests are left out'}"


@pytest.fixture(autouse=True)
def _gpu(request):
    uses_gpu = request.node.get_closest_marker("gpu")
    if uses_gpu and not pydl.cuda.is_available():
        pytest.skip("no GPU")
    yield
    if uses_gpu:
        pydl.cuda.synchronize()  # a fault that is still unraised belongs to this test, not to the next


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    pydl.manual_seed(0)
    torch.default_generator.manual_seed(0)


@pytest.fixture
def set_threads():
    """`pydl.set_num_threads`, undone after the test."""
    before = pydl.get_num_threads()
    yield pydl.set_num_threads
    pydl.set_num_threads(before)
