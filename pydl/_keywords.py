"""What all the functions of `pydl` share: the keywords `out` and `layout`, and the default device.

Each function is wrapped in a switch of the extension, so a call that uses none of these runs no code of this file.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl._tensor._common import Device
from pydl._tensor.storage import strided

# The functions that make a tensor out of none.
_FACTORIES = {
    "arange", "as_tensor", "asarray", "empty", "eye", "full", "hamming_window", "hann_window", "linspace", "logspace",
    "ones", "rand", "randint", "randn", "randperm", "scalar_tensor", "tensor", "tril_indices", "triu_indices", "zeros",
}  # fmt: skip

_CPU = _C.device("cpu")
_default_devices = [_CPU]  # one more for each open `with device:`
_factories: list[Any] = []


def get_default_device() -> _C.device:
    """Where new tensors and layers go if no `device` is given."""
    return _default_devices[-1]


def set_default_device(device: Device) -> None:
    """Chooses where new tensors and layers go, for all threads; None is the CPU. `with pydl.device(...)` does too."""
    _default_devices[-1] = _CPU if device is None else _C.empty(0, device=device).device
    for factory in _factories:
        factory.always = _default_devices[-1] != _CPU


def or_default(device: _C.device | str | None) -> _C.device | str:
    """`device`, or the default one in place of None."""
    return _default_devices[-1] if device is None else device


def _enter_device(self: _C.device) -> _C.device:
    outer = get_default_device()
    set_default_device(self)
    _default_devices.insert(-1, outer)
    return self


def _exit_device(self: _C.device, *error: object) -> None:
    _default_devices.pop()
    set_default_device(get_default_device())


def _store(op: str, result: Any, out: Any) -> Any:
    if isinstance(result, tuple) and isinstance(out, tuple | list) and len(out) == len(result):
        stored = [_store(op, part, target) for part, target in zip(result, out, strict=True)]
        return getattr(result, "_make", tuple)(stored)
    if not isinstance(result, Tensor) or not isinstance(out, Tensor):
        raise InvalidTypeError(f"{op}: out must be a tensor for each tensor of the result, got {type(out).__name__}")
    if result.grad_fn is not None or (out.requires_grad and _C.is_grad_enabled()):
        raise InvalidValueError(f"{op}: out= cannot be differentiated; leave it out, or use no_grad()")
    if (result.is_floating_point() and not out.is_floating_point()) or (out.dtype is _C.bool is not result.dtype):
        raise InvalidTypeError(f"{op}: a result of {result.dtype} cannot be stored in {out.dtype}")
    out.resize_(result.shape).copy_(result.detach())
    return out.requires_grad_() if result.requires_grad else out


def _call(op: str, function: Callable[..., Any], *args: Any, out: Any = None, layout: Any = None, **kwargs: Any) -> Any:
    if layout not in (None, strided):
        raise InvalidValueError(f"{op}: layout must be pydl.strided, got {layout!r}")
    if op in _FACTORIES:
        if isinstance(out, Tensor):
            kwargs = {"dtype": out.dtype, "device": out.device} | kwargs
        elif kwargs.get("device") is None and not (op.startswith("as") and len(args) > 2):
            kwargs["device"] = get_default_device()
    result = function(*args, **kwargs)
    return result if out is None else _store(op, result, out)


def add_keywords(namespace: dict[str, Any], names: list[str]) -> None:
    """Wraps the functions among `names`."""
    for name in names:
        function = namespace[name]
        if callable(function) and not isinstance(function, type):
            switch = _Switch(function, functools.partial(_call, name, function))
            wrapper = namespace[name] = switch.as_builtin() or switch
            wrapper.__module__ = "pydl"
            if wrapper is switch:
                vars(switch).update(__wrapped__=function, __doc__=function.__doc__, __name__=name, __qualname__=name)
            if name in _FACTORIES:
                _factories.append(switch)


_Switch: Any = _C._Switch
# A built-in function pickles as an attribute of its switch, which for that purpose stands for the package.
_Switch.__reduce__ = lambda self: vars(self).get("__name__") or (importlib.import_module, ("pydl",))
_Switch.__repr__ = lambda self: f"<function pydl.{vars(self).get('__name__', '')}>"
for _name, _method in (("__enter__", _enter_device), ("__exit__", _exit_device)):
    setattr(_C.device, _name, _method)
