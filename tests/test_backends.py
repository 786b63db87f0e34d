import pytest

import pydl


def test_speed_hints_are_accepted(monkeypatch):
    monkeypatch.setattr(pydl.backends.cudnn, "benchmark", True)
    assert pydl.backends.cudnn.benchmark


def test_a_switch_that_would_change_results_is_refused():
    with pytest.raises(AttributeError, match="allow_tf32"):
        pydl.backends.cudnn.allow_tf32 = True
