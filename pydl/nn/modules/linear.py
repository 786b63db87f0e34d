"""Dense layers."""

from typing import Any

from pydl._C import Tensor
from pydl._C.nn import linear
from pydl.nn import _checks, init
from pydl.nn import functional as F
from pydl.nn.modules.module import Device, DType, Module, new_parameter
from pydl.nn.parameter import Parameter

__all__ = ["Bilinear", "Identity", "Linear"]


class Identity(Module):
    """Returns its input. It takes and ignores any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Module):
    """(..., in_features) to (..., out_features). Weight and bias start uniform within ±1 / sqrt(in_features)."""

    weight: Parameter  # (out_features, in_features)
    bias: Parameter | None
    _shown = ("in_features", "out_features")

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__()
        self.in_features = _checks.integer("Linear", "in_features", in_features, 0)
        self.out_features = _checks.integer("Linear", "out_features", out_features, 0)
        self.weight = new_parameter((self.out_features, self.in_features), device, dtype)
        self.register_parameter("bias", new_parameter((self.out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._fan_in_uniform_(self.weight, self.bias, self.in_features)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


class Bilinear(Module):
    """(..., in1_features) and (..., in2_features) to (..., out_features); starts within ±1 / sqrt(in1_features)."""

    weight: Parameter  # (out_features, in1_features, in2_features)
    bias: Parameter | None
    _shown = ("in1_features", "in2_features", "out_features")

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.in1_features = _checks.integer("Bilinear", "in1_features", in1_features, 1)
        self.in2_features = _checks.integer("Bilinear", "in2_features", in2_features, 0)
        self.out_features = _checks.integer("Bilinear", "out_features", out_features, 0)
        self.weight = new_parameter((self.out_features, self.in1_features, self.in2_features), device, dtype)
        self.register_parameter("bias", new_parameter((self.out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._fan_in_uniform_(self.weight, self.bias, self.in1_features)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"
