import pytest
import torch

import pydl

DEVICES = ["cpu", *([pytest.param("cuda", marks=pytest.mark.gpu)] if pydl.cuda.is_available() else [])]


def pytest_configure(config):
    config.addinivalue_line("markers", "kernels: exercises SIMD kernels, so it is run again under each instruction set")
    config.addinivalue_line("markers", "gpu: needs a GPU or the emulator")
    # The oracle's inputs are small, and its idle workers would compete with pydl's.
    torch.set_num_threads(1)


def pytest_report_header():
    return f"GPU: {pydl.cuda.get_device_name() if pydl.cuda.is_available() else 'none, so its tests are left out'}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pydl.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    pydl.manual_seed(0)
    torch.default_generator.manual_seed(0)
