import gc
import weakref

import pytest
import torch

import pydl
from pydl.autograd import Function, GradcheckError, gradcheck, gradgradcheck
from pydl.autograd.function import once_differentiable
from tests.oracle import assert_close, to_pydl


def function(forward, backward, base=Function, **methods):
    methods |= {"forward": forward, "backward": backward}
    return type("Custom", (base,), {name: staticmethod(method) for name, method in methods.items()}).apply


def variable(*shape):
    return pydl.randn(*shape, dtype=pydl.float64, requires_grad=True)


def exp_forward(ctx, x):
    y = x.exp()
    ctx.save_for_backward(y)
    return y


def exp_backward(ctx, grad):
    return grad * ctx.saved_tensors[0]


exp = function(exp_forward, exp_backward)


def test_a_saved_output_gives_two_derivatives():
    assert gradcheck(exp, variable(2, 3))
    assert gradgradcheck(exp, variable(2, 3))


@pytest.mark.parametrize("materialize", [True, False])
def test_mixed_inputs_and_outputs(materialize):
    def run(m):
        seen = []

        def forward(ctx, x, scale, y):
            ctx.scale, signs = scale, x.sign()
            ctx.save_for_backward(x, None)
            ctx.mark_non_differentiable(signs)
            ctx.set_materialize_grads(materialize)
            return x * scale, signs, x + y, "text", x.long()

        def backward(ctx, *grads):
            seen.extend([ctx.needs_input_grad, ctx.saved_tensors, grads])
            return grads[0] * ctx.scale, None, None

        x = m.tensor([1.0, -2.0], requires_grad=True)
        outputs = function(forward, backward, m.autograd.Function)(x, 3, m.ones(2))
        outputs[0].sum().backward()
        return outputs, [getattr(output, "requires_grad", None) for output in outputs], seen, x.grad

    assert_close(run(pydl), run(torch))


def test_setup_context_with_keywords_and_defaults():
    def setup_context(ctx, inputs, output):
        ctx.factor = inputs[1] * inputs[2]

    scale = function(
        lambda x, a, b=2: x * a * b, lambda ctx, g: (g * ctx.factor, None, None), setup_context=setup_context
    )
    assert gradcheck(lambda x: scale(x, a=3), variable(2))


def test_returning_the_input_leaves_it_a_leaf():
    x = variable(2)
    y = function(lambda ctx, x: x, lambda ctx, g: -g)(x)
    y.sum().backward()
    assert x.is_leaf
    assert y.grad_fn.name() == "CustomBackward"
    assert x.grad.tolist() == [-1, -1]


def test_mark_dirty_on_a_view():
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    x = variable(3)
    y = x * 1
    part = y[1:]
    assert function(forward, lambda ctx, g: g * 2)(part) is part
    y.sum().backward()
    assert x.grad.tolist() == [1, 2, 2]


def test_backward_inside_backward():
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @pydl.enable_grad()
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        x.sin().backward(grad)
        return x.grad

    assert gradcheck(function(forward, backward), variable(3))


def test_a_changed_saved_tensor_raises():
    y = exp(variable(2))
    y.mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_a_saved_output_is_freed_without_the_garbage_collector():
    x = variable(1000)
    gc.collect()
    before = pydl._C._host_memory()[0]
    reference = weakref.ref(exp(x))
    assert reference() is None
    assert pydl._C._host_memory()[0] == before


def test_cycles_through_the_tape_are_collected():
    def forward(ctx, x):
        ctx.result = x.exp()
        return ctx.result

    def hooked(x):
        x.register_hook(lambda g: g * x)
        return x

    references = [
        weakref.ref(make())
        for make in (
            lambda: function(forward, exp_backward)(variable(2)),
            lambda: hooked(variable(2)),
            lambda: hooked(variable(2) * 2),
        )
    ]
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_a_deep_chain_is_freed():
    y = variable(1)
    identity = function(lambda ctx, x: x + 0, lambda ctx, g: g)
    for _ in range(30_000):
        y = identity(y)
    reference = weakref.ref(y)
    del y
    assert reference() is None


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, g: (g, g), "2 gradients for 1"),
        (lambda ctx, g: pydl.ones(3), r"\(3,?\)"),
        (lambda ctx, g: 1.0, "float"),
    ],
)
def test_wrong_gradients_are_refused(backward, message):
    with pytest.raises(RuntimeError, match=message):
        function(exp_forward, backward)(variable(2)).sum().backward()


def test_once_differentiable():
    once = function(exp_forward, once_differentiable(exp_backward))
    assert gradcheck(once, variable(2))
    with pytest.raises(RuntimeError, match="once_differentiable"):
        gradgradcheck(once, variable(2))


def test_gradcheck_finds_wrong_gradients():
    x = variable(3)
    before = x.tolist()
    with pytest.raises(GradcheckError, match="finite differences"):
        gradcheck(function(exp_forward, lambda ctx, g: exp_backward(ctx, g) * 1.01), x)
    assert not gradcheck(lambda x: x.detach() * 2, x, raise_exception=False)
    constant = function(exp_forward, lambda ctx, g: g * ctx.saved_tensors[0].detach())
    assert not gradgradcheck(constant, x, raise_exception=False)
    assert x.tolist() == before


@pytest.mark.parametrize(
    "expression",
    [
        "F.jacobian(lambda a: a.exp().sum(1), x)",
        "F.jacobian(lambda a, b: (a @ b, b * 2), (x, y))",
        "F.jacobian(lambda a, b: a * b.exp(), (y, y))",
        "F.hessian(lambda a: a.softmax(1)[0, 0], x)",
        "F.hessian(lambda a: a.sum(), x)",
        "F.hessian(lambda a, b: (a @ b).tanh().sum(), (x, y))",
        "F.jacobian(lambda a: F.jacobian(lambda b: b**3, a, create_graph=True), y)",
        "F.vjp(lambda a: a.sin(), y, y)",
        "F.jvp(lambda a, b: (a @ b).sin(), (x, y), (x, y))",
        "F.vhp(lambda a: a.logsumexp(0), y, y)",
        "F.hvp(lambda a, b: (a @ b).square().sum(), (x, y), (x, y))",
    ],
)
def test_functional(expression, device):
    x, y = torch.randn(2, 3), torch.randn(3)
    ours = eval(expression, {"F": pydl.autograd.functional, "x": to_pydl(x, device), "y": to_pydl(y, device)})
    assert_close(ours, eval(expression, {"F": torch.autograd.functional, "x": x, "y": y}))
