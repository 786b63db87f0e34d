"""The speed hints that PyTorch programs give."""

import warnings

import pytest

import pydl
import pydl.backends.cudnn as cudnn


def test_speed_hints_are_accepted(monkeypatch):
    monkeypatch.setattr(cudnn, "benchmark", True)
    assert pydl.backends.cudnn.benchmark
    assert not any(make.is_available() for make in (pydl.backends.mps, pydl.mps, pydl.xpu))
    model = pydl.nn.Linear(2, 2)
    assert pydl.compile(model, mode="max-autotune") is pydl.compile(fullgraph=True)(model) is model
    assert pydl.jit.script(model) is pydl.jit.trace(model, pydl.ones(2)) is model


def test_allow_tf32_is_the_matmul_precision():
    for allowed, precision in ((True, "high"), (False, "highest")):
        pydl.backends.cuda.matmul.allow_tf32 = allowed
        assert (pydl.backends.cuda.matmul.allow_tf32, pydl.get_float32_matmul_precision()) == (allowed, precision)


def test_autocast_says_when_it_is_not_honoured():
    with pytest.warns(UserWarning, match="float32"), pydl.autocast("cpu", dtype=pydl.bfloat16):
        assert (pydl.ones(2, 2) @ pydl.ones(2, 2)).dtype is pydl.float32
    with warnings.catch_warnings(action="error"):
        assert pydl.cuda.amp.autocast(enabled=False)(abs)(-1) == 1


@pytest.mark.parametrize(("enabled", "slope", "result"), [(True, 2, -1), (True, pydl.inf, 1), (False, 2, -1)])
def test_an_enabled_scaler_skips_a_step_that_is_not_finite(enabled, slope, result):
    weight = pydl.ones(1, requires_grad=True)
    optimizer, scaler = pydl.optim.SGD([weight], lr=1), pydl.amp.GradScaler("cpu", enabled=enabled)
    scaler.scale((weight * slope).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert weight.item() == result
