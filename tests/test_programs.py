"""PyTorch programs run with only their imports changed, and follow PyTorch's losses.

The two libraries have different random streams. So both get their random tensors from one NumPy generator, a module
gets PyTorch's weights when it is first called, and dropout is off.
"""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pydl

PROGRAMS = Path(__file__).parent / "programs"
WITH_OPTIONS = [f"word_language_model --model {kind}" for kind in ("GRU --tied", "RNN_RELU", "Transformer")]


def share_random_numbers(lib, patch):
    rng, tensor = np.random.default_rng(0), lib.tensor

    def replace_values(name, draw):
        original = getattr(lib, name)

        def function(*args, **options):
            result = original(*args, **options)
            if sys._getframe(1).f_globals["__name__"] != "__main__":  # the library's own draw, such as a seed
                return result
            return result.copy_(tensor(np.asarray(draw(tuple(result.shape), *args))))

        patch.setattr(lib, name, function)

    replace_values("rand", lambda shape, *_: rng.random(shape))
    replace_values("randn", lambda shape, *_: rng.standard_normal(shape))
    replace_values("randn_like", lambda shape, *_: rng.standard_normal(shape))
    replace_values("randint", lambda shape, *args: rng.integers(*args[:-1], size=shape))

    def sample(self):
        totals = np.cumsum(self.probs.detach().numpy(), -1)
        return tensor(np.asarray((totals < rng.random()).sum(-1)))

    def split(dataset, lengths):
        parts = np.split(rng.permutation(len(dataset)), np.cumsum(lengths)[:-1])
        return [lib.utils.data.Subset(dataset, part.tolist()) for part in parts]

    patch.setattr(lib.distributions.Categorical, "sample", sample)
    patch.setattr(lib.utils.data, "random_split", split)
    patch.setattr(lib.utils.data.RandomSampler, "__iter__", lambda self: iter(rng.permutation(len(self)).tolist()))


def share_weights(lib, patch, weights):
    """PyTorch's run appends each model's first state to `weights`, and pydl's run takes them out again."""
    call, seen = lib.nn.Module.__call__, set()

    def first_call(model, *args, **options):
        if model not in seen:
            seen.update(model.modules())
            for module in model.modules():
                for name in ("p", "dropout"):
                    if isinstance(getattr(module, name, None), float):
                        setattr(module, name, 0.0)
            if lib is torch:
                weights.append({key: value.numpy().copy() for key, value in model.state_dict().items()})
            else:
                model.load_state_dict({key: pydl.tensor(value) for key, value in weights.pop(0).items()})
        return call(model, *args, **options)

    dropout = lib.nn.functional.dropout
    patch.setattr(lib.nn.functional, "dropout", lambda input, p=0.5, *args, **options: dropout(input, 0.0))
    patch.setattr(lib.nn.Module, "__call__", first_call)


def losses_of(lib, command, weights):
    name, *arguments = command.split()
    path = PROGRAMS / f"{name}.py"
    source = re.sub(r"^(import|from) torch\b", rf"\1 {lib.__name__}", path.read_text(), flags=re.M)
    source = re.sub(r"^import pydl$", "import pydl as torch", source, flags=re.M)
    losses, backward = [], lib.Tensor.backward

    def record(loss, **options):
        if not options:  # under a default device, PyTorch calls the method again with all of them
            losses.append(loss.item())
        backward(loss, **options)

    with pytest.MonkeyPatch.context() as patch:
        share_random_numbers(lib, patch)
        share_weights(lib, patch, weights)
        patch.setattr(lib.Tensor, "backward", record)
        patch.setattr(sys, "argv", [name, *arguments])
        try:
            exec(compile(source, str(path), "exec"), {"__name__": "__main__"})
        finally:
            lib.set_default_device(None)
            lib.use_deterministic_algorithms(False)
    return losses


@pytest.mark.filterwarnings("ignore:::torch")
@pytest.mark.parametrize("command", [path.stem for path in sorted(PROGRAMS.glob("*.py"))] + WITH_OPTIONS)
def test_a_program_follows_pytorchs_loss(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The programs take a GPU if they see one, and the oracle has none.
    for module in (pydl.cuda, pydl.accelerator, torch.cuda, torch.accelerator):
        monkeypatch.setattr(module, "is_available", lambda: False)
    monkeypatch.setattr(pydl.cuda, "device_count", lambda: 0)
    weights = []
    expected = losses_of(torch, command, weights)
    assert len(set(expected)) >= 8
    np.testing.assert_allclose(losses_of(pydl, command, weights), expected, rtol=1e-3, atol=1e-4)
    assert not weights
