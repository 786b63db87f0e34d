"""What programs from before PyTorch 0.4 wrap tensors in."""

import warnings
from typing import Any

from pydl._C import Tensor


class _VariableType(type):
    def __call__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        if volatile:
            warnings.warn("Variable: volatile has no effect; use `with pydl.no_grad():`", stacklevel=2)
        return data.detach().requires_grad_(requires_grad)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableType):
    """`Variable(data, requires_grad=False)` is a new leaf on the same memory. Every tensor is an instance."""
