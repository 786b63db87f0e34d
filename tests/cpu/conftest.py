import pytest

import pydl


@pytest.fixture(params=[1, 3], ids="{}threads".format)
def threads(request):
    """One thread, and a number that divides few sizes evenly."""
    before = pydl.get_num_threads()
    pydl.set_num_threads(request.param)
    yield request.param
    pydl.set_num_threads(before)
