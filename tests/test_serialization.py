import argparse
import io
import json
import math
import os
import pickle
import zlib
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch

import pydl
from pydl import nn
from pydl.serialization import FORMAT_VERSION
from tests.oracle import assert_close


def saved(value):
    buffer = io.BytesIO()
    pydl.save(value, buffer)
    return buffer.getvalue()


def round_trip(value, **options):
    return pydl.load(io.BytesIO(saved(value)), **options)


def test_plain_values_come_back_with_their_types():
    value = {
        "numbers": [0, -(2**80), 0.1, -0.0, 1.0, math.inf, -math.inf, math.nan, True, None, 1 - 2j],
        "text": ("", "naïve \U0001f600", "\udcff", "\0"),
        "\udcff": [b"", b"\0\xff", bytearray(b"ab")],
        3: {(1, "a"): {2.5}, None: frozenset([1]), 1.5: (), False: []},
        "options": argparse.Namespace(lr=0.1, data=Path("a/b")),
        "ordered": OrderedDict(b=1, a=2),
        "like a tag": {"tensor": {"float": "nan"}},
        "pydl": [pydl.float64, pydl.bool, pydl.device("cpu"), pydl.Size([2, 3])],
        "scalars": [np.float32(0.1), np.float64("inf"), np.int8(-3), np.uint64(2**64 - 1), np.True_],
    }
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12, dtype=np.int16).reshape(3, 4).T[::-1],
        np.arange(3, dtype=">f4"),
        np.array(2.5, np.float16),
        np.zeros((0, 3), np.uint8),
        np.array([True, False]),
        np.array([1j]),
        np.array([["cat", "é"]]),
        np.array([], "U3"),
        np.array(["2020-01-01"], "datetime64[D]"),
        np.array([[1, "a"], [None, 2.5]], object),
    ],
    ids=lambda array: str(array.dtype),
)
def test_numpy_arrays(array):
    loaded = round_trip([array])[0]
    np.testing.assert_array_equal(loaded, array.astype(array.dtype.newbyteorder("=")), strict=True)
    assert loaded.flags.writeable


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float32"])
def test_tensors_of_any_strides(device, dtype):
    base = pydl.arange(24, device=device).reshape(2, 3, 4).to(getattr(pydl, dtype))
    value = [base, base.permute(2, 0, 1), base[:, 1:, ::2], base[0, 0].expand(3, 4), base[1, 2, 3], base[:0], base[0]]
    loaded = round_trip(value)
    assert_close(loaded, value, rtol=0, atol=0)
    assert {tensor.device for tensor in loaded} == {base.device}
    assert {tensor.device.type for tensor in round_trip(value, map_location="cpu")} == {"cpu"}


def test_parameters_and_requires_grad():
    leaf = pydl.tensor([math.nan, math.inf], dtype=pydl.float64, requires_grad=True)
    value = [nn.Parameter(pydl.ones(2)), nn.Parameter(pydl.ones(2), requires_grad=False), leaf, leaf * 2, leaf.detach()]
    loaded = round_trip(value)
    assert_close(loaded, value)
    assert [(type(t), t.requires_grad) for t in loaded] == [(type(t), t.requires_grad) for t in value]
    assert all(tensor.is_leaf for tensor in loaded)
    assert loaded[2].data_ptr() == loaded[4].data_ptr()


def test_tied_weights_are_stored_once_and_stay_one_tensor(tmp_path, device):
    def tied():
        model = nn.Sequential(nn.Embedding(100, 10), nn.Linear(10, 100, bias=False)).to(device)
        model[1].weight = model[0].weight
        return model

    model, path = tied(), tmp_path / "tied.safetensors"
    pydl.save(model.state_dict(), path)
    assert path.stat().st_size < 2 * 4000
    state = pydl.load(path)
    assert state["0.weight"] is state["1.weight"]
    other = tied()
    other.load_state_dict(state)
    assert other[0].weight is other[1].weight
    assert_close(other[1].weight, model[0].weight, rtol=0, atol=0)


def test_names_that_collide_keep_their_own_values():
    value = {"a.b": pydl.ones(1), "a": {"b": pydl.ones(2)}, 1: pydl.ones(3), "1": pydl.ones(4)}
    value |= {"__metadata__": pydl.ones(5), "": pydl.ones(6), "value": pydl.ones(7)}
    assert_close(round_trip(value), value)


def test_pytorch_reads_a_saved_state_dict(tmp_path):
    ours, theirs = (lib.nn.Sequential(lib.nn.Conv2d(2, 3, 3), lib.nn.BatchNorm2d(3)) for lib in (pydl, torch))
    pydl.save(ours.state_dict(), tmp_path / "model")
    theirs.load_state_dict(safetensors.torch.load_file(tmp_path / "model"))
    assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert (tmp_path / "model").read_bytes() == saved(ours.state_dict())


def test_another_tools_file_loads_with_narrow_types_widened(tmp_path):
    wider = {"float16": "float32", "bfloat16": "float32", "int8": "int32", "uint32": "int64", "float64": "float64"}
    tensors = {name: (torch.rand(2, 3) * 100).to(getattr(torch, name)) for name in wider}
    safetensors.torch.save_file(tensors, tmp_path / "theirs", {"format": "pt"})
    loaded = pydl.load(tmp_path / "theirs")
    assert loaded.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert_close(loaded[name], tensor.to(getattr(torch, wider[name])), rtol=0, atol=0)
    for dtype, name in ((torch.float8_e4m3fn, "F8_E4M3"), (torch.complex64, "complex64")):
        safetensors.torch.save_file({"w": torch.zeros(2, dtype=dtype)}, tmp_path / "theirs")
        with pytest.raises(ValueError, match=f"theirs.*{name}"):
            pydl.load(tmp_path / "theirs")


def test_an_open_file_can_hold_several_values_and_a_path_can_be_compressed(tmp_path):
    with open(tmp_path / "many", "wb") as file:
        pydl.save(pydl.ones(2), file)
        pydl.save("second", file)
    with open(tmp_path / "many", "rb") as file:
        assert (pydl.load(file).tolist(), pydl.load(file)) == ([1, 1], "second")
    pydl.save(pydl.zeros(10_000), tmp_path / "zeros.gz")
    assert (tmp_path / "zeros.gz").stat().st_size < 1000
    assert_close(pydl.load(tmp_path / "zeros.gz"), torch.zeros(10_000))


def rewritten(data, old, new):
    """The file with a piece of its header's text replaced."""
    size = int.from_bytes(data[:8], "little")
    assert old in data[8 : 8 + size]
    header = data[8 : 8 + size].replace(old, new)
    return len(header).to_bytes(8, "little") + header + data[8 + size :]


def test_map_location_brings_in_tensors_from_a_missing_device():
    data = rewritten(saved(pydl.ones(2)), b"cpu", b"cuda:7")
    with pytest.raises(RuntimeError, match=r"cuda:7.*map_location='cpu'"):
        pydl.load(io.BytesIO(data))
    for location in ("cpu", pydl.device("cpu"), {"cuda:7": "cpu"}, lambda storage, saved: storage):
        assert_close(pydl.load(io.BytesIO(data), location), torch.ones(2))


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "checkpoint"
    pydl.save({"epoch": 1}, path)
    with pytest.raises(TypeError, match=r"function \(at 'hooks\.0'\)"):
        pydl.save({"w": pydl.ones(2), "hooks": [lambda: 0]}, path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*checkpoint"):
        pydl.save({"epoch": 2}, path)
    assert pydl.load(path) == {"epoch": 1}
    assert os.listdir(tmp_path) == ["checkpoint"]


def test_what_cannot_be_saved_says_why(tmp_path):
    with pytest.raises(TypeError, match=r"Linear.*state_dict\(\)"):
        saved(nn.Linear(1, 1))
    with pytest.raises(TypeError, match="data and mask"):
        saved(np.ma.array([1], mask=True))
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        saved(loop)
    with pytest.raises(ValueError, match="100 MB"):
        saved("x" * 100_000_000)
    with pytest.raises(TypeError, match="text mode"):
        pydl.save(1, io.StringIO())
    with pytest.raises(TypeError, match="path or an open binary file"):
        pydl.save(str(tmp_path / "swapped"), {"w": 1})


def test_a_file_cut_or_changed_at_any_byte(tmp_path):
    data, path = saved({"w": pydl.ones(2, 2), "n": np.int8(3), "s": np.array(["a"])}), tmp_path / "model.bin"
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(ValueError, match=r"model\.bin: it is (cut short|empty)"):
            pydl.load(path)
        path.write_bytes(data[:size] + bytes([data[size] ^ 0x80]) + data[size + 1 :])
        with pytest.raises(ValueError, match=r"model\.bin: .*(damaged|cut short|not a safetensors)"):
            pydl.load(path)


@pytest.mark.parametrize("size", [0, 100_003])
def test_the_checksum_is_crc32(size):
    parts = [np.random.default_rng(seed).bytes(size) for seed in range(3)]
    data = saved(parts)
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    assert json.loads(header["__metadata__"]["pydl"])["crc32"] == zlib.crc32(b"".join(parts))


def test_a_wrapper_is_read_through_its_own_method():
    class Unscrambler:
        def __init__(self, data):
            self.file = io.BytesIO(bytes(byte ^ 1 for byte in data))

        def __getattr__(self, name):
            return getattr(self.file, name)

        def read(self, size):
            return bytes(byte ^ 1 for byte in self.file.read(size))

    assert pydl.load(Unscrambler(safetensors.numpy.save({"x": np.arange(3)})))["x"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("base", [object, io.RawIOBase, io.BufferedIOBase])
def test_a_stream_that_gives_a_few_bytes_at_a_time(base):
    class Trickle(base):
        def __init__(self, data):
            self.file = io.BytesIO(data)

        def read(self, size):
            return self.file.read(min(size, 1001))

    value = [pydl.randn(70_000), pydl.arange(5), pydl.tensor(True)]
    assert_close(pydl.load(Trickle(saved(value))), value, rtol=0, atol=0)
    assert round_trip(np.ones([1] * 20)).shape == (1,) * 20


@pytest.mark.parametrize(
    ("change", "size", "valid"),
    [
        ({}, 8, True),
        ({"shape": []}, 8, True),
        ({"shape": [0, 3], "data_offsets": [0, 0]}, 4, True),
        ({}, 7, False),
        ({}, 9, False),
        ({"data_offsets": [0, 4]}, 4, False),
        ({"data_offsets": [2, 6]}, 6, False),
        ({"data_offsets": [8, 12]}, 12, False),
        ({"data_offsets": [4, 12]}, 12, False),
        ({"data_offsets": [8, 4]}, 8, False),
        ({"data_offsets": [4.0, 8]}, 8, False),
        ({"data_offsets": None}, 8, False),
        ({"shape": [2]}, 8, False),
        ({"shape": [-1, -1]}, 8, False),
        ({"shape": [1.0]}, 8, False),
        ({"shape": [True]}, 8, False),
        ({"shape": 1}, 8, False),
        ({"shape": [0, 2**70], "data_offsets": [4, 4]}, 4, False),
        ({"dtype": []}, 8, False),
        ({"dtype": "F64"}, 8, False),
        ({"metadata": {"format": 1}}, 8, False),
        ({"metadata": ["format"]}, 8, False),
    ],
    ids=str,
)
def test_headers_are_judged_as_by_safetensors(change, size, valid, tmp_path):
    first = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
    entries = {"b": first | {"data_offsets": [4, 8]} | change, "a": first}
    header = json.dumps({"__metadata__": entries["b"].pop("metadata", {})} | entries).encode()
    (path := tmp_path / "file").write_bytes(len(header).to_bytes(8, "little") + header + bytes(range(size)))
    if valid:
        theirs = safetensors.numpy.load_file(path)
        assert {name: x.tolist() for name, x in pydl.load(path).items()} == {k: x.tolist() for k, x in theirs.items()}
        return
    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(path.read_bytes())
    with pytest.raises(ValueError, match=r"damaged|cut short"):
        pydl.load(path)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the pickle was run",)


def test_other_kinds_of_file_are_named(tmp_path):
    zipped = io.BytesIO()
    torch.save(Trap(), zipped)
    huge = json.dumps({"w": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}).encode()
    version = f'version\\":{FORMAT_VERSION}'.encode()
    for data, cause in [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (zipped.getvalue(), "runs no code"),
        (pickle.dumps(Trap()), "pickle"),
        (b"<!DOCTYPE html><html>", "HTML"),
        (b"just some text", "not a safetensors file"),
        (len(huge).to_bytes(8, "little") + huge, "cut short"),
        (saved(1) + b"x", "more bytes follow"),
        (rewritten(saved(1), version, version + b"0"), f"version {FORMAT_VERSION}0.*Upgrade pydl"),
        (rewritten(saved(pydl.bool), b"bool", b"load"), "damaged"),
    ]:
        (tmp_path / "model").write_bytes(data)
        with pytest.raises(ValueError, match=f"model: .*{cause}"):
            pydl.load(tmp_path / "model", weights_only=False)
    with pytest.raises(FileNotFoundError):
        pydl.load(tmp_path / "missing")
