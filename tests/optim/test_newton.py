import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import pydl
from pydl import nn
from pydl.nn import functional as F
from pydl.optim import Newton


@pytest.fixture(params=["returns the loss", "backward", "create_graph"])
def minimise(request):
    """Runs Newton with each kind of closure, and gives the loss before each step."""

    def minimise(params, loss, steps, **options):
        optimizer = Newton(params, **options)

        def closure():
            value = loss()
            if request.param != "returns the loss":
                optimizer.zero_grad()
                value.backward(create_graph=request.param == "create_graph")
            return value

        return [float(optimizer.step(closure)) for _ in range(steps)]

    return minimise


def point(*values, **options):
    return pydl.tensor(values, requires_grad=True, **options)


def rosenbrock(p):
    return (100 * (p[1:] - p[:-1] ** 2) ** 2 + (1 - p[:-1]) ** 2).sum()


@pytest.mark.parametrize(("lr", "damping"), [(1, 0), (0.5, 0), (1, 3.0)])
def test_a_step_solves_the_damped_system_of_pytorchs_hessian(minimise, lr, damping):
    matrix, start = torch.randn(9, 6).double(), torch.randn(6).double() / 4

    def loss(a, w):
        return (a @ w).exp().sum() + (w * w).sum()

    hessian = torch.autograd.functional.hessian(lambda w: loss(matrix, w), start)
    gradient = torch.autograd.functional.jacobian(lambda w: loss(matrix, w), start)
    expected = start - lr * torch.linalg.solve(hessian + damping * torch.eye(6), gradient)
    parts = [point(*start[:2].tolist(), dtype=pydl.float64), point(*start[2:].tolist(), dtype=pydl.float64)]
    a = pydl.tensor(matrix.numpy())
    losses = minimise(parts, lambda: loss(a, pydl.cat(parts)), 1, lr=lr, damping=damping, tolerance_residual=1e-10)
    assert losses == pytest.approx([float(loss(matrix, start))])
    np.testing.assert_allclose(pydl.cat(parts).detach().numpy(), expected.numpy(), atol=1e-7)


def test_logistic_regression_reaches_scikit_learns_weights(minimise, device):
    x = pydl.randn(60, 4)
    y = (x.sum(1) + pydl.randn(60) > 0).float()
    expected = LogisticRegression(tol=1e-12).fit(x.double().numpy(), y.numpy())
    model, x, y = nn.Linear(4, 1, device=device), x.to(device), y.to(device)

    def loss():
        return F.binary_cross_entropy_with_logits(model(x)[:, 0], y, reduction="sum") + model.weight.square().sum() / 2

    minimise(model.parameters(), loss, 8)
    np.testing.assert_allclose(model.weight.detach().cpu().numpy(), expected.coef_, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e20])
def test_rosenbrock_at_any_scale_with_a_loss_that_never_rises(minimise, scale):
    p = point(-1.2, 1.0)
    losses = minimise([p], lambda: scale * rosenbrock(p), 60, tolerance_grad=0)
    assert p.tolist() == pytest.approx([1, 1], abs=1e-3)
    assert losses == sorted(losses, reverse=True)


@pytest.mark.parametrize("start", [(1.0, 0.01), (1.0, 0.0), (0.0, 0.0)])
def test_leaves_a_saddle_that_plain_newton_would_end_in(minimise, start):
    p, before = point(*start), pydl.get_rng_state()
    minimise([p], lambda: p[0] ** 2 + (p[1] ** 2 - 2) ** 2, 20)
    assert p.abs().tolist() == pytest.approx([0, 2**0.5], abs=1e-5)
    assert pydl.equal(pydl.get_rng_state(), before)


def test_crosses_a_stretch_without_curvature(minimise):
    p = point(1000.0)
    minimise([p], lambda: F.huber_loss(p, pydl.tensor([3.0])), 25, damping=0)
    assert p.item() == pytest.approx(3)


def test_backs_away_from_where_the_loss_is_undefined(minimise):
    p = point(10.0)
    minimise([p], lambda: (p - p.log()).sum(), 15)
    assert p.item() == pytest.approx(1, abs=1e-4)


def test_weights_do_not_drift_where_the_loss_is_flat(minimise):
    x, y, w = pydl.randn(30, 3) @ pydl.randn(3, 8), pydl.randn(30), pydl.zeros(8, requires_grad=True)
    minimise([w], lambda: F.mse_loss(x @ w, y), 40)
    shortest = np.linalg.lstsq(x.double().numpy(), y.double().numpy(), rcond=1e-5)[0]
    np.testing.assert_allclose(w.detach().numpy(), shortest, atol=0.01)


def test_a_network_learns_xor_beside_frozen_and_unused_parameters(minimise):
    x, y = pydl.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]), pydl.tensor([0, 1, 1, 0])
    model, unused = nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, 2)), point(5.0)
    frozen = model[0].bias.requires_grad_(False).clone()
    assert minimise([*model.parameters(), unused], lambda: F.cross_entropy(model(x), y), 30)[-1] < 1e-3
    assert pydl.equal(model[0].bias, frozen)
    assert unused.item() == 5


def test_a_layer_without_second_derivatives_needs_backward_in_the_closure():
    lstm, x = nn.LSTM(2, 3), pydl.randn(4, 2, 2)
    optimizer = Newton(lstm.parameters(), max_iter=10)

    def loss():
        return (lstm(x)[0] - 0.3).square().mean()

    def with_backward():
        value = loss()
        value.backward()
        return value

    with pytest.raises(NotImplementedError, match=r"calls loss\.backward"):
        optimizer.step(loss)
    losses = [optimizer.step(with_backward) for _ in range(10)]
    assert losses[-1] < losses[0] / 100


def test_a_closure_that_raises_leaves_the_parameters(minimise):
    p, answers = point(3.0, 4.0), iter([1])
    with pytest.raises(StopIteration):
        minimise([p], lambda: next(answers) * rosenbrock(p), 1)
    assert p.tolist() == [3, 4]


def test_a_saved_run_continues_alike(tmp_path):
    p, q = point(-1.2, 1.0), point(0.0, 0.0)
    first, second = Newton([p], damping=100.0), Newton([q])
    first.step(lambda: rosenbrock(p))
    pydl.save(first.state_dict(), tmp_path / "state")
    second.load_state_dict(pydl.load(tmp_path / "state"))
    q.detach().copy_(p.detach())
    first.step(lambda: rosenbrock(p))
    second.step(lambda: rosenbrock(q))
    assert p.tolist() == q.tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: Newton([p]).step(), "needs a closure"),
        (lambda p: Newton([p]).step(lambda: None), "returned None"),
        (lambda p: Newton([p]).step(lambda: p.sum().item()), "with its graph"),
        (lambda p: Newton([p]).step(lambda: (-p).log().sum()), "not finite"),
        (lambda p: Newton([p.detach()]).step(p.sum), "no parameter requires"),
        (lambda p: Newton([p], damping=-1), "damping must be at least 0"),
        (lambda p: Newton([{"params": [p]}, {"params": [point(1.0)]}]), "one parameter group"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(point(1.0))
