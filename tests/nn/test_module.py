import copy
import gc
import pickle
import weakref

import pytest
import torch

import pydl
from pydl import nn
from tests.oracle import assert_close


def tangled(library):
    """A model with a tied weight, a child held twice, an absent bias and both kinds of buffer."""
    nn = library.nn
    model = nn.Sequential(nn.Embedding(5, 3), nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), nn.Linear(3, 5, False))
    model[2].weight = model[0].weight
    model[0].again = model[1][0]
    model.scale = nn.Parameter(library.ones(1))
    model.register_buffer("mask", library.ones(2), persistent=False)
    model.steps = nn.Buffer(library.tensor(3))
    return model


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("named_parameters", {}),
        ("named_parameters", {"recurse": False, "prefix": "m"}),
        ("named_parameters", {"remove_duplicate": False}),
        ("named_buffers", {"prefix": "m"}),
        ("named_modules", {}),
        ("named_modules", {"remove_duplicate": False}),
        ("named_children", {}),
    ],
)
def test_walks_match_pytorch(method, options):
    ours, theirs = ([name for name, _ in getattr(tangled(library), method)(**options)] for library in (pydl, torch))
    assert ours == theirs


def test_apply_goes_children_first():
    ours, theirs = [], []
    tangled(pydl).apply(lambda module: ours.append(type(module).__name__))
    tangled(torch).apply(lambda module: theirs.append(type(module).__name__))
    assert ours == theirs


def test_assignment_registers_replaces_and_removes():
    layer = nn.Linear(2, 2, bias=False)
    layer.extra = 1
    layer.extra = layer.bias = nn.Parameter(pydl.ones(2))
    layer.weight = None
    assert list(dict(layer.named_parameters(remove_duplicate=False))) == ["bias", "extra"]
    del layer.extra
    layer.extra = pydl.ones(2)
    assert list(layer.state_dict()) == ["bias"]
    layer._modules["child"] = nn.ReLU()
    assert list(layer.children()) == [layer.child]


def test_buffer_stays_a_buffer_when_assigned():
    model = tangled(pydl)
    model.mask = pydl.zeros(2)
    model.steps += 1
    assert model.get_buffer("mask").tolist() == [0, 0]
    assert "mask" not in model.state_dict()
    assert model.state_dict()["steps"].item() == 4


def test_wrong_assignments():
    model = tangled(pydl)
    with pytest.raises(TypeError, match="Parameter"):
        model.scale = pydl.ones(1)
    with pytest.raises(TypeError, match="Tensor"):
        model.mask = 3
    with pytest.raises(TypeError, match="Module"):
        model[0].again = pydl.relu
    for name in ("a.b", "", "scale", "forward", "training"):
        with pytest.raises(KeyError):
            model.register_buffer(name, pydl.ones(1))
    with pytest.raises(TypeError, match="list"):
        nn.Parameter([1.0])
    with pytest.raises(NotImplementedError, match="forward"):
        nn.Module()(1)


def test_forgotten_super_init():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match="__init__"):
        Forgetful()


def test_dotted_paths():
    model = tangled(pydl)
    assert model.get_parameter("1.0.bias") is model[1][0].bias
    model.set_submodule("1.1", nn.ReLU(), strict=True)
    assert isinstance(model.get_submodule("1.1"), nn.ReLU)
    with pytest.raises(AttributeError, match="no module 'weight'"):
        model.get_submodule("0.weight")


def test_modes_and_gradients():
    model = tangled(pydl)
    assert not any(module.training for module in model.eval().modules())
    assert all(module.training for module in model.train().modules())
    model(pydl.tensor([1, 2])).square().sum().backward()
    model.zero_grad(set_to_none=False)
    assert not model[0].weight.grad.any()
    model.zero_grad()
    assert model[0].weight.grad is None
    assert not model.requires_grad_(False)(pydl.tensor([1, 2])).requires_grad


def test_conversion_keeps_identity_ties_and_integers():
    model = tangled(pydl)
    model[0].register_buffer("mask", model.mask)
    weight = model[0].weight
    model(pydl.tensor([1, 2])).square().sum().backward()
    gradient = weight.grad.double()
    assert model.double() is model
    assert model[2].weight is weight
    assert model[0].mask is model.mask
    assert (weight.dtype, model.mask.dtype, model.steps.dtype) == (pydl.float64, pydl.float64, pydl.int64)
    assert_close(weight.grad, gradient)
    model(pydl.tensor([1, 2])).sum().backward()
    for arguments in [(pydl.ones(1),), (pydl.float32,), ("cpu", pydl.float32), (pydl.device("cpu"), pydl.float32)]:
        assert model.double().to(*arguments).cpu().scale.dtype == pydl.float32
    with pytest.raises(TypeError, match="floating"):
        model.to(pydl.int64)


def test_channels_last_model_gives_the_same_results(device):
    model, x = nn.Conv2d(3, 4, 3).to(device), pydl.randn(2, 3, 5, 5, device=device)
    other = copy.deepcopy(model).to(memory_format=pydl.channels_last)
    assert other.weight.stride() == (27, 1, 9, 3)
    for each in (model, other):
        each(x).square().sum().backward()
    assert_close(other.weight.grad, model.weight.grad, atol=1e-4)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_independent_and_keep_ties(duplicate):
    model = tangled(pydl).eval()
    model.scale.requires_grad_(False).note = "frozen"
    twin = duplicate(model)
    assert_close(twin.state_dict(), model.state_dict())
    assert twin[2].weight is twin[0].weight
    assert (type(twin.scale), twin.scale.requires_grad, twin.scale.note) == (nn.Parameter, False, "frozen")
    assert not twin.training
    nn.init.zeros_(twin[0].weight)
    assert model[0].weight.any()


def test_shallow_copy_has_its_own_members():
    layer = nn.Linear(2, 2)
    twin = copy.copy(layer)
    twin.extra = nn.Parameter(pydl.ones(1))
    assert twin.weight is layer.weight
    assert list(layer.state_dict()) == ["weight", "bias"]


def test_model_is_freed_without_the_cycle_collector():
    model = tangled(pydl)
    model(pydl.tensor([1, 2]))
    reference = weakref.ref(model[1][1])
    gc.disable()
    try:
        del model
        assert reference() is None
    finally:
        gc.enable()


def test_parameter():
    data = pydl.ones(2)
    parameter = nn.Parameter(data)
    assert (parameter.is_leaf, parameter.requires_grad, data.requires_grad) == (True, True, False)
    assert parameter.data_ptr() == data.data_ptr()
    assert type(parameter * 2) is pydl.Tensor
    assert repr(parameter) == repr(torch.nn.Parameter(torch.ones(2)))


def test_repr_matches_pytorch():
    def make(nn):
        return nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1, groups=2, bias=False, padding_mode="reflect", dilation=2),
            nn.ConvTranspose2d(1, 2, 3, 2, 1, 1),
            nn.ModuleList([nn.ReLU(True), nn.ReLU(True), nn.LeakyReLU(0.2, True), nn.ReLU(), nn.GELU()]),
            nn.ModuleDict({"b": nn.BatchNorm2d(3), "a": nn.LayerNorm(3), "c": nn.GroupNorm(1, 3)}),
            nn.Sequential(nn.MaxPool2d(2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d((1, 1)), nn.Flatten()),
            nn.Sequential(nn.Embedding(3, 2, padding_idx=0), nn.Linear(2, 3), nn.Dropout(), nn.Softmax(1)),
            nn.Sequential(nn.Upsample(scale_factor=2), nn.LocalResponseNorm(2), nn.ZeroPad2d(1), nn.MSELoss()),
        )

    assert repr(make(nn)) == repr(make(torch.nn))


class TestState:
    def test_keys_match_pytorch(self):
        assert list(tangled(pydl).state_dict(prefix="m.")) == list(tangled(torch).state_dict(prefix="m."))

    def test_round_trip_keeps_ties(self):
        source, target = tangled(pydl), tangled(pydl)
        source(pydl.tensor([1, 2]))
        assert repr(target.load_state_dict(source.state_dict())) == "<All keys matched successfully>"
        assert_close(target.state_dict(), source.state_dict())
        assert target[2].weight is target[0].weight
        assert target[0].weight.data_ptr() != source[0].weight.data_ptr()

    def test_refusal_lists_every_cause_and_changes_nothing(self):
        model, state = tangled(pydl), tangled(pydl).state_dict()
        before = copy.deepcopy(model.state_dict())
        state |= {"stray": state.pop("scale"), "1.1.bias": pydl.ones(4), "1.1.weight": [1.0]}
        with pytest.raises(RuntimeError) as error:
            model.load_state_dict(state)
        for part in (
            'Missing key(s) in state_dict: "scale"',
            'Unexpected key(s) in state_dict: "stray"',
            "size mismatch for 1.1.bias",
            '"1.1.weight" must be',
        ):
            assert part in str(error.value)
        assert_close(model.state_dict(), before)

    def test_lenient_loading(self):
        layer = nn.Linear(1, 1)
        result = layer.load_state_dict({"bias": pydl.tensor([3.0], dtype=pydl.float64), "stray": 1}, strict=False)
        assert (result.missing_keys, result.unexpected_keys) == (["weight"], ["stray"])
        assert_close(layer.bias, pydl.tensor([3.0]))
        with pytest.raises(RuntimeError, match="size mismatch"):
            layer.load_state_dict({"bias": pydl.ones(2)}, strict=False)
        with pytest.raises(TypeError, match="str"):
            layer.load_state_dict("model.safetensors")

    def test_batch_count_may_be_absent(self):
        state = nn.BatchNorm1d(2).state_dict()
        del state["num_batches_tracked"]
        assert nn.BatchNorm1d(2).load_state_dict(state) == ([], [])

    def test_assign_adopts_the_tensors(self):
        layer, state = nn.Linear(2, 2), nn.Linear(2, 2).double().state_dict()
        layer.load_state_dict(state, assign=True)
        assert layer.weight.data_ptr() == state["weight"].data_ptr()
        assert layer.weight.requires_grad

    def test_extra_state(self):
        class Counter(nn.Module):
            count = 0

            def get_extra_state(self):
                return self.count

            def set_extra_state(self, state):
                self.count = state

        model = nn.Sequential(Counter())
        model.load_state_dict({"0._extra_state": 7})
        assert model.state_dict() == {"0._extra_state": 7}
