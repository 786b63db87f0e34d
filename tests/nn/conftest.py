import pytest

from tests.nn.parity import Draw


@pytest.fixture
def draw(seed, device):
    """Random choices, seeded by the test's `seed` parameter if it has one."""
    return Draw(seed, device)


@pytest.fixture
def seed():
    return 0
