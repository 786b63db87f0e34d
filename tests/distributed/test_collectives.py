"""`pydl.distributed` among three ranks, and in a process alone."""

import os
import sys
import time
from datetime import timedelta
from unittest import mock

import numpy as np
import pytest

import pydl
from pydl import distributed as dist
from pydl.distributed._staging import Staged
from pydl.distributed._start import fair_threads
from pydl.utils.data import DistributedSampler
from tests import mpi

RANKS = 3
DEVICES = ["cpu", "cuda"] if pydl.cuda.is_available() else ["cpu"]
REDUCTIONS = {"SUM": np.add, "PRODUCT": np.multiply, "MIN": np.minimum, "MAX": np.maximum}
BITWISE = {"BAND": np.bitwise_and, "BOR": np.bitwise_or, "BXOR": np.bitwise_xor}


def values(dtype="float32"):
    """A (2, 3) array for each rank."""
    return np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 6, (RANKS, 2, 3)).astype(dtype)


def ranks_know_their_places(rank, folder):
    assert mpi.in_all_ranks(rank) == [0, 1, 2]
    assert (dist.get_world_size(), dist.get_backend(), dist.group.WORLD.rank()) == (RANKS, "gloo", rank)
    assert [os.environ[name] for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")] == [str(rank), str(rank), "3"]
    assert pydl.get_num_threads() <= max(1, len(os.sched_getaffinity(0)) // RANKS)
    if pydl.cuda.is_available():
        assert pydl.zeros(1, device="cuda").device.index == rank % pydl.cuda.device_count()
    assert sorted(np.concatenate(mpi.in_all_ranks(list(DistributedSampler(range(9)))))) == list(range(9))


def ranks_reduce_every_type(rank, folder):
    for device in DEVICES:
        for dtype in ["bool", "uint8", "int32", "int64", "float32", *["float64"] * (device == "cpu")]:
            every = values(dtype)
            for name, function in (REDUCTIONS if "float" in dtype else REDUCTIONS | BITWISE).items():
                everywhere, at_one = (pydl.tensor(every[rank], device=device) for _ in range(2))
                assert dist.all_reduce(everywhere, dist.ReduceOp[name]) is None
                dist.reduce(at_one, 1, dist.ReduceOp[name])
                expected = function.reduce(every, dtype=dtype)
                assert everywhere.tolist() == expected.tolist()
                assert at_one.tolist() == (expected if rank == 1 else every[rank]).tolist()


def ranks_take_any_tensor(rank, folder):
    every = values()
    for device in DEVICES:
        table = pydl.tensor(every[rank], device=device)
        dist.all_reduce(table[:, 1])
        assert table.tolist() == np.where([0, 1, 0], every.sum(0), every[rank]).tolist()
        weight = pydl.nn.Parameter(pydl.tensor(float(rank), device=device))
        dist.all_reduce(weight, op=dist.ReduceOp.AVG)
        assert (weight.item(), weight.is_leaf) == (1, True)
        turned = pydl.tensor(every[rank], device=device).t()
        dist.broadcast(turned, src=2)
        assert turned.tolist() == every[2].T.tolist()
        dist.all_reduce(pydl.zeros(0, 3, device=device))


def ranks_give_a_cuda_aware_library_the_gpus_own_memory(rank, folder):
    from mpi4py import MPI

    for device in DEVICES[1:]:
        tensor = pydl.ones(2, 3, device=device)
        with mock.patch("pydl.distributed._staging._cuda_aware", return_value=True):
            memory, kind = Staged(MPI, tensor, read=True).message
        assert (memory.address, memory.nbytes, kind) == (tensor.data_ptr(), 24, MPI.FLOAT)


def ranks_gather_and_scatter(rank, folder):
    every = values()
    for device in DEVICES:
        own = pydl.tensor(every[rank], device=device)
        parts, gathered = ([pydl.zeros_like(own) for _ in range(RANKS)] for _ in range(2))
        whole = own.new_zeros(RANKS * 2, 3)
        works = [
            dist.all_gather(parts, own, async_op=True),
            dist.all_gather_into_tensor(whole, own, async_op=True),
            dist.gather(own, gathered if rank == 1 else None, dst=1, async_op=True),
        ]
        assert all(work.wait() and work.is_completed() for work in reversed(works))
        assert pydl.stack(parts).tolist() == whole.view(RANKS, 2, 3).tolist() == every.tolist()
        assert pydl.stack(gathered).tolist() == (every * (rank == 1)).tolist()
        dist.scatter(own, parts[::-1] if rank == 2 else None, src=2)
        assert own.tolist() == every[2 - rank].tolist()
        sending, passed = dist.isend(own, (rank + 1) % RANKS), pydl.empty_like(own)
        assert dist.recv(passed, (rank - 1) % RANKS) == (rank - 1) % RANKS and sending.wait()
        assert passed.tolist() == every[2 - (rank - 1) % RANKS].tolist()


def ranks_exchange_objects(rank, folder):
    assert mpi.in_all_ranks({"text": "é" * 10**rank}) == [{"text": "é" * count} for count in (1, 10, 100)]
    items, own, gathered = [rank, pydl.ones(2) * rank], [None], [None] * RANKS
    dist.broadcast_object_list(items, src=1)
    assert (items[0], items[1].tolist()) == (1, [1, 1])
    dist.scatter_object_list(own, ["a", "b", "c"] if rank == 2 else None, src=2)
    dist.gather_object(own[0], gathered if rank == 0 else None)
    assert (own, gathered) == (["abc"[rank]], [None] * RANKS if rank else ["a", "b", "c"])


def ranks_form_groups(rank, folder):
    ends, number = dist.new_group([2, 0]), pydl.tensor(rank + 1)
    assert (dist.get_rank(ends), dist.get_world_size(ends)) == [(0, 2), (-1, -1), (1, 2)][rank]
    dist.broadcast(number, src=2, group=ends)
    dist.all_reduce(number, group=ends)
    assert number.item() == [6, 2, 6][rank]


def ranks_advance_an_operation_that_nobody_waits_for(rank, folder):
    large = pydl.ones(1 << 20)
    work = dist.all_reduce(large, async_op=True)
    if rank == 1:
        work.wait()
        (folder / "arrived").touch()
    while not (folder / "arrived").exists():
        time.sleep(0.01)
    assert work.wait() and large.min() == large.max() == RANKS


def ranks_stop_waiting_at_a_timeout(rank, folder):
    other = dist.new_group(timeout=timedelta(seconds=0.01))
    if rank == 0:
        late = dist.barrier(other, async_op=True)
        with pytest.raises(TimeoutError, match=r"0\.01 s"):
            late.wait()
    dist.barrier()
    (late if rank == 0 else dist.barrier(other, async_op=True)).wait(timedelta(hours=1))


def ranks_refuse_wrong_arguments(rank, folder):
    one = pydl.ones(1)
    for call, message in [
        (lambda: dist.broadcast(one, src=3), r"src=3 is not among .*\[0, 1, 2\]"),
        (lambda: dist.all_gather([one], one), "each of the 3 ranks, got 1"),
        (lambda: dist.all_gather([pydl.ones(2)] * 3, one), r"shape \(1,\), but one is .* \(2,\)"),
        (lambda: dist.all_gather_into_tensor(pydl.ones(4), one), "is not 3 tensors"),
        (lambda: dist.all_reduce(one.long(), dist.ReduceOp.AVG), "AVG does not apply"),
        (lambda: dist.all_reduce(one, "sum"), "must be a ReduceOp"),
        (lambda: dist.send(one, rank), "this rank itself"),
        (lambda: dist.new_group([0, 0]), "different ranks"),
        (lambda: dist.init_process_group(), "already"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def ranks_have_children_that_work_alone(rank, folder):
    child = "import pydl, sys; pydl.distributed.init_process_group(); sys.exit(pydl.distributed.get_world_size())"
    assert os.waitstatus_to_exitcode(os.system(f"{sys.executable} -c '{child}'")) == 1
    if not (pid := os.fork()):
        model = pydl.models.TextClassifier(epochs=1).fit([f"text {rank}", "other"], [0, 1])
        os._exit(len(model.history))
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 1


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    return mpi.run_checks(globals(), RANKS, tmp_path_factory.mktemp("ranks"), OMP_NUM_THREADS="", PYDL_NUM_THREADS="")


@pytest.mark.parametrize("check", mpi.checks_in(globals()))
def test_under_mpiexec(passed, check):
    passed(check)


def test_a_process_alone_is_a_world_of_one(device, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with pytest.raises(ValueError, match="init_process_group"):
        dist.get_rank()
    for options in ({"world_size": 2}, {"rank": 1}):
        with pytest.raises(ValueError, match="mpiexec -n"):
            dist.init_process_group("nccl", **options)
    with pytest.raises(ValueError, match="backend"):
        dist.init_process_group("smoke")
    dist.init_process_group("cpu:gloo,cuda:nccl", "env://", rank=0, world_size=1)
    try:
        own, parts = pydl.tensor([1.0, 2.0], device=device), [pydl.zeros(2, device=device)]
        dist.all_reduce(own, dist.ReduceOp.AVG)
        dist.all_gather(parts, own)
        assert (parts[0].tolist(), mpi.in_all_ranks("x"), dist.get_world_size()) == ([1, 2], ["x"], 1)
    finally:
        dist.destroy_process_group()
    assert not dist.is_initialized()
    assert "mpi4py" not in sys.modules


@pytest.mark.parametrize(
    ("own", "others", "usual", "expected"),
    [
        (range(16), [range(16)] * 3, 16, 4),
        (range(8), [range(8), range(8, 16), range(8, 16)], 8, 4),
        (range(4), [range(4, 8)], 4, 4),
        (range(64), [range(64)], 8, 4),
        (range(9), [range(9)] * 2, 9, 3),
        (range(2), [range(2)] * 3, 2, 1),
    ],
)
def test_ranks_share_the_cores_they_are_bound_to_and_the_quota(own, others, usual, expected):
    assert fair_threads(set(own), [set(own), *map(set, others)], usual) == expected


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("count", "ranks"), [(10, 3), (8, 4), (2, 5), (0, 2)])
def test_the_sampler_deals_indices_as_pytorch_does(count, ranks, drop_last):
    import torch

    for rank in range(ranks):
        options = {"num_replicas": ranks, "rank": rank, "shuffle": False, "drop_last": drop_last}
        ours, theirs = DistributedSampler(range(count), **options), torch.utils.data.DistributedSampler
        assert list(ours) == list(theirs(range(count), **options))
        assert len(ours) == len(list(ours))


def test_the_sampler_shuffles_by_seed_and_epoch():
    samplers = [DistributedSampler(range(40), 2, rank, seed=3) for rank in range(2)]
    before = list(samplers[0])
    assert list(samplers[0]) == before != sorted(before)
    for sampler in samplers:
        sampler.set_epoch(1)
    assert list(samplers[0]) != before
    assert sorted([*samplers[0], *samplers[1]]) == list(range(40))
    with pytest.raises(ValueError, match="below 2"):
        DistributedSampler(range(4), 2, 2)
