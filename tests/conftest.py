import pytest
import torch

import pydl

DEVICES = ["cpu"]


def pytest_configure(config):
    config.addinivalue_line("markers", "kernels: exercises SIMD kernels, so it is run again under each instruction set")
    # The oracle's inputs are small, and its idle workers would compete with pydl's.
    torch.set_num_threads(1)


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    pydl.manual_seed(0)
    torch.default_generator.manual_seed(0)
