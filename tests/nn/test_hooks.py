import copy

import pytest
import torch

import pydl
from pydl import nn
from tests.oracle import assert_close


def on_both(story):
    assert_close(story(pydl), story(torch))


def mixer(library):
    class Mixer(library.nn.Module):
        def forward(self, a, b, scale=1):
            return a * b * scale, a + 1

    return Mixer()


def test_forward_hooks_change_arguments_and_results_in_order():
    def story(library):
        layer, x = library.nn.ReLU(), library.tensor([-3.0, 2.0])
        layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
        layer.register_forward_pre_hook(lambda module, args: (args[0] * 2,), prepend=True)
        layer.register_forward_hook(lambda module, args, output: None)
        with layer.register_forward_hook(lambda module, args, output: output - args[0]) as handle:
            hooked = layer(x)
        handle.remove()
        return hooked, layer(x), copy.deepcopy(layer)(x)

    on_both(story)


def test_hooks_with_keyword_arguments():
    def story(library):
        layer, x = mixer(library), library.tensor([1.0, 2.0])
        layer.register_forward_pre_hook(lambda module, args, kwargs: (args, {"scale": 3}), with_kwargs=True)
        layer.register_forward_hook(lambda module, args, kwargs, output: output[0] + kwargs["scale"], with_kwargs=True)
        return layer(x, x, scale=2)

    on_both(story)


def test_always_call_runs_after_an_error():
    layer, calls = nn.Linear(2, 2), []
    layer.register_forward_hook(lambda *_: calls.append("plain"))
    layer.register_forward_hook(lambda *_: calls.append("always"), always_call=True)
    with pytest.raises(ValueError, match="linear"):
        layer(pydl.ones(3))
    assert calls == ["always"]


@pytest.mark.parametrize("second_needs_gradient", [False, True])
def test_backward_hooks_see_and_change_gradients(second_needs_gradient):
    def story(library):
        layer, seen = mixer(library), []
        a = library.tensor([1.0, 2.0], requires_grad=True)
        b = library.tensor([3.0, 4.0], requires_grad=second_needs_gradient)

        def after(module, grad_input, grad_output):
            seen.append((grad_input, grad_output))
            return grad_input[0] + 1, grad_input[1]

        layer.register_full_backward_pre_hook(lambda module, grad_output: (grad_output[0] * 2, grad_output[1]))
        layer.register_full_backward_hook(after)
        product, shifted = layer(a, b)
        (product + shifted * 5 + a).sum().backward()
        return seen, a.grad, b.grad

    on_both(story)


def test_backward_hook_of_a_first_layer_followed_by_an_in_place_op():
    layer, seen = nn.Linear(1, 2), []
    layer.load_state_dict({"weight": pydl.tensor([[1.0], [-1.0]]), "bias": pydl.zeros(2)})
    layer.register_full_backward_hook(lambda module, grad_input, grad_output: seen.append((grad_input, grad_output)))
    layer(pydl.ones(1)).relu_().sum().backward()
    assert_close(seen, [((None,), (pydl.tensor([1.0, 0.0]),))])


def test_state_hooks_rename_and_forgive_keys():
    model, calls = nn.Sequential(nn.Linear(1, 1)), []

    def rename(old, new):
        return lambda module, state, prefix, *_: state.update({prefix + new: state.pop(prefix + old)})

    model[0].register_state_dict_pre_hook(lambda module, prefix, keep_vars: calls.append(prefix))
    model[0].register_state_dict_post_hook(rename("weight", "kernel"))
    model[0].register_load_state_dict_pre_hook(rename("kernel", "weight"))
    model.register_load_state_dict_post_hook(lambda module, keys: keys.missing_keys.remove("0.bias"))
    assert (list(model.state_dict()), calls) == (["0.bias", "0.kernel"], ["0."])
    state = {"0.kernel": pydl.tensor([[5.0]])}
    model.load_state_dict(state)
    assert (model[0].weight.item(), list(state)) == (5, ["0.kernel"])
