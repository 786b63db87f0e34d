"""Normalisation of each channel, by layers that can keep running statistics."""

from collections.abc import Callable
from typing import ClassVar

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl._C.nn import batch_norm
from pydl._keywords import or_default
from pydl.nn import _checks, init
from pydl.nn import functional as F
from pydl.nn.modules.module import Device, DType
from pydl.nn.modules.normalization import _Affine

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _NormBase(_Affine):
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None
    _axis_counts: ClassVar[tuple[int, ...]]
    _optional_state = ("num_batches_tracked",)  # many published checkpoints lack it

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        shape = (_checks.integer(type(self).__name__, "num_features", num_features, 0),)
        super().__init__(shape, affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        statistics = {
            "running_mean": (shape, dtype),
            "running_var": (shape, dtype),
            "num_batches_tracked": ((), _C.int64),
        }
        for name, (size, kind) in statistics.items():
            self.register_buffer(
                name, _C.empty(size, device=or_default(device), dtype=kind) if track_running_stats else None
            )
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        for statistic, value in ((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)):
            if statistic is not None:
                init.constant_(statistic, value)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        )


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        return self._normalize(input, batch_norm)

    def _normalize(self, input: Tensor, kernel: Callable[..., Tensor]) -> Tensor:
        if input.ndim not in self._axis_counts:
            _checks.axis_count(type(self).__name__, input, *self._axis_counts)
        mean, variance, count = self.running_mean, self.running_var, self.num_batches_tracked
        if not self.training:
            return kernel(input, mean, variance, self.weight, self.bias, mean is None, 0.0, self.eps)
        if not self.track_running_stats:
            mean = variance = count = None
        momentum = self.momentum
        if momentum is None:
            momentum = 0.0 if count is None else 1 / (int(count) + 1)
        output = kernel(input, mean, variance, self.weight, self.bias, True, momentum, self.eps)
        if count is not None:
            count.add_(1)
        return output


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of (N, C) or (N, C, L) over the batch; in `eval()`, by the running statistics.

    `momentum=None` makes those the plain average over all batches.
    """

    _axis_counts = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (N, C, H, W) over the batch; in `eval()`, by the running statistics.

    `momentum=None` makes those the plain average over all batches.
    """

    _axis_counts = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of (N, C, D, H, W) over the batch; in `eval()`, by the running statistics."""

    _axis_counts = (5,)


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        if momentum is None and track_running_stats:
            raise InvalidValueError(f"{type(self).__name__}: track_running_stats needs a momentum, not None")

    def forward(self, input: Tensor) -> Tensor:
        _checks.axis_count(type(self).__name__, input, *self._axis_counts)
        batched = input.ndim == self._axis_counts[1]
        output = F.instance_norm(
            input if batched else input.unsqueeze(0),
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            self.momentum or 0.0,
            self.eps,
        )
        return output if batched else output.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample of (N, C, L) or (C, L)."""

    _axis_counts = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each sample of (N, C, H, W) or (C, H, W)."""

    _axis_counts = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each sample of (N, C, D, H, W) or (C, D, H, W)."""

    _axis_counts = (4, 5)
