import copy

import pytest
import torch

import pydl
from pydl import nn
from pydl.nn import functional as F
from tests.oracle import assert_close, to_pydl, to_torch


def twins(device, rows=9, dim=19, **options):
    sparse = nn.Embedding(rows, dim, sparse=True, device=device, **options)
    dense = copy.deepcopy(sparse)
    dense.sparse = False
    return sparse, dense


def backward(layers, ids):
    for layer in layers:
        layer(pydl.tensor(ids, device=layer.weight.device)).sin().sum().backward()


def test_the_gradient_lists_its_rows(device):
    sparse, dense = layers = twins(device, padding_idx=0)
    backward(layers, [[7, 0], [2, 7]])
    grad, expected = sparse.weight.grad, dense.weight.grad
    assert (grad.shape, grad._nnz(), grad._indices().tolist()) == ((9, 19), 3, [[7, 2, 7]])
    assert not grad.is_coalesced()
    merged = grad.coalesce()
    assert merged.is_coalesced()
    assert merged.indices().tolist() == [[2, 7]]
    assert_close([merged.values(), merged.to_dense(), grad.to_dense()], [expected[[2, 7]], expected, expected])
    assert "nnz=3" in repr(grad)
    assert grad.is_sparse
    assert not expected.is_sparse
    assert expected.to_dense() is expected


@pytest.mark.parametrize("use", [lambda g: g * 2, lambda g: g[7], lambda g: g.mul_(3), lambda g: g.T, copy.deepcopy])
def test_any_other_op_sees_a_matrix(device, use):
    sparse, dense = layers = twins(device)
    backward(layers, [7, 2, 7])
    assert_close([use(sparse.weight.grad), sparse.weight.grad], [use(dense.weight.grad), dense.weight.grad])
    with pytest.raises(TypeError, match="not sparse"):
        sparse.weight.grad.coalesce()
    backward(layers, [1, 7])
    assert_close(sparse.weight.grad, dense.weight.grad)


def test_accumulation_stays_sparse_and_bounded(device):
    sparse, dense = layers = twins(device, padding_idx=4)
    for step in range(6):
        backward(layers, [*range(9), step, 3])
        assert sparse.weight.grad._nnz() <= 18
    assert_close(sparse.weight.grad.to_dense(), dense.weight.grad)
    for holder in (sparse, pydl.optim.SGD(sparse.parameters())):
        holder.zero_grad(set_to_none=False)
        assert sparse.weight.grad._nnz() == 0
        backward([sparse], [5])
        assert sparse.weight.grad.indices().tolist() == [[5]]


def test_the_gradient_owns_its_memory(device):
    sparse, _ = twins(device, dim=1)
    ids, upstream = pydl.tensor([3], device=device), pydl.ones(1, 1, device=device)
    sparse(ids).backward(upstream)
    ids.zero_(), upstream.zero_()
    assert (sparse.weight.grad.indices().tolist(), sparse.weight.grad.values().tolist()) == ([[3]], [[1]])


@pytest.mark.parametrize(
    ("loss", "stays_sparse"),
    [
        (lambda look, w: look(w).sin().sum() + look(w).sum(), True),
        (lambda look, w: (look(w) @ w.T).sin().sum(), False),
        (lambda look, w: look(w).sin().sum() + w.sum(), False),
        (lambda look, w: w.sum() + look(w).sin().sum(), False),
        (lambda look, w: look(w * w).sum(), False),
    ],
)
def test_a_weight_with_several_uses(device, loss, stays_sparse):
    weight, ids = pydl.randn(5, 3, device=device, requires_grad=True), pydl.tensor([4, 1, 4], device=device)
    (expected,) = pydl.autograd.grad(loss(lambda w: F.embedding(ids, w), weight), weight)
    loss(lambda w: F.embedding(ids, w, sparse=True), weight).backward()
    assert weight.grad.is_sparse == stays_sparse
    assert_close(weight.grad.to_dense(), expected)


def test_clipping_counts_a_repeated_row_once(device):
    sparse, dense = layers = twins(device, padding_idx=0)
    backward(layers, [7, 0, 2, 7, 7])
    assert_close(*(nn.utils.clip_grad_norm_(layer.parameters(), 3) for layer in layers))
    backward(layers, [2, 3])
    for layer in layers:
        nn.utils.clip_grad_value_(layer.parameters(), 0.5)
    assert sparse.weight.grad.is_sparse
    assert_close(sparse.weight.grad.to_dense(), dense.weight.grad)


@pytest.mark.kernels
@pytest.mark.parametrize("lr_tensor", [False, True])
@pytest.mark.parametrize(
    ("name", "options", "by_rows"),
    [
        ("SGD", {}, True),
        ("SGD", {"maximize": True}, True),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}, False),
        ("Adagrad", {}, True),
        ("Adagrad", {"lr_decay": 0.3, "initial_accumulator_value": 0.5, "maximize": True}, True),
        ("Adagrad", {"weight_decay": 0.1}, False),
    ],
)
def test_steps_match_pytorchs_dense_ones(device, name, options, by_rows, lr_tensor):
    ours = [pydl.randn(shape, device=device, requires_grad=True) for shape in ((20, 19), (19,))]
    theirs = [to_torch(each).detach().clone().requires_grad_() for each in ours]
    lr = pydl.tensor(0.1, device=device) if lr_tensor else 0.1
    optimizers = getattr(pydl.optim, name)(ours, lr, **options), getattr(torch.optim, name)(theirs, 0.1, **options)
    for count in (7, 0, 60):
        ids = torch.randint(20, (count,))
        (F.embedding(to_pydl(ids, device), ours[0], 3, sparse=True) + ours[1]).exp().sum().mul(0.1).backward()
        (torch.nn.functional.embedding(ids, theirs[0], 3) + theirs[1]).exp().sum().mul(0.1).backward()
        for optimizer in optimizers:
            optimizer.step()
        assert ours[0].grad.is_sparse == by_rows
        for optimizer in optimizers:
            optimizer.zero_grad()
    assert_close(ours, theirs)
    assert_close(optimizers[0].state_dict()["state"], optimizers[1].state_dict()["state"])


def test_a_step_does_not_allocate_a_table():
    table = nn.Embedding(1 << 16, 16, sparse=True)
    optimizer, before = pydl.optim.SGD(table.parameters()), pydl._C._host_memory()[0]
    backward([table], [1, 2])
    optimizer.step()
    assert pydl._C._host_memory()[0] - before < 1 << 16


def test_many_rows_on_several_threads():
    weight, ids = pydl.zeros(500, 64, requires_grad=True), pydl.randint(500, (20_000,))
    upstream = pydl.randn(20_000, 64)
    F.embedding(ids, weight, sparse=True).backward(upstream)
    expected = pydl.zeros(500, 64).index_add_(0, ids, upstream)
    assert pydl.equal(weight.grad.to_dense(), expected)
    assert pydl.equal(weight.grad.values(), expected)


@pytest.mark.parametrize("name", ["Adam", "AdamW", "RMSprop", "Adadelta", "LBFGS"])
def test_other_optimizers_refuse(device, name):
    sparse, dense = twins(device)

    def closure():
        backward([sparse], [1])
        return pydl.zeros(())

    with pytest.raises(TypeError, match=f"^{name} does not take sparse gradients"):
        getattr(pydl.optim, name)(sparse.parameters()).step(closure)
    assert pydl.equal(sparse.weight, dense.weight)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["SGD", "Adagrad"])
def test_a_step_of_every_layer_replays_as_a_graph(name):
    def make():
        pydl.manual_seed(0)
        layers = nn.EmbeddingBag(6, 3, sparse=True), nn.NegativeSampling(3, [1] * 6, sparse=True), nn.CRF(3)
        model = nn.ModuleList(layers).to("cuda")
        bag, sampler, crf = model
        optimizer = getattr(pydl.optim, name)(model.parameters(), 0.1)

        def step():
            optimizer.zero_grad()
            x = bag(ids)
            loss = sampler(x, ids[:, 0], ids) - crf(x[None], ids[None, :, 0] % 3)
            (loss + F.linear_cross_entropy(x, crf.transitions, ids[:, 1] % 3)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()

        step()
        return model, step

    ids = pydl.tensor([[0, 1], [5, 1]], device="cuda")
    (replayed, recorded), (plain, step) = make(), make()
    graph = pydl.cuda.CUDAGraph()
    with pydl.cuda.graph(graph):
        recorded()
    for _ in range(2):
        ids.copy_((ids + 1) % 6)
        graph.replay()
        step()
    assert_close(replayed.state_dict(), plain.state_dict())
    assert_close([p.grad for p in replayed.parameters()], [p.grad for p in plain.parameters()])
