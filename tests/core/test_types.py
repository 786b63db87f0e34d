import pytest
import torch

import pydl
from tests.oracle import assert_close


@pytest.mark.parametrize("name", ["Float", "Double", "Long", "Int", "Byte", "Bool", ""])
def test_tensor_classes(name):
    def results(m):
        cls = getattr(m, name + "Tensor")
        x = cls([[1, 0]])
        kinds = [isinstance(t, cls) for t in (x, m.ones(1), m.arange(1), 1)]
        return x, cls(), cls(2, 3).shape, cls(x.shape).shape, kinds, x.type().split(".")[1], m.ones(1).type(x.type())

    assert_close(results(pydl), results(torch))


@pytest.mark.parametrize("dtype", ["float", "double", "int", "long", "uint8"])
def test_limits(dtype):
    kind, fields = ("finfo", ["eps", "tiny", "resolution"]) if dtype in ("float", "double") else ("iinfo", [])
    ours, theirs = (getattr(m, kind)(getattr(m, dtype)) for m in (pydl, torch))
    for field in ("min", "max", "bits", "dtype", *fields):
        assert getattr(ours, field) == getattr(theirs, field)


def test_default_dtype():
    pydl.set_default_dtype(pydl.float64)
    try:
        made = [pydl.ones(1), pydl.tensor(1.0), pydl.arange(2) / 2, pydl.linspace(0, 1, 2), pydl.eye(1), pydl.rand(1)]
    finally:
        pydl.set_default_dtype(pydl.float32)
    assert {t.dtype for t in made} == {pydl.float64}


def test_size():
    shape = pydl.ones(2, 3, 4).shape
    assert (shape.numel(), shape[1:].numel(), shape[:1] + (5,)) == (24, 12, (2, 5))  # noqa: RUF005


def test_device():
    assert pydl.ones(1).device == pydl.device("cpu") != pydl.device("cuda")
    gpu = pydl.device("cuda", 1)
    assert (gpu.type, gpu.index, str(gpu)) == ("cuda", 1, "cuda:1")
    assert len({gpu, pydl.device("cuda:1")}) == 1


def test_tensors_hash_by_identity():
    a, b = pydl.ones(1), pydl.ones(1)
    assert len({a, b, a}) == 2
    assert a.to("cpu") is a.float() is a.contiguous() is a.pin_memory() is a
    assert (a == None) is False  # noqa: E711


def test_cpu_copies_only_from_another_device(device):
    x = pydl.ones(2, device=device)
    assert (x.cpu() is x) == (x.type(pydl.FloatTensor) is x) == (device == "cpu")
