"""Tensor methods that have no function of the same meaning."""

from collections.abc import Callable, Iterator
from typing import Any

from pydl import _C
from pydl._C import Tensor
from pydl._tensor._common import Device, Operand, in_place, method
from pydl._tensor.creation import as_tensor


class RemovableHook:
    """What `register_hook` returns. `remove()`, or the end of a `with` block, takes the hook off."""

    def __init__(self, tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> None:
        self._tensor: Tensor | None = tensor
        self._id = tensor._add_hook(hook)

    def remove(self) -> None:
        if self._tensor is not None:
            self._tensor._remove_hook(self._id)
            self._tensor = None

    def __enter__(self) -> "RemovableHook":
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


@method
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> Any:
    """Calls `hook` with each gradient of this tensor, which a returned tensor replaces. The result has `remove()`."""
    return RemovableHook(self, hook)


@method
def cuda(
    self: Tensor, device: Device = None, non_blocking: bool = False, memory_format: _C.memory_format | None = None
) -> Tensor:
    """This tensor on a GPU."""
    target = f"cuda:{device}" if isinstance(device, int) else device or "cuda"
    return self.to(target, non_blocking=non_blocking, memory_format=memory_format or _C.preserve_format)


@method
def record_stream(self: Tensor, stream: Any) -> None:
    """Keeps this GPU tensor's memory from being reused before `stream`, which did not make it, is done with it."""
    _C.cuda.record_stream(self, stream._native)


@method
def get_device(self: Tensor) -> int:
    """The GPU's index, or -1 on the CPU."""
    return (self.device.index or 0) if self.is_cuda else -1


@method
def pin_memory(self: Tensor) -> Tensor:
    """A speed hint, which pydl does not need: returns this tensor."""
    return self


@method
def is_pinned(self: Tensor) -> bool:
    return False


@method
def is_complex(self: Tensor) -> bool:
    return False


@method
def ndimension(self: Tensor) -> int:
    return self.ndim


@method
def nelement(self: Tensor) -> int:
    return self.numel()


@method
def where(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where `condition` is true, and `other` elsewhere."""
    return _C.where(condition, self, other)


@method
def __reversed__(self: Tensor) -> Iterator[Tensor] | Tensor:
    return self.flip([0]) if self.ndim else self


@method
def __contains__(self: Tensor, element: Operand) -> bool:
    return bool((self == element).any())


@method
def __array_wrap__(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
    return as_tensor(array)


def _nbytes(self: Tensor) -> int:
    return self.numel() * self.element_size()


def _itemsize(self: Tensor) -> int:
    return self.element_size()


def _is_cpu(self: Tensor) -> bool:
    return not self.is_cuda


for _getter in (_nbytes, _itemsize, _is_cpu):
    setattr(Tensor, _getter.__name__.removeprefix("_"), property(_getter))

for _op in (_C.cumsum, _C.cumprod):
    method(in_place(_op))
