import copy

import pytest
import torch

import pydl
from tests.oracle import assert_close, to_pydl


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adamax", {"weight_decay": 0.1, "maximize": True}),
        ("NAdam", {"weight_decay": 0.1}),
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
    if name == "ASGD":
        assert_close(mine.state[ours]["ax"], oracle.state[theirs]["ax"], atol=1e-4)


def test_a_required_option():
    from pydl.optim.optimizer import required

    with pytest.raises(ValueError, match="no value for lr"):
        pydl.optim.Optimizer([pydl.ones(1)], {"lr": required})
