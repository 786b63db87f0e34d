import io

import pytest
import torch
from torch.utils._pytree import tree_map_only

import pydl
from tests.oracle import assert_close, to_pydl


def rosenbrock(lib, **options):
    x = lib.tensor([-1.2, 0.3, 0.8], dtype=lib.float64, requires_grad=True)
    y = lib.tensor([[1.0], [-0.5], [0.2]], dtype=lib.float64, requires_grad=True)
    unused = lib.ones(2, dtype=lib.float64, requires_grad=True)
    optimizer = lib.optim.LBFGS([x, unused, y], **options)

    def closure():
        optimizer.zero_grad()
        loss = ((1 - x) ** 2 + 100 * (y[:, 0] - x**2) ** 2).sum()
        loss.backward()
        return loss

    return optimizer, closure, [x, unused, y]


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.1, "max_iter": 5},
        {"lr": 0.3, "max_iter": 6, "max_eval": 4, "history_size": 2},
        {"max_iter": 5, "max_eval": 50, "line_search_fn": "strong_wolfe"},
        {"lr": 0.001, "max_iter": 4, "max_eval": 50, "history_size": 3, "line_search_fn": "strong_wolfe"},
        {"lr": 50, "max_iter": 4, "max_eval": 50, "line_search_fn": "strong_wolfe"},
    ],
)
def test_iterates_match_pytorch(options):
    (ours, our_closure, a), (theirs, their_closure, b) = (rosenbrock(lib, **options) for lib in (pydl, torch))
    for _ in range(3):
        assert_close(ours.step(our_closure), theirs.step(their_closure))
        assert_close(a, b)
        for counter in ("n_iter", "func_evals"):
            assert ours.state[a[0]][counter] == theirs.state[b[0]][counter]
        # The curved valley multiplies rounding errors at every iteration, so each step starts from PyTorch's state.
        ours.load_state_dict(tree_map_only(torch.Tensor, to_pydl, theirs.state_dict()))
        for target, source in zip(a, b, strict=True):
            target.detach().copy_(to_pydl(source.detach()))


def test_it_reaches_the_minimum_and_resumes_from_a_file():
    (first, closure, a), (second, other_closure, b) = (rosenbrock(pydl, line_search_fn="strong_wolfe") for _ in "ab")
    first.step(closure)
    file = io.BytesIO()
    pydl.save(first.state_dict(), file)
    file.seek(0)
    second.load_state_dict(pydl.load(file))
    for source, target in zip(a, b, strict=True):
        target.detach().copy_(source.detach())
    for _ in range(10):
        first.step(closure)
        second.step(other_closure)
    assert_close(b, a, rtol=0, atol=0)
    assert_close(a, [pydl.ones_like(parameter) for parameter in a], atol=1e-4)


def test_the_search_backs_out_of_nan(device):
    x = pydl.tensor([3.0], device=device, requires_grad=True)
    optimizer = pydl.optim.LBFGS([x], lr=10, max_iter=50, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = (x - x.log()).sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=1e-3)


def test_misuse_is_named():
    optimizer, closure, params = rosenbrock(pydl, max_iter=1)
    optimizer.step(closure)
    with pytest.raises(ValueError, match="8 numbers, not 3"):
        pydl.optim.LBFGS([pydl.ones(1) for _ in params]).load_state_dict(optimizer.state_dict())
    with pytest.raises(ValueError, match="another kind"):
        optimizer.load_state_dict(pydl.optim.SGD(params).state_dict())
    with pytest.raises(TypeError, match="needs a closure"):
        optimizer.step()
    with pytest.raises(TypeError, match="must return the loss"):
        optimizer.step(lambda: None)
    with pytest.raises(ValueError, match="one parameter group"):
        optimizer.add_param_group({"params": [pydl.ones(1)]})
