"""Sharing with NumPy and through DLPack; pickling and copying."""

import copy
import gc
import pickle

import numpy as np
import pytest
import torch

import pydl
from tests.ops.harness import ALL
from tests.oracle import assert_close


@pytest.mark.parametrize("dtype", ALL)
@pytest.mark.parametrize("share", [pydl.from_numpy, pydl.from_dlpack, pydl.as_tensor])
@pytest.mark.parametrize("export", [pydl.Tensor.numpy, np.asarray, np.from_dlpack, torch.from_dlpack])
def test_round_trips_share_memory(export, share, dtype):
    array = np.zeros((4, 6), dtype)[1:, ::2].T
    tensor = share(array)
    back = np.asarray(export(tensor))
    tensor[2, 1] = 1
    assert array[2, 1] == back[2, 1] == array.sum() == 1
    assert (back.dtype, back.shape, back.strides) == (array.dtype, array.shape, array.strides)


def test_shared_memory_outlives_its_first_owner():
    arrays = [export(pydl.full((1000,), 3.0)) for export in (pydl.Tensor.numpy, np.from_dlpack)]
    tensors = [pydl.from_numpy(np.full(1000, 3.0)), pydl.from_dlpack(torch.full((1000,), 3.0))]
    gc.collect()
    scribbles = [(pydl.zeros(1000), np.zeros(1000), torch.zeros(1000)) for _ in range(4)]
    assert [float(values.sum()) for values in (*arrays, *tensors, *scribbles[0])] == [3000] * 4 + [0] * 3


@pytest.mark.parametrize("convert", [pydl.tensor, pydl.as_tensor])
@pytest.mark.parametrize(
    "array",
    [
        np.arange(3)[::-1],
        np.arange(12.0).reshape(3, 4)[:, 1],
        np.arange(12.0).reshape(3, 4)[::-1, ::-2],
        np.broadcast_to(np.arange(3), (2, 3)),
        np.arange(3, dtype=">i4"),
        np.arange(3, dtype=np.int8),
        np.arange(3, dtype=np.uint16),
        np.arange(3, dtype=np.float16),
        np.array([(1, 2.5), (3, 4.5)], "u1,f4")["f1"],
        np.array(2.5),
        np.zeros((0, 2)),
    ],
)
def test_any_numeric_array_converts(array, convert):
    assert convert(array).shape == array.shape
    assert convert(array).tolist() == array.tolist()


@pytest.mark.parametrize("convert", [pydl.tensor, pydl.as_tensor])
def test_bools_stored_as_other_bytes(convert):
    bitmap = np.array([255, 0, 2], np.uint8).view(bool)
    assert convert(bitmap).sum().item() == convert(bitmap, dtype=pydl.float32).sum().item() == 2


@pytest.mark.parametrize("share", [pydl.from_dlpack, lambda x: pydl.from_numpy(x.numpy())])
def test_a_long_chain_of_borrowers_is_freed(share):
    x = pydl.ones(1)
    before = pydl._C._host_memory()[0]
    for _ in range(100_000):
        x = share(x)
    del x
    assert pydl._C._host_memory()[0] < before


def test_frombuffer():
    data = bytearray([1, 2, 3, 4])
    pydl.frombuffer(data, dtype=pydl.uint8, count=2, offset=1).zero_()
    assert pydl.frombuffer(bytes(data), dtype=pydl.uint8).add_(1).tolist() == [2, 1, 1, 5]


def test_tensor_copies():
    array = np.ones(2)
    pydl.tensor(array).zero_()
    assert array.tolist() == [1, 1]


def test_lists_of_arrays_and_numpy_scalars():
    for data in ([np.ones(2, np.float32)] * 2, [np.float64(1)], np.int32(3), [np.int64(1), 2.5], [[np.True_]]):
        assert_close(pydl.tensor(data), torch.tensor(data))


def test_read_only_memory_is_never_written():
    data = bytes(8)
    with pytest.raises(RuntimeError, match=r"read.only"):
        pydl.from_numpy(np.frombuffer(data, np.float32)).add_(1)
    assert not any(data)


def test_numpy_functions_accept_tensors():
    x = pydl.tensor([[1.0, 2], [3, 4]])
    assert np.array(x, dtype=np.int64).tolist() == [[1, 2], [3, 4]]
    assert np.concatenate([x, x]).shape == (4, 2)
    assert np.allclose(np.exp(x), x.exp())
    assert not np.shares_memory(np.array(x), x.numpy())


class Labelled(pydl.Tensor):
    pass


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
class TestDuplicates:
    @pytest.mark.parametrize("dtype", ALL)
    def test_values(self, duplicate, dtype):
        x = pydl.arange(12).view(3, 4).to(getattr(pydl, dtype))
        for tensor in (x, x.t()[1:], x[0, 0], x[:0], x[0].expand(2, 4)):
            assert_close(duplicate(tensor), tensor)

    def test_subclass_attributes_and_identity(self, duplicate, device):
        x = pydl.Tensor._make_subclass(Labelled, pydl.ones(2, device=device), True)
        x.label, x.itself = ["a"], x
        first, second = duplicate([x, x])
        assert first is second is first.itself
        assert (type(first), first.label, first.requires_grad, first.device) == (Labelled, ["a"], True, x.device)
        first.data.zero_()
        assert x.tolist() == [1, 1]
        del x.itself, first.itself

    def test_descriptions(self, duplicate):
        for value in (pydl.float32, pydl.device("cpu"), pydl.Size([1, 2]), pydl.channels_last):
            assert duplicate(value) == value
            assert type(duplicate(value)) is type(value)
        assert duplicate(pydl.int64) is pydl.int64
        assert duplicate(pydl.ones(2).max(0)).values.item() == 1


def test_copying_and_gradients():
    x = pydl.ones(2, requires_grad=True)
    x.sum().backward()
    assert copy.deepcopy(x).grad.tolist() == [1, 1]
    assert copy.copy(x).data_ptr() == x.data_ptr()
    with pytest.raises(RuntimeError, match="detach"):
        copy.deepcopy(x * 2)
