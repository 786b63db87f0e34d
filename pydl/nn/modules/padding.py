"""Padding layers. `padding` is one amount for all sides, (left, right), or (left, right, top, bottom)."""

from typing import ClassVar

from pydl._C import Tensor
from pydl.nn import _checks
from pydl.nn import functional as F
from pydl.nn._checks import Ints
from pydl.nn.modules.module import Module

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ZeroPad1d",
    "ZeroPad2d",
]


class _Pad(Module):
    _axes: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: Ints) -> None:
        super().__init__()
        self.padding = _checks.per_axis(type(self).__name__, "padding", padding, 2 * self._axes)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding) if self.value is None else f"padding={self.padding}, value={self.value}"


class _ConstantPad(_Pad):
    def __init__(self, padding: Ints, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Pads the last axis with zeros."""

    _axes = 1


class ZeroPad2d(_Pad):
    """Pads the last two axes with zeros."""

    _axes = 2


class ConstantPad1d(_ConstantPad):
    """Pads the last axis with `value`."""

    _axes = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two axes with `value`."""

    _axes = 2


class ReflectionPad1d(_Pad):
    """Pads the last axis with a mirror image that does not repeat the edge."""

    _axes = 1
    _mode = "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two axes with a mirror image that does not repeat the edge."""

    _axes = 2
    _mode = "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last axis with copies of the edge."""

    _axes = 1
    _mode = "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two axes with copies of the edge."""

    _axes = 2
    _mode = "replicate"


class CircularPad1d(_Pad):
    """Pads the last axis with values from the opposite side."""

    _axes = 1
    _mode = "circular"


class CircularPad2d(_Pad):
    """Pads the last two axes with values from the opposite side."""

    _axes = 2
    _mode = "circular"
