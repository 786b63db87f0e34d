"""Modules around another module."""

import warnings
from collections.abc import Sequence
from typing import Any

import pydl
from pydl._C import Tensor
from pydl.nn.modules.module import Device, Module

__all__ = ["DataParallel"]


class DataParallel(Module):
    """Runs `module` on one device: the first of `device_ids` if there is a GPU, and otherwise the CPU.

    Its state's keys start with "module.". `parallel.DistributedDataParallel` is what uses several devices.
    """

    def __init__(
        self, module: Module, device_ids: Sequence[Any] | None = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        count = pydl.cuda.device_count()
        self.device_ids = list(range(count) if device_ids is None or not count else device_ids)
        if len(self.device_ids) > 1:
            warnings.warn("DataParallel uses only the first GPU; DistributedDataParallel uses all", stacklevel=2)
        self.output_device, self.dim = output_device, dim
        self.module = module.to(self.device_ids[0]) if self.device_ids else module

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if not self.device_ids:
            return self.module(*inputs, **kwargs)
        inputs, kwargs = _moved((inputs, kwargs), self.device_ids[0])
        output = self.module(*inputs, **kwargs)
        return output if self.output_device is None else _moved(output, self.output_device)


def _moved(value: Any, device: Device | int) -> Any:
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return value.to(device) if hasattr(value, "to") else type(value)(*_moved(list(value), device))
    if type(value) in (list, tuple):
        return type(value)(_moved(item, device) for item in value)
    if type(value) is dict:
        return {key: _moved(item, device) for key, item in value.items()}
    return value.to(device) if isinstance(value, Tensor) else value
