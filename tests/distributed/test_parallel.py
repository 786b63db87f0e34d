"""`DistributedDataParallel` in two ranks, against one copy of the module that sees both ranks' data."""

import copy
from unittest import mock

import numpy as np
import pytest

import pydl
from pydl import distributed as dist
from pydl import nn
from pydl.nn import functional as F
from pydl.nn.parallel import DistributedDataParallel
from pydl.utils.data import DataLoader, DistributedSampler, TensorDataset
from tests import mpi

DEVICES = ["cpu", "cuda"] if pydl.cuda.is_available() else ["cpu"]
TINY_BUCKETS = {"bucket_cap_mb": 1e-6}


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3))


def inputs(*shape):
    return pydl.tensor(np.random.default_rng(0).normal(size=shape), dtype=pydl.float32)


def assert_close(ours, expected):
    for own, other in zip(ours, expected, strict=True):
        assert (own is None) == (other is None)
        if own is not None:
            assert own.is_sparse == other.is_sparse
            arrays = (tensor.to_dense().numpy(force=True) for tensor in (own, other))
            np.testing.assert_allclose(*arrays, rtol=1e-5, atol=1e-6)


def gradients(module):
    return [parameter.grad for parameter in module.parameters()]


def check_gradients(module, loss, rank, **options):
    """`loss` takes the module and a rank."""
    parallel = DistributedDataParallel(module, **options)
    single = copy.deepcopy(module)
    for _ in range(2):
        loss(parallel, rank).backward()
        ((loss(single, 0) + loss(single, 1)) / 2).backward()
        assert_close(gradients(parallel), gradients(single))


def ranks_train_as_one_process_on_the_joined_batch(rank, folder):
    data = TensorDataset(inputs(22, 4), pydl.arange(22) % 3)
    for device in DEVICES:
        parallel = DistributedDataParallel(mlp().to(device), device_ids=[device], **TINY_BUCKETS)
        single = copy.deepcopy(parallel.module)
        halves = DataLoader(data, 4, sampler=DistributedSampler(data, shuffle=False))
        for model, loader, place in [(parallel, halves, "cpu"), (single, DataLoader(data, 8), device)]:
            optimizer = pydl.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
            for step, (x, y) in enumerate([*loader, *loader]):
                optimizer.zero_grad(set_to_none=step % 2 == 0)
                F.cross_entropy(model(x.to(place)), y.to(device)).backward()
                optimizer.step()
        assert_close(parallel.parameters(), single.parameters())
        first, second = mpi.in_all_ranks([parameter.tolist() for parameter in parallel.parameters()])
        assert first == second
        assert next(iter(parallel.state_dict())) == "module.0.weight"


def ranks_send_buckets_while_backward_runs(rank, folder):
    parallel, events = DistributedDataParallel(mlp(), **TINY_BUCKETS), []
    usual = dist.ProcessGroup.all_reduce

    def recorded(*arguments, **options):
        events.append("sent")
        return usual(*arguments, **options)

    parallel.module[1].register_forward_hook(
        lambda *call: call[2].register_hook(lambda _: events.append("deep")) and None
    )
    with mock.patch.object(dist.ProcessGroup, "all_reduce", recorded):
        # The loss of the step before is still alive during the second forward.
        for _ in range(2):
            events.clear()
            loss = parallel(inputs(2, 4)).sum()
            loss.backward()
            assert events.index("deep") == 4


def ranks_accumulate_without_sync(rank, folder):
    parallel, x = DistributedDataParallel(mlp()), inputs(2, 2, 3, 4)
    single = copy.deepcopy(parallel.module)
    with parallel.no_sync():
        parallel(x[0, rank]).sum().backward()
    single(x[0, rank]).sum().backward()
    assert_close(gradients(parallel), gradients(single))
    parallel(x[1, rank]).sum().backward()
    single.zero_grad()
    (single(x).sum() / 2).backward()
    assert_close(gradients(parallel), gradients(single))


class Branches(nn.ModuleList):
    def forward(self, x, *chosen):
        return sum(self[index](x).square().sum() for index in chosen)


def ranks_may_leave_parameters_unused(rank, folder):
    for options in ({}, TINY_BUCKETS):
        module = Branches(nn.Linear(4, 2) for _ in range(4))
        module[3].bias.requires_grad_(False)
        check_gradients(module, lambda model, rank: model(inputs(2, 4)[rank], rank, 3), rank, **options)
        assert module[2].weight.grad is None


def ranks_average_sparse_gradients(rank, folder):
    for device in DEVICES:
        tables = [*(nn.Embedding(9, 2, sparse=True) for _ in range(3)), nn.EmbeddingBag(9, 2, sparse=True)]
        ids = [pydl.tensor([[1, 4, 4]], device=device), pydl.tensor([[4, 0, 8, 7]], device=device)]
        module = Branches(tables).to(device)
        check_gradients(module, lambda model, rank, ids=ids: model(ids[rank], rank, 3), rank)
        assert module[0].weight.grad.is_sparse and module[2].weight.grad is None

    def with_dense_use(model, rank):
        table = next(model.parameters())
        return model(pydl.tensor([rank])).sum() + (table.square().sum() if rank else 0)

    check_gradients(nn.Embedding(3, 2, sparse=True), with_dense_use, rank)


def ranks_share_buffers_and_handle_images(rank, folder):
    for shared in (True, False):
        module = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3)).to(memory_format=pydl.channels_last)
        images = inputs(2, 3, 2, 5, 5)
        check_gradients(
            module, lambda model, rank, x=images: model(x[rank]).sin().mean(), rank, broadcast_buffers=shared
        )
        first, second = mpi.in_all_ranks(module[1].running_mean.tolist())
        assert (first == second) == shared


class Twice(nn.Linear):
    """Its weights get a second gradient from a backward within the backward."""

    def forward(self, x):
        def again(gradient):
            with pydl.enable_grad():
                nn.Linear.forward(self, gradient.detach()).sum().backward()

        x = x.clone().requires_grad_() * 1
        x.register_hook(again)
        return super().forward(x)


def ranks_follow_unusual_backwards(rank, folder):
    x = inputs(2, 3, 4)
    parallel = DistributedDataParallel(Twice(4, 4), **TINY_BUCKETS)
    single = copy.deepcopy(parallel.module)
    parallel(x[rank]).square().sum().backward()
    (single(x).square().sum() / 2).backward()
    single.bias.grad -= 3  # the inner sum is not halved
    assert_close(gradients(parallel), gradients(single))

    check_gradients(mlp(), lambda model, rank: model(x[rank]).sum() * model(x[rank] + 1).sum(), rank, **TINY_BUCKETS)
    parallel = DistributedDataParallel(mlp())
    if rank == 0:
        pydl.autograd.grad(parallel(x).sum(), list(parallel.parameters()))
        with pydl.no_grad():
            parallel(x)
    assert gradients(parallel) == [None] * 6


def ranks_copy_freeze_and_drop_the_wrapper(rank, folder):
    parallel, x = DistributedDataParallel(mlp()), inputs(2, 4)
    parallel(x[rank]).sum().backward()
    parallel.module[0].requires_grad_(False)
    for model in (parallel, copy.deepcopy(parallel)):
        model.zero_grad()
        model(x[rank]).sum().backward()
        first, second = mpi.in_all_ranks(model.module[2].weight.grad.tolist())
        assert first == second and model.module[0].weight.grad is None
    module = parallel.module
    del parallel
    if rank == 0:
        module(x).sum().backward()
    with pytest.raises(ValueError, match=r"rank 0 has weight \(1, 2\).*rank 1 weight \(2, 2\)"):
        DistributedDataParallel(nn.Linear(2, rank + 1))


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    return mpi.run_checks(globals(), 2, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("check", mpi.checks_in(globals()))
def test_under_mpiexec(passed, check):
    passed(check)


def test_a_hooked_leaf_gets_its_whole_gradient_once_as_soon_as_it_is_known():
    early, late, order = pydl.ones(1, requires_grad=True), pydl.ones(1, requires_grad=True), []
    older_graph = late * 1
    late.register_hook(lambda gradient: order.append(gradient.item()))
    hidden = early * 2
    hidden.register_hook(lambda _: order.append("hidden"))
    ((hidden * late + late * 3) * late).sum().backward()
    assert order == [10, "hidden"] and older_graph.requires_grad
