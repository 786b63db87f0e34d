import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import pydl
from pydl.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, get_worker_info
from tests.oracle import assert_close


class Calls(Dataset):
    def __init__(self, function, size=8):
        self.function, self.size = function, size

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.size


def loader_of(dataset, **options):
    # Forked, so that the data sets need not be importable.
    return DataLoader(dataset, **{"num_workers": 2, "multiprocessing_context": "fork", **options})


@pytest.fixture(autouse=True)
def no_worker_outlives_its_loader():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_give_the_same_batches(context):
    # Batches and lists of indices are both larger than a pipe's buffer.
    dataset = TensorDataset(pydl.randn(400_000, 2), pydl.arange(400_000))

    def batches(workers):
        options = {"num_workers": workers, "multiprocessing_context": context}
        return list(DataLoader(dataset, 70_000, True, generator=pydl.Generator().manual_seed(1), **options))

    assert_close(batches(2), batches(0), rtol=0, atol=0)


def test_a_worker_computes_after_the_parent_used_its_threads():
    a = pydl.randn(200, 200)
    expected = a @ a
    assert_close(list(loader_of(Calls(lambda index: a @ a, 2), batch_size=None)), [expected] * 2, atol=1e-4)


def test_each_worker_and_epoch_has_its_own_repeatable_random_numbers():
    def draws():
        pydl.manual_seed(3)
        loader = loader_of(Calls(lambda index: (pydl.rand(()).item(), np.random.rand(), random.random()), 2))
        return [float(value) for _ in range(2) for sample in loader for value in sample]

    first = draws()
    assert len(set(first)) == 12
    assert draws() == first


def test_a_stream_is_shared_out_by_worker_info():
    class Shares(IterableDataset):
        def __iter__(self):
            info = get_worker_info()
            assert info.dataset is self and info.num_workers == 2
            return iter(range(self.start, self.start + (7, 3)[info.id]))

    def init(worker):
        get_worker_info().dataset.start = 100 * worker

    loader = loader_of(Shares(), batch_size=2, worker_init_fn=init, persistent_workers=True)
    for _ in range(2):
        assert [batch.tolist() for batch in loader] == [[0, 1], [100, 101], [2, 3], [102], [4, 5], [6]]
    assert get_worker_info() is None


def test_persistent_workers_start_afresh_after_a_broken_off_pass():
    loader = loader_of(Calls(lambda index: (index, os.getpid())), batch_size=None, persistent_workers=True)
    abandoned = iter(loader)
    next(abandoned)
    first = list(loader)
    assert [index for index, _ in first] == list(range(8))
    assert list(loader) == first
    with pytest.raises(RuntimeError, match="new pass"):
        next(abandoned)


def test_breaking_out_stops_busy_workers():
    assert next(iter(loader_of(Calls(lambda index: index and time.sleep(600))))).tolist() == [0]
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_reaches_the_caller_in_its_place_and_the_pass_goes_on(workers):
    batches = iter(loader_of(Calls(lambda index: 6 // (index - 1), 4), batch_size=None, num_workers=workers))
    assert next(batches) == -6
    with pytest.raises(ZeroDivisionError, match="(?s)worker 1.*__getitem__" if workers else None):
        next(batches)
    assert list(batches) == [6, 3]


def test_failures_outside_the_data_set_reach_the_caller():
    class Local(Exception):
        pass

    def fail(argument):
        raise Local("no such file")

    with pytest.raises(RuntimeError, match="Local: no such file"):
        list(loader_of(range(4), worker_init_fn=fail))
    with pytest.raises(TypeError, match="pickle"):
        list(loader_of(range(4), collate_fn=lambda samples: threading.Lock()))


@pytest.mark.parametrize(
    ("fate", "options", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), {}, "worker 1 .* killed by signal 9"),
        (lambda: os._exit(3), {}, "worker 1 .* exited with code 3"),
        (lambda: time.sleep(600), {"timeout": 0.3}, "timed out"),
    ],
)
def test_a_dead_or_stuck_worker_is_an_error_not_a_hang(fate, options, message):
    batches = iter(loader_of(Calls(lambda index: fate() if index == 3 else index), **options))
    with pytest.raises(RuntimeError, match=message):
        list(batches)
    with pytest.raises(RuntimeError, match="earlier error"):
        next(batches)


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_workers_end_with_their_parent(ending):
    script = f"import os, pydl; it = iter(pydl.utils.data.DataLoader(range(99), num_workers=2)); next(it); {ending}"
    # The workers hold the pipes too, so these close only when all are gone.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120).stderr == b""
