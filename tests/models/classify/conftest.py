import pytest

import pydl


@pytest.fixture(autouse=True)
def threads():
    """Bags train reproducibly only on one thread. Gives the function that sets another number."""
    usual = pydl.get_num_threads()
    pydl.set_num_threads(1)
    yield pydl.set_num_threads
    pydl.set_num_threads(usual)
