import gc
import weakref

import pytest
import torch

import pydl
from tests.oracle import assert_close


def leaf(*values, m=pydl):
    return m.tensor(values, dtype=m.float32, requires_grad=True)


def same_as_pytorch(program):
    """Turns a function of a library into a test that both give the same."""
    return lambda: assert_close(program(pydl), program(torch))


@same_as_pytorch
def test_gradients_accumulate(m):
    x = leaf(1, 2, m=m)
    y = x * x
    y.sum().backward(retain_graph=True)
    first = x.grad
    m.autograd.backward([y, (y * x).sum()], [m.tensor([1.0, 3.0]), None])
    return x.grad, x.grad is first, x.grad.requires_grad, x.is_leaf, y.is_leaf


@same_as_pytorch
def test_gradients_do_not_share_memory(m):
    x, y, seed = leaf(1, 2, m=m), leaf(3, 4, m=m), m.ones(2)
    (x + y).backward(seed)
    x.grad.mul_(5)
    z = leaf(1, 2, m=m)
    z.sum().backward()
    z.grad[0] = 7
    return x.grad, y.grad, seed, z.grad


@same_as_pytorch
def test_backward_to_chosen_inputs(m):
    x, y = leaf(2, m=m), leaf(3, m=m)
    middle = x * y
    (middle * y).backward(inputs=[y, middle])
    return x.grad, y.grad, middle.grad


@same_as_pytorch
def test_grad_leaves_the_grad_attributes_alone(m):
    x, unused = leaf(2, m=m), leaf(1, m=m)
    middle = x * x
    y = middle * x
    return m.autograd.grad(y, [x, middle, unused, x, y], allow_unused=True), x.grad


@same_as_pytorch
def test_third_derivative(m):
    x = leaf(0.5, m=m)
    y = (x * x).tanh()
    for _ in range(3):
        (y,) = m.autograd.grad(y, x, create_graph=True)
    return y


@same_as_pytorch
def test_hooks(m):
    x, seen = leaf(1, 2, m=m), []
    y = x * 2
    y.retain_grad()
    y.register_hook(lambda g: g * 10)
    y.register_hook(lambda g: seen.append(g.clone()))
    x.register_hook(lambda g: g + 1)
    x.register_hook(lambda g: g * 0).remove()
    (y * y).sum().backward()
    return seen, x.grad, y.grad


@same_as_pytorch
def test_hooks_and_retained_gradients_across_an_in_place_op(m):
    x, seen = leaf(1, 2, m=m), []
    y = x * 2
    y.retain_grad()
    y.register_hook(lambda g: seen.append(g.clone()))
    y.mul_(3)
    y.sum().backward()
    return seen, y.grad


@same_as_pytorch
def test_gradients_take_the_dtype_of_their_leaf(m):
    x = leaf(1, 2, m=m)
    (x * m.ones(2, dtype=m.float64)).sum().backward()
    return x.grad


@same_as_pytorch
def test_replacing_data(m):
    x = leaf(1, 2, m=m)
    (x * x).sum().backward()
    x.grad = None
    x.data = m.ones(3, dtype=m.float64)
    (x * x).sum().backward()
    return x, x.grad


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x: (x * 2).backward(), r"\(2,?\)"),
        (lambda x: (x * 2).backward(pydl.ones(3)), r"\(3,?\)"),
        (lambda x: x.detach().sum().backward(), "require"),
        (lambda x: [y.backward() for y in [(x * x).sum()] * 2], "retain_graph"),
        (lambda x: pydl.autograd.grad(x.sum(), leaf(1)), "allow_unused"),
        (lambda x: (x * 2).requires_grad_(False), "leaf|detach"),
        (lambda x: setattr(x, "grad", pydl.ones(3)), r"\(3,?\)"),
        (lambda x: [(y.register_hook(lambda g: g.unsqueeze_(0)), y.sum().backward()) for y in [x.softmax(0)]], "hook"),
        (lambda x: x.numpy(), "detach"),
        (lambda x: x.detach().register_hook(print), "require"),
        (lambda x: (x.register_hook(lambda g: g[:1]), x.sum().backward()), "hook"),
    ],
)
def test_misuse(program, message):
    with pytest.raises(RuntimeError, match=message):
        program(leaf(1, 2))


def test_an_error_in_a_hook_leaves_autograd_usable():
    x = leaf(1)
    with x.register_hook(lambda g: 1 / 0), pytest.raises(ZeroDivisionError):
        (x * 2).backward()
    assert pydl.is_grad_enabled()
    (x * 2).backward()
    assert x.grad.item() == 2


def test_deep_graphs_neither_recurse_in_backward_nor_when_freed():
    x = leaf(0)
    for differentiate in (True, False):
        y = x
        for _ in range(200_000):
            y = y + 1
        if differentiate:
            y.backward()
        del y
    assert x.grad.item() == 1


def test_deep_chains_of_assignments_and_views():
    x = leaf(1, 1)
    y = x * 1
    for _ in range(200_000):
        y[0] = y[1]
    for _ in range(100_000):
        y = y[:]
    y.sum().backward()
    del y
    assert x.grad.tolist() == [0, 2]


def test_graphs_are_freed_without_the_garbage_collector():
    x = pydl.ones(1000, requires_grad=True)
    gc.collect()
    before = pydl._C._host_memory()[0]
    y = x.exp()
    y.retain_grad()
    y[:10].sigmoid_()
    loss = y.softmax(0).sum()
    reference = weakref.ref(y)
    del y, loss
    assert reference() is None
    assert pydl._C._host_memory()[0] == before


def test_a_hook_can_be_removed_after_an_in_place_op():
    x = pydl.ones(2, requires_grad=True)
    y = x * 2
    handle = y.register_hook(lambda g: g * 0)
    y.relu_()
    handle.remove()
    y.sum().backward()
    assert x.grad.tolist() == [2, 2]
