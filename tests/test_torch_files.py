"""Exchanging files with torch.save and torch.load."""

import argparse
import io
import os
import pickle
import random
import struct
import zipfile
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.serialization import config

import pydl
from tests.oracle import assert_close, to_pydl
from tests.reviews import reviews


@pytest.fixture(params=[True, False], ids=["zip", "old"])
def zipped(request):
    return request.param


def written(value, zipped=True, **options):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=zipped, **options)
    return file.getvalue()


def loaded(data, **options):
    return pydl.load(io.BytesIO(data), **options)


def archive(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as packed:
        for name, data in members.items():
            packed.writestr(f"archive/{name}", data)
    return file.getvalue()


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as packed:
        return {name.partition("/")[2]: packed.read(name) for name in packed.namelist()}


def training(lib):
    model = lib.nn.Sequential(lib.nn.Conv2d(2, 3, 3), lib.nn.BatchNorm2d(3), lib.nn.Flatten(), lib.nn.Linear(12, 2))
    optimizer = lib.optim.AdamW(model.parameters(), lr=0.01, eps=1e-3)
    return {"model": model, "optimizer": optimizer, "schedule": lib.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])}


def train(lib, parts):
    for step in range(2):
        parts["optimizer"].zero_grad()
        parts["model"]((lib.arange(96.0) + step).sin().view(3, 2, 4, 4)).square().sum().backward()
        parts["optimizer"].step()
        parts["schedule"].step()


@pytest.mark.parametrize(("writer", "reader"), [(torch, pydl), (pydl, torch), (pydl, pydl)])
def test_training_resumes_in_the_other_library(tmp_path, writer, reader):
    first, second = training(writer), training(reader)
    train(writer, first)
    writer.save({name: part.state_dict() for name, part in first.items()}, tmp_path / "checkpoint.pt")
    for name, state in reader.load(tmp_path / "checkpoint.pt").items():
        second[name].load_state_dict(state)
    train(writer, first)
    train(reader, second)
    ours, theirs = (first, second) if writer is pydl else (second, first)
    assert_close(ours["model"].state_dict(), theirs["model"].state_dict())


def test_views_keep_their_strides_and_share_memory(zipped, device):
    base = torch.arange(24.0).view(2, 3, 4)
    views = [base, base.permute(2, 0, 1), base[1, 1:, ::2], base[0, 0].expand(5, 4), base[1, 2, 3], base[:, :0], base]
    result = loaded(written(views, zipped), map_location=device)
    assert_close(result, views, rtol=0, atol=0)
    assert [tensor.stride() for tensor in result[:4]] == [tensor.stride() for tensor in views[:4]]
    assert {tensor.device.type for tensor in result} == {device}
    assert result[0] is result[-1]
    result[0].neg_()
    assert result[4].item() == -23


def test_every_real_dtype(zipped):
    names = {name: name for name in ("bool", "uint8", "int32", "int64", "float32", "float64")}
    names |= {"float16": "float32", "bfloat16": "float32", "int8": "int32", "int16": "int32"}
    names |= {"uint16": "int32", "uint32": "int64", "uint64": "int64"} if zipped else {}
    for name, wider in names.items():
        tensor = (torch.rand(3, 4) * 100).to(getattr(torch, name))[1:].t()
        values, dtype = loaded(written([tensor, tensor.dtype], zipped))
        assert_close(values, tensor.to(getattr(torch, wider)), rtol=0, atol=0)
        assert dtype is getattr(pydl, wider)


def test_parameters_attributes_and_metadata(zipped):
    parameter, plain = torch.nn.Parameter(torch.ones(2)), torch.ones(2, requires_grad=True)
    parameter.note, plain.note = "a", [1]
    state = torch.nn.BatchNorm1d(2).state_dict()
    frozen = torch.nn.Parameter(torch.ones(2), requires_grad=False)
    result = loaded(written([parameter, plain, frozen, state], zipped))
    assert [(type(t).__name__, t.requires_grad, t.is_leaf) for t in result[:3]] == [
        ("Parameter", True, True),
        ("Tensor", True, True),
        ("Parameter", False, True),
    ]
    assert (result[0].note, result[1].note, result[3]._metadata) == ("a", [1], state._metadata)


PLAIN = {
    "numbers": [0, -1, 300, 70_000, -(2**80), 0.1, float("inf"), True, None, 1 - 2j],
    "text": ("", "naïve \U0001f600", "\udcff", b"", b"\0\xff", bytearray(b"a\xfe"), bytearray()),
    (1, "a"): [{2.5}, frozenset([1]), OrderedDict(b=1, a=2), {}, (), argparse.Namespace(data=Path("a/b"))],
    "scalars": [np.float32(0.1), np.float64(2), np.int8(-3), np.True_],
    "arrays": [np.eye(2, 3).T, np.array(["é", "cat"]), np.array(["2020-01-01"], "M8[D]"), np.array([1, "a"], object)],
}


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_plain_values(zipped, protocol):
    value = PLAIN | {"counts": Counter("aab"), "lists": defaultdict(list, a=[1])}
    assert repr(loaded(written(value, zipped, pickle_protocol=protocol))) == repr(value)
    ours = loaded(written([torch.Size([2, 3]), torch.device("cuda", 1), torch.__version__], zipped))
    assert repr(ours) == repr([pydl.Size([2, 3]), pydl.device("cuda:1"), str(torch.__version__)])


@pytest.mark.filterwarnings("ignore:numpy.core:DeprecationWarning")
def test_a_pt_file_holds_all_that_can_be_saved(tmp_path):
    pydl.save(PLAIN, tmp_path / "plain.pth")
    assert repr(pydl.load(tmp_path / "plain.pth")) == repr(PLAIN)
    assert repr(torch.load(tmp_path / "plain.pth", weights_only=False)) == repr(PLAIN)


@pytest.mark.parametrize("mmap", [False, True])
def test_pytorch_loads_a_pt_file_with_its_defaults(tmp_path, mmap):
    base = torch.arange(6).view(2, 3)
    tensors = [base.to(dtype).t() for dtype in (torch.bool, torch.uint8, torch.int32, torch.float32, torch.float64)]
    tensors += [base[0, 1], base[:0]]
    weight = pydl.nn.Parameter(pydl.ones(3))
    value = [[*map(to_pydl, tensors)], weight, weight, weight.detach(), pydl.Size([2]), pydl.int32, weight.device, {1}]
    with open(tmp_path / "model.pt", "wb") as file:
        pydl.save(value, file)
        with pytest.raises(ValueError, match="one value a file"):
            pydl.save(value, file)
    theirs = torch.load(tmp_path / "model.pt", mmap=mmap)
    assert_close(value[:4], theirs[:4], rtol=0, atol=0)
    assert theirs[1] is theirs[2] and isinstance(theirs[1], torch.nn.Parameter) and theirs[1].requires_grad
    assert theirs[1].data_ptr() == theirs[3].data_ptr() and theirs[1].data_ptr() % 64 == 0
    assert repr(theirs[4:]) == repr([torch.Size([2]), torch.int32, torch.device("cpu"), {1}])


def test_variants_of_the_archive():
    values = torch.tensor([1.5, -2.0])
    members = members_of(written(values))
    assert_close(loaded(archive(members, zipfile.ZIP_DEFLATED)), values)
    assert_close(loaded(archive(members | {"byteorder": b"big", "data/0": struct.pack(">2f", 1.5, -2)})), values)
    from_gpu = archive(members | {"data.pkl": members["data.pkl"].replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:7")})
    assert_close(loaded(from_gpu, map_location="cpu"), values)
    with pytest.raises(ValueError, match="map_location='cpu'"):
        loaded(from_gpu)
    with config.patch("save.compute_crc32", False):
        assert_close(loaded(written(values)), values)
    stream = io.BytesIO(written(values, False) + written("second", False))
    assert_close([pydl.load(stream), pydl.load(stream)], [values, "second"])


class Command:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_no_code_runs(tmp_path, zipped):
    path = str(tmp_path / "made")
    for value in (Command(os.mkdir, (path,)), [os.mkdir], defaultdict(os.getcwd), Command(eval, ("1",))):
        with pytest.raises(ValueError, match=r"needs (posix|builtins)\..*runs no code"):
            loaded(written(value, zipped), weights_only=False)
    assert not os.path.exists(path)


def test_what_cannot_be_loaded_says_why(zipped):
    loop = []
    loop.append(loop)
    for value, cause in [
        ({"model": torch.nn.Linear(2, 2)}, r"whole module \(.*Linear\).*state_dict\(\)"),
        (torch.ones(2, dtype=torch.complex64), "complex"),
        (torch.ones(2).to_sparse(), "dense"),
        (torch.ones(2).to(torch.float8_e5m2), "float8_e5m2"),
        (torch.ones(2)._neg_view(), "resolve_neg"),
        (torch.ones(1).expand(2**20, 2**20), "only 1 values"),
        (np.zeros(2, [("a", "f4")]), "fields"),
        (Command(bytearray, (2**40,)), "damaged"),
        (loop, "contains itself"),
    ]:
        with pytest.raises(ValueError, match=cause):
            loaded(written(value, zipped))


def test_bombs_are_refused_before_they_allocate():
    laughs = ()
    for _ in range(60):
        laughs = (laughs, laughs)
    ladder = [()]
    for _ in range(200):
        ladder.append((ladder[-1],))
    as_key = b"\x80\x02}" + pickle.dumps(laughs, 2)[2:-1] + b"Ns."
    members = members_of(written(torch.ones(5, 7)))

    def changed(old, new):
        assert members["data.pkl"].count(old) == 1
        return archive(members | {"data.pkl": members["data.pkl"].replace(old, new)})

    huge = b"\x8a\x08" + struct.pack("<q", 2**62)
    for data, cause in [
        (written(laughs), "expand to more"),
        (archive({"data.pkl": as_key}), "expand to more"),
        (written(ladder), "nested"),
        (archive({"data.pkl": b"\x80\x02})" + b"\x85" * 100_000 + b"Ns."}), "nested"),
        (archive({"data.pkl": b"\x80\x04\x8e" + struct.pack("<Q", 2**50) + b"."}), "damaged"),
        (archive(members | {"data/0": bytes(10**7)}, zipfile.ZIP_DEFLATED), "would unpack"),
        (archive(members | {"data/0": bytes(8)}), "has 8 bytes"),
        (changed(b"K#", huge), "should have"),
        (changed(b"K\x07K\x01", huge + huge), "does not fit"),
        (changed(b"K\x07K\x01", b"J\xff\xff\xff\xffK\x01"), "impossible"),
        (changed(b"QK\x00", b"QK\x01"), "does not fit"),
        (archive(members) * 2, "several archives"),
        (archive({"constants.pkl": b""}), "TorchScript"),
        (archive({"a.npy": b""}), "did not write"),
    ]:
        with pytest.raises(ValueError, match=cause):
            loaded(data)
    assert loaded(archive({"data.pkl": b"\x80\x02Nr\xff\xff\xff\xff."})) is None  # a memo index of 4 billion


def test_a_damaged_file_is_named(zipped):
    data = written({"w": torch.ones(2, 2), "n": np.float32(1), "p": torch.nn.Parameter(torch.ones(1))}, zipped)
    for size in range(len(data)):
        with pytest.raises(ValueError, match="cannot load the given file object: it is"):
            loaded(data[:size])
    rng, members = random.Random(0), members_of(data) if zipped else None
    for _ in range(500):
        damaged = bytearray(members["data.pkl"] if zipped else data)
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        try:
            loaded(archive(members | {"data.pkl": damaged}) if zipped else damaged)
        except ValueError as error:
            assert "cannot load" in str(error)
    if zipped:
        with pytest.raises(ValueError, match="CRC"):
            loaded(data.replace(struct.pack("<4f", 1, 1, 1, 1), bytes(16)))


def test_a_ready_model_under_a_pt_name(tmp_path):
    texts, labels = reviews(12)
    model = pydl.models.TextClassifier(epochs=1).fit(texts, labels)
    model.save(tmp_path / "model.pt")
    restored = pydl.models.TextClassifier.load(tmp_path / "model.pt")
    np.testing.assert_array_equal(restored.predict_proba(texts), model.predict_proba(texts))
