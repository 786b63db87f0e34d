import copy

import pytest
import torch

import pydl
from tests.oracle import assert_close, to_pydl


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adamax", {"weight_decay": 0.1, "maximize": True}),
        ("Adamax", {"betas": (0.5, 0.6), "eps": 0.1}),
        ("NAdam", {"weight_decay": 0.1}),
        ("RAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True, "eps": 0.1}),
        ("ASGD", {"maximize": True}),
        ("Rprop", {"etas": (0.3, 1.5), "maximize": True}),
        ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "momentum_decay": 0.5}),
        ("RAdam", {"betas": (0.8, 0.9), "weight_decay": 0.1}),
        ("ASGD", {"t0": 3, "lambd": 0.1, "weight_decay": 0.1}),
        ("Rprop", {"step_sizes": (0.04, 0.2)}),
        ("SparseAdam", {}),
    ],
)
def test_steps_follow_pytorch_and_resume_from_its_state(name, options, device, tmp_path):
    def step(lib, weight, optimizer, ids):
        optimizer.zero_grad()
        (lib.nn.functional.embedding(ids, weight, sparse=name == "SparseAdam") * 3).sin().sum().backward()
        optimizer.step()

    theirs = torch.randn(6, 3, requires_grad=True)
    ours = to_pydl(theirs, device)
    mine, oracle = (getattr(lib.optim, name)([w], lr=0.1, **options) for lib, w in ((pydl, ours), (torch, theirs)))
    for number in range(10):
        ids = torch.randint(6, (5,))
        step(pydl, ours, mine, to_pydl(ids, device))
        step(torch, theirs, oracle, ids)
        assert_close(ours, theirs, atol=1e-4)
        if number == 6:
            torch.save(oracle.state_dict(), tmp_path / "state.pt")
            mine.load_state_dict(pydl.load(tmp_path / "state.pt"))
        elif number == 2:
            mine.load_state_dict(copy.deepcopy(mine.state_dict()))
    assert mine.state[ours].keys() == oracle.state[theirs].keys()
    for key, value in mine.state[ours].items():
        assert_close(pydl.as_tensor(value).float(), torch.as_tensor(oracle.state[theirs][key]).float(), atol=1e-3)


@pytest.mark.parametrize("name", ["Adamax", "NAdam", "RAdam", "ASGD", "Rprop"])
def test_a_sparse_gradient_counts_as_a_dense_one(name, device):
    weights = [pydl.ones(6, 3, device=device, requires_grad=True) for _ in range(2)]
    for sparse, weight in enumerate(weights):
        pydl.nn.functional.embedding(
            pydl.tensor([1, 4, 1], device=device), weight, sparse=bool(sparse)
        ).sum().backward()
    getattr(pydl.optim, name)(weights).step()
    assert weights[0].equal(weights[1]) and (weights[0][1] < 1).all()


def test_a_required_option():
    from pydl.optim.optimizer import required

    with pytest.raises(ValueError, match="no value for lr"):
        pydl.optim.Optimizer([pydl.ones(1)], {"lr": required})
