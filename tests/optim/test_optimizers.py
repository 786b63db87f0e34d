import copy
import io
import pickle

import pytest
import torch

import pydl
from pydl import optim
from tests.oracle import assert_close, to_pydl, to_torch

CASES = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.2, "initial_accumulator_value": 0.5, "weight_decay": 0.1, "eps": 0.01}),
    ("Adadelta", {}),
    ("Adadelta", {"lr": 0.5, "rho": 0.5, "eps": 0.01, "weight_decay": 0.1, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1, "eps": 0.01}),
    ("RMSprop", {"centered": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.6), "amsgrad": True, "weight_decay": 0.1, "eps": 0.01, "maximize": True}),
    ("Adam", {"lr": 0.1, "weight_decay": 0.3, "decoupled_weight_decay": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3, "amsgrad": True}),
]
each_case = pytest.mark.parametrize(("name", "options"), CASES)
SHAPES = [(), (37,), (3, 5), (2, 3, 4, 5), (1, 2)]


def make_pair(name, options, device, dtype=torch.float32):
    theirs = [torch.randn(shape, dtype=dtype) for shape in SHAPES]
    ours = [to_pydl(tensor, device) for tensor in theirs]
    ours[2], theirs[2] = ours[2].t(), theirs[2].t()
    return [
        getattr(lib.optim, name)([{"params": params[:3]}, {"params": params[3:], "lr": 0.05}], **options)
        for lib, params in ((pydl, ours), (torch, theirs))
    ]


def parameters(optimizer):
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def step_together(ours, theirs, steps):
    """Both get the same gradients; one parameter joins late and so has a step count of its own."""
    for step in range(steps):
        for index, (a, b) in enumerate(zip(parameters(ours), parameters(theirs), strict=True)):
            grad = torch.randn(tuple(b.shape), dtype=to_torch(a).dtype)
            if index != 1 or step % 3 == 2:
                a.grad, b.grad = to_pydl(grad, a.device), grad if torch.is_tensor(b) else to_pydl(grad, a.device)
        for optimizer in (ours, theirs):
            optimizer.step()
            optimizer.zero_grad()


def assert_same_state(ours, theirs):
    ours, theirs = ours.state_dict(), theirs.state_dict()
    assert ours["param_groups"] == theirs["param_groups"]
    assert ours["state"].keys() == theirs["state"].keys()
    for position, state in theirs["state"].items():
        assert_close(dict(sorted(ours["state"][position].items())), dict(sorted(state.items())), rtol=1e-5)


@pytest.mark.kernels
@each_case
def test_steps_and_state_match_pytorch(name, options, device):
    ours, theirs = make_pair(name, options, device)
    step_together(ours, theirs, 7)
    assert_close(parameters(ours), parameters(theirs))
    assert_same_state(ours, theirs)


@each_case
def test_float64(name, options):
    ours, theirs = make_pair(name, options, "cpu", torch.float64)
    step_together(ours, theirs, 4)
    assert_close(parameters(ours), parameters(theirs), rtol=1e-12, atol=1e-12)


@each_case
def test_resuming_from_a_file_gives_the_same_bits(name, options, device):
    first, theirs = make_pair(name, options, device)
    step_together(first, theirs, 3)
    file = io.BytesIO()
    pydl.save(first.state_dict(), file)
    file.seek(0)
    second = getattr(optim, name)([{"params": copy.deepcopy(group["params"])} for group in first.param_groups])
    second.load_state_dict(pydl.load(file, map_location="cpu"))
    step_together(first, second, 3)
    assert_close(parameters(second), parameters(first), rtol=0, atol=0)


@each_case
def test_a_parameter_without_elements_does_not_disturb_the_others(name, options, device):
    ours = getattr(optim, name)([pydl.ones(0, 2, device=device), pydl.ones(3, device=device)], **options)
    theirs = getattr(torch.optim, name)([torch.ones(0, 2), torch.ones(3)], **options)
    step_together(ours, theirs, 3)
    assert_close(parameters(ours), parameters(theirs))


def loaded_copy(optimizer):
    other = optim.Adam([{"params": copy.deepcopy(group["params"])} for group in optimizer.param_groups])
    other.load_state_dict(optimizer.state_dict())
    return other


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value)), loaded_copy])
def test_a_copy_shares_no_state(duplicate):
    first, theirs = make_pair("Adam", {}, "cpu")
    step_together(first, theirs, 3)
    second = duplicate(first)
    step_together(first, second, 3)
    assert_close(parameters(second), parameters(first), rtol=0, atol=0)
    assert float(first.state[parameters(first)[0]]["step"]) == 6


def test_edits_to_state_and_groups_take_effect():
    ours, theirs = make_pair("Adam", {"lr": 0.1}, "cpu")
    step_together(ours, theirs, 3)
    for lib, optimizer in ((pydl, ours), (torch, theirs)):
        optimizer.state[parameters(optimizer)[2]]["exp_avg"] = lib.ones(5, 3)
        del optimizer.state[parameters(optimizer)[3]]
        optimizer.param_groups[0]["betas"] = (0.5, 0.5)
        optimizer.add_param_group({"params": lib.ones(2), "lr": 0.3})
    step_together(ours, theirs, 3)
    assert_close(parameters(ours), parameters(theirs))


def test_a_tensor_rate_is_read_at_each_step_and_kept_by_loading(device):
    parameter, rate = pydl.ones(1, device=device), pydl.tensor(0.5, device=device)
    optimizer = optim.SGD([parameter], lr=rate)
    parameter.grad = pydl.ones(1, device=device)
    optimizer.step()
    optimizer.load_state_dict(optim.SGD([parameter], lr=0.125).state_dict())
    assert optimizer.param_groups[0]["lr"] is rate
    optimizer.step()
    assert parameter.item() == 0.375


def test_closure_zero_grad_and_names():
    model = pydl.nn.Linear(2, 1)
    optimizer = optim.SGD(model.named_parameters(), lr=0.5)
    before = model.bias.item()

    def closure():
        model(pydl.ones(1, 2)).sum().backward()
        return "loss"

    with pydl.no_grad():
        assert optimizer.step(closure) == "loss"
    assert model.bias.item() == pytest.approx(before - 0.5)
    optimizer.zero_grad(set_to_none=False)
    assert model.weight.grad.tolist() == [[0, 0]]
    optimizer.zero_grad()
    assert model.weight.grad is None
    assert optimizer.state_dict()["param_groups"][0]["param_names"] == ["weight", "bias"]
    assert "lr: 0.5" in repr(optimizer)


def test_a_step_between_forward_and_backward_is_caught():
    weight = pydl.ones(2, requires_grad=True)
    weight.grad = pydl.ones(2)
    loss = (weight * weight).sum()
    optim.SGD([weight], lr=0.1).step()
    with pytest.raises(RuntimeError, match=r"in.?place"):
        loss.backward()


def test_a_users_subclass():
    def make(lib):
        class Signum(lib.optim.Optimizer):
            def __init__(self, params):
                super().__init__(params, {"lr": 0.1})

            @lib.no_grad()
            def step(self):
                self.state["all"]["calls"] = self.state["all"].get("calls", 0) + 1
                for group in self.param_groups:
                    for parameter in (p for p in group["params"] if p.grad is not None):
                        state = self.state[parameter]
                        state["step"] = state.get("step", 0) + 1
                        state.setdefault("sum", lib.zeros_like(parameter)).add_(parameter.grad)
                        parameter.sub_(state["sum"].sign(), alpha=group["lr"] / state["step"])

        return Signum([lib.ones(3), lib.ones(2)])

    ours, theirs = make(pydl), make(torch)
    step_together(ours, theirs, 3)
    ours.load_state_dict(ours.state_dict())
    step_together(ours, theirs, 3)
    assert_close(parameters(ours), parameters(theirs))
    assert_same_state(ours, theirs)


def test_bad_parameters_are_refused():
    p = pydl.ones(1, requires_grad=True)
    for params, error, message in [
        ([p, p], ValueError, "more than once"),
        ([{"params": [p]}, {"params": p}], ValueError, "more than once"),
        (iter([]), ValueError, "empty"),
        ([p * 2], ValueError, "non-leaf"),
        (p, TypeError, "iterable of tensors"),
        ({p}, TypeError, "ordered"),
        (pydl.nn.Linear(1, 1), TypeError, r"model\.parameters\(\)"),
        ([1.0], TypeError, "float"),
        ([{"lr": 1}], TypeError, "'params'"),
        ([{"params": [p], "lr": -1}], ValueError, "lr"),
    ]:
        with pytest.raises(error, match=message):
            optim.SGD(params, lr=0.1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"lr": float("nan")}),
        ("SGD", {"lr": "1e-3"}),
        ("SGD", {"nesterov": True}),
        ("SGD", {"differentiable": True}),
        ("Adagrad", {"lr_decay": -1}),
        ("Adadelta", {"rho": 2}),
        ("RMSprop", {"eps": -1}),
        ("Adam", {"betas": (0.9, 1.0)}),
        ("AdamW", {"betas": 0.9}),
        ("LBFGS", {"line_search_fn": "armijo"}),
        ("LBFGS", {"history_size": 0}),
    ],
)
def test_bad_options_are_named(name, options):
    with pytest.raises(ValueError, match=f"{name}.*{next(iter(options))}"):
        getattr(optim, name)([pydl.ones(1)], **options)


def test_state_that_does_not_fit_changes_nothing():
    def stepped(kind, *sizes):
        optimizer = kind([pydl.ones(size) for size in sizes], lr=0.01 * sum(sizes))
        for parameter in parameters(optimizer):
            parameter.grad = pydl.ones_like(parameter)
        optimizer.step()
        return optimizer

    optimizer = stepped(optim.Adam, 2, 3)
    for state, message in [
        (stepped(optim.Adam, 2).state_dict(), r"\[1\] parameters, but these have \[2\]"),
        (stepped(optim.Adam, 2, 4).state_dict(), r"parameter 1 has shape \(4,\)"),
        (stepped(optim.SGD, 2, 3).state_dict(), "another kind of optimiser"),
        ({"weight": 1}, "'state' and 'param_groups'"),
    ]:
        with pytest.raises(ValueError, match=message):
            optimizer.load_state_dict(state)
        assert_same_state(optimizer, stepped(optim.Adam, 2, 3))
