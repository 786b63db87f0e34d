"""Reading a module's state into a flat dict, and writing it back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl.nn.modules._hooks import select
from pydl.nn.parameter import Parameter

if TYPE_CHECKING:
    from pydl.nn.modules.module import Module

_EXTRA = "_extra_state"


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` could not match."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def _own_tensors(module: Module) -> Iterator[tuple[str, Tensor]]:
    saved_buffers = (name for name, persistent in module._buffer_names.items() if persistent)
    for name in (*module._parameter_names, *saved_buffers):
        if (tensor := module.__dict__[name]) is not None:
            yield name, tensor


def save(module: Module, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
    for hook in select(module._state_hooks, "pre_save"):
        hook.function(module, prefix, keep_vars)
    for name, tensor in _own_tensors(module):
        state[prefix + name] = tensor if keep_vars else tensor.detach()
    if hasattr(module, "get_extra_state"):
        state[prefix + _EXTRA] = module.get_extra_state()
    for name, child in module._modules.items():
        if child is not None:
            child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
    for hook in select(module._state_hooks, "save"):
        hook.function(module, state, prefix, {})


def load(root: Module, given: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    """Checks everything before it writes anything, so a refused state leaves the module as it was."""
    if not isinstance(given, Mapping):
        raise InvalidTypeError(f"load_state_dict: expected a dict of tensors, not {type(given).__name__}")
    state = dict(given)
    keys = IncompatibleKeys([], [])
    errors: list[str] = []
    writes: list[Callable[[], object]] = []
    modules = list(root.named_modules(remove_duplicate=False))
    for path, module in modules:
        prefix = f"{path}." if path else ""
        for hook in select(module._state_hooks, "pre_load"):
            hook.function(module, state, prefix, {}, strict, *keys, errors)
        for name, tensor in _own_tensors(module):
            key = prefix + name
            if key not in state:
                if name not in module._optional_state:
                    keys.missing_keys.append(key)
            elif problem := _mismatch(key, value := state.pop(key), tensor):
                errors.append(problem)
            else:
                writes.append(partial(_assign, module, name, value) if assign else partial(_copy, tensor, value))
        if hasattr(module, "set_extra_state"):
            if prefix + _EXTRA in state:
                writes.append(partial(module.set_extra_state, state.pop(prefix + _EXTRA)))
            else:
                keys.missing_keys.append(prefix + _EXTRA)
    keys.unexpected_keys.extend(state)

    # A hook that runs after loading may forgive keys, so with one of those the verdict on keys has to wait.
    after = [(hook, module) for _, module in reversed(modules) for hook in select(module._state_hooks, "load")]
    _refuse(root, errors, keys if strict and not after else None)
    for write in writes:
        write()
    for hook, module in after:
        hook.function(module, keys)
    _refuse(root, errors, keys if strict else None)
    return keys


def _mismatch(key: str, value: object, tensor: Tensor) -> str | None:
    if not isinstance(value, Tensor):
        kind = f"{type(value).__module__}.{type(value).__name__}"
        return f'"{key}" must be a pydl.Tensor, not a {kind}; convert it with pydl.tensor.'
    if value.shape != tensor.shape and (value.shape, tensor.shape) != ((1,), ()):
        return f"size mismatch for {key}: the state has {tuple(value.shape)}, the model {tuple(tensor.shape)}."
    return None


def _copy(tensor: Tensor, value: Tensor) -> None:
    tensor.detach().copy_(value.detach().reshape(tensor.shape))


def _assign(module: Module, name: str, value: Tensor) -> None:
    if name in module._parameter_names:
        value = value if isinstance(value, Parameter) else Parameter(value, requires_grad=False)
        value.requires_grad_(module.__dict__[name].requires_grad)
    setattr(module, name, value)


def _refuse(root: Module, errors: list[str], keys: IncompatibleKeys | None) -> None:
    lines = [
        f"{kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in names) + "."
        for kind, names in zip(("Missing", "Unexpected"), keys or ((), ()), strict=True)
        if names
    ]
    if lines or errors:
        heading = f"Error(s) in loading state_dict for {type(root).__name__}:"
        raise InvalidValueError("\n\t".join([heading, *lines, *errors]))
