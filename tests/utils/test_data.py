from collections import Counter, OrderedDict, namedtuple

import numpy as np
import pytest
import torch

import pydl
from pydl.utils import data
from tests.oracle import assert_close

Point = namedtuple("Point", "x y")


def table(lib, device="cpu"):
    images = lib.arange(11 * 6, device=device).float().reshape(11, 2, 3).transpose(1, 2)
    return lib.utils.data.TensorDataset(images, lib.arange(11, device=device))


def stream(lib):
    class Stream(lib.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(7))

        def __len__(self):
            return 7

    return Stream()


def doubled(base):
    class Doubled(base):
        def __getitem__(self, index):
            return [2 * tensor for tensor in super().__getitem__(index)]

    return Doubled


def seeded(seed):
    return pydl.Generator().manual_seed(seed)


@pytest.mark.parametrize(
    "make",
    [
        lambda d, t: d.DataLoader(t),
        lambda d, t: d.DataLoader(t, 4),
        lambda d, t: d.DataLoader(t, 4, drop_last=True, pin_memory=False),
        lambda d, t: d.DataLoader(t, 20, drop_last=True),
        lambda d, t: d.DataLoader(t, None),
        lambda d, t: d.DataLoader(t, 2, sampler=[3, -1, 3]),
        lambda d, t: d.DataLoader(t, batch_sampler=[[1], [5, 0, 2]]),
        lambda d, t: d.DataLoader(t, None, sampler=d.BatchSampler(d.SequentialSampler(t), 4, False)),
        lambda d, t: d.DataLoader(t, 2, sampler=[[0, 1], [2, 3]]),
        lambda d, t: d.DataLoader(t, 3, collate_fn=lambda samples: samples[::-1]),
        lambda d, t: d.DataLoader(d.Subset(d.Subset(t, range(9, 1, -1)), np.array([-1, 0, 4])), 2),
        lambda d, t: d.DataLoader(d.Subset(t, t.tensors[1][2:7]), 2),
        lambda d, t: d.DataLoader(d.Subset(t, []), 2),
        lambda d, t: d.DataLoader(d.Subset(doubled(d.TensorDataset)(*t.tensors), [4, 2, 1]), 2),
        lambda d, t: d.DataLoader(d.ConcatDataset([d.Subset(t, []), t + t, d.Subset(t, [1])]), 5),
    ],
)
def test_batches_match_pytorch(make, device):
    ours, theirs = make(data, table(pydl, device)), make(torch.utils.data, table(torch))
    assert len(ours) == len(iter(ours)) == len(theirs)
    assert_close(list(ours), list(theirs))


@pytest.mark.parametrize("options", [{"batch_size": 3}, {"batch_size": 3, "drop_last": True}, {"batch_size": None}])
def test_streams_match_pytorch(options):
    ours, theirs = (lib.utils.data.DataLoader(stream(lib) + stream(lib), **options) for lib in (pydl, torch))
    assert len(ours) == len(theirs)
    assert_close(list(ours), list(theirs))


def test_a_batch_of_a_tensor_dataset_is_gathered_without_a_loop(monkeypatch):
    monkeypatch.setattr(data.TensorDataset, "__getitem__", lambda self, index: pytest.fail("read row by row"))
    train, _ = data.random_split(table(pydl), [8, 3])
    batches = list(data.DataLoader(train, 3, shuffle=True))
    assert sorted(pydl.cat([labels for _, labels in batches]).tolist()) == sorted(train.indices)
    assert all((images[:, 0, 0] == 6 * labels).all() for images, labels in batches)


def test_a_subclass_of_subset_is_heard():
    assert next(iter(data.DataLoader(doubled(data.Subset)(table(pydl), [4, 2]), 2)))[1].tolist() == [8, 4]


def test_collate_and_convert_match_pytorch():
    def sample(lib, i):
        fields = [lib.full((2,), i / 2), np.full((2, 1), i, np.uint8), np.float32(i), i, i / 3, i > 0, f"text {i}"]
        return OrderedDict(fields=fields, point=Point(i, {"deep": (i, b"x")}), array=np.array(i / 2))

    ours, theirs = (lib.utils.data.default_collate([sample(lib, i) for i in range(3)]) for lib in (pydl, torch))
    assert_close(ours, theirs)
    assert (type(ours), type(ours["point"])) == (OrderedDict, Point)
    assert_close(*(lib.utils.data.default_convert(sample(lib, 1)) for lib in (pydl, torch)))


def test_shuffling_is_fresh_each_epoch_and_follows_the_seed():
    def epochs(**options):
        loader = data.DataLoader(range(50), 50, shuffle=True, **options)
        return [next(iter(loader)).tolist() for _ in range(2)]

    first, second = epochs(generator=seeded(1))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(50))
    assert epochs(generator=seeded(1)) == [first, second] != epochs(generator=seeded(2))
    pydl.manual_seed(5)
    expected = epochs()
    pydl.manual_seed(5)
    assert epochs() == expected


@pytest.mark.parametrize("lengths", [[7, 0, 4], [0.5, 0.5], [0.7, 0.2, 0.1], [1.0]])
def test_random_split(lengths):
    parts = data.random_split(range(11), lengths, seeded(0))
    assert list(map(len, parts)) == list(map(len, torch.utils.data.random_split(range(11), lengths)))
    assert sorted(item for part in parts for item in part) == list(range(11))
    assert parts[0].indices == data.random_split(range(11), lengths, seeded(0))[0].indices != list(range(len(parts[0])))


def test_random_samplers():
    assert sorted(Counter(data.RandomSampler(range(4), num_samples=10)).values()) == [2, 2, 3, 3]
    assert sorted(data.SubsetRandomSampler([9, 4, 7])) == [4, 7, 9]
    assert sorted(data.WeightedRandomSampler([1, 0, 1e-9, 5], 3, replacement=False)) == [0, 2, 3]
    # Five standard deviations of a share of 10,000 draws are at most 0.025.
    for sampler, shares in [
        (data.RandomSampler(range(3), replacement=True, num_samples=10_000), [1 / 3] * 3),
        (data.WeightedRandomSampler(pydl.tensor([1, 0, 3]), 10_000), [0.25, 0, 0.75]),
    ]:
        assert len(sampler) == 10_000
        assert np.bincount(list(sampler)) / 10_000 == pytest.approx(shares, abs=0.025)


class Stops(data.Dataset):
    def __getitem__(self, index):
        return next(iter([]))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: data.TensorDataset(pydl.ones(2), pydl.ones(3)), r"\(2,\), \(3,\)"),
        (lambda: data.TensorDataset(np.ones(2)), "pydl.tensor"),
        (lambda: data.ConcatDataset([[1], [2]])[-3], "out of range"),
        (lambda: data.random_split(range(5), [2, 2]), "5 samples"),
        (lambda: data.random_split(range(5), [6, -1]), "negative"),
        (lambda: data.WeightedRandomSampler([0, 0], 1), "above 0"),
        (lambda: data.WeightedRandomSampler([1, float("nan")], 1), "finite"),
        (lambda: data.DataLoader([1], 0), "batch_size"),
        (lambda: data.DataLoader([1], num_workers=-1), "num_workers"),
        (lambda: data.DataLoader([], shuffle=True), "empty"),
        (lambda: data.DataLoader([1], shuffle=True, sampler=[0]), "shuffle"),
        (lambda: data.DataLoader([1], 2, batch_sampler=[[0]]), "batch_sampler"),
        (lambda: data.DataLoader(stream(pydl), shuffle=True), "own order"),
        (lambda: data.DataLoader(iter([1])), "cannot be indexed"),
        (lambda: setattr(data.DataLoader([1]), "batch_size", 2), "cannot be changed"),
        (lambda: list(data.DataLoader(table(pydl), sampler=[11])), "11"),
        (lambda: list(data.DataLoader(Stops(), sampler=[0])), "StopIteration"),
        (lambda: data.default_collate([{"x": pydl.ones(2)}, {"x": pydl.ones(3)}]), r"\['x'\] has shape \(2,\).*\(3,\)"),
        (lambda: data.default_collate([[1, 2], [1]]), "length 2"),
        (lambda: data.default_collate([{"a": 1}, {"a": 1, "b": 2}]), "keys"),
        (lambda: data.default_collate([(1, 2), (1, None)]), r"NoneType at sample\[1\]"),
    ],
)
def test_misuse_is_named(action, message):
    with pytest.raises((ValueError, TypeError, IndexError, RuntimeError), match=message):
        action()
