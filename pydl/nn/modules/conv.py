"""Convolution layers. Inputs are (N, C, ...), or one sample (C, ...)."""

from collections.abc import Sequence
from typing import Any, ClassVar

from pydl._C import InvalidValueError, Tensor
from pydl._C.nn import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from pydl.nn import _checks, init
from pydl.nn import functional as F
from pydl.nn._checks import Ints
from pydl.nn.modules.module import Device, DType, Module, new_parameter
from pydl.nn.parameter import Parameter

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d"]


class _ConvNd(Module):
    """Weight and bias start uniform within ±1 / sqrt(the number of elements of weight[0])."""

    weight: Parameter
    bias: Parameter | None
    padding: Any  # a tuple, or "same" or "valid"
    transposed: ClassVar[bool] = False
    _axes: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        op, axes = type(self).__name__, self._axes
        self.in_channels = _checks.integer(op, "in_channels", in_channels, 0)
        self.out_channels = _checks.integer(op, "out_channels", out_channels, 0)
        self.kernel_size = _checks.per_axis(op, "kernel_size", kernel_size, axes, 1)
        self.stride = _checks.per_axis(op, "stride", stride, axes, 1)
        self.dilation = _checks.per_axis(op, "dilation", dilation, axes, 1)
        self.output_padding = (0,) * axes
        self.groups = _checks.integer(op, "groups", groups, 1)
        for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
            if channels % groups:
                raise InvalidValueError(f"{op}: {name} ({channels}) must be divisible by groups ({groups})")

        if isinstance(padding, str) and not self.transposed:
            _checks.one_of(op, "padding", padding, ("same", "valid"))
            if padding == "same" and max(self.stride) > 1:
                raise InvalidValueError(f"{op}: padding='same' needs stride 1, not {stride}")
            self.padding = padding
        else:
            self.padding = _checks.per_axis(op, "padding", padding, axes, 0)
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        _checks.one_of(op, "padding_mode", padding_mode, modes)
        self.padding_mode = padding_mode

        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = new_parameter((first, second // groups, *self.kernel_size), device, dtype)
        self.register_parameter("bias", new_parameter((self.out_channels,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._fan_in_uniform_(self.weight, self.bias, init._calculate_fan_in_and_fan_out(self.weight)[0])

    def _padded(self, input: Tensor) -> Tensor:
        """The input with its border filled as `padding_mode` says."""
        if isinstance(self.padding, str):
            same = self.padding == "same"
            totals = [(size - 1) * gap * same for size, gap in zip(self.kernel_size, self.dilation, strict=True)]
        else:
            totals = [2 * amount for amount in self.padding]
        amounts = [side for total in reversed(totals) for side in (total // 2, total - total // 2)]
        return F.pad(input, amounts, self.padding_mode)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._axes, (1,) * self._axes
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}"
            + self._changed(padding=zeros, dilation=ones, output_padding=zeros, groups=1)
            + (", bias=False" if self.bias is None else "")
            + self._changed(padding_mode="zeros")
        )


class Conv1d(_ConvNd):
    """(N, in_channels, L) to (N, out_channels, L'), with weight (out_channels, in_channels / groups, k)."""

    _axes = 1

    def forward(self, input: Tensor) -> Tensor:
        if self.padding_mode == "zeros":
            return conv1d(input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
        return conv1d(self._padded(input), self.weight, self.bias, self.stride, 0, self.dilation, self.groups)


class Conv2d(_ConvNd):
    """(N, in_channels, H, W) to (N, out_channels, H', W'), with weight (out_channels, in_channels / groups, kh, kw)."""

    _axes = 2

    def forward(self, input: Tensor) -> Tensor:
        if self.padding_mode == "zeros":
            return conv2d(input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
        return conv2d(self._padded(input), self.weight, self.bias, self.stride, 0, self.dilation, self.groups)


class Conv3d(_ConvNd):
    """(N, in_channels, D, H, W) to (N, out_channels, D', H', W')."""

    _axes = 3

    def forward(self, input: Tensor) -> Tensor:
        input, padding = (input, self.padding) if self.padding_mode == "zeros" else (self._padded(input), 0)
        return F.conv3d(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        op = type(self).__name__
        self.output_padding = _checks.per_axis(op, "output_padding", output_padding, self._axes, 0)
        if any(
            extra >= max(rest) for extra, *rest in zip(self.output_padding, self.stride, self.dilation, strict=True)
        ):
            raise InvalidValueError(
                f"{op}: output_padding {output_padding} must be below stride {stride} or dilation {dilation}"
            )

    def _output_padding(self, input: Tensor, output_size: Sequence[int] | None) -> tuple[int, ...]:
        if output_size is None:
            return self.output_padding
        op, axes = type(self).__name__, self._axes
        _checks.axis_count(op, input, axes + 1, axes + 2)
        _checks.one_of(op, "the length of output_size", len(output_size), (axes, input.ndim))
        extras = []
        for axis in range(-axes, 0):
            stride, span = self.stride[axis], (self.kernel_size[axis] - 1) * self.dilation[axis] + 1
            least = (input.shape[axis] - 1) * stride - 2 * self.padding[axis] + span
            if not least <= output_size[axis] < least + stride:
                raise InvalidValueError(
                    f"{op}: output_size asks for {output_size[axis]} on axis {axis}, but input {tuple(input.shape)} "
                    f"can give only {least} to {least + stride - 1}"
                )
            extras.append(output_size[axis] - least)
        return tuple(extras)


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of `Conv1d`, with weight (in_channels, out_channels / groups, k)."""

    _axes = 1

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self._output_padding(input, output_size)
        return conv_transpose1d(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of `Conv2d`, with weight (in_channels, out_channels / groups, kh, kw)."""

    _axes = 2

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self._output_padding(input, output_size)
        return conv_transpose2d(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )
