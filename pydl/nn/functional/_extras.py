"""Rarely used functions, and older names."""

import math
from collections.abc import Sequence

import pydl
from pydl._C import InvalidValueError, Tensor
from pydl._C.nn import avg_pool2d, elu, leaky_relu
from pydl.nn import _checks
from pydl.nn._checks import Ints
from pydl.nn.functional import _activation
from pydl.nn.functional._interpolate import interpolate
from pydl.nn.functional._pooling import avg_pool1d
from pydl.nn.functional._reduction import check_target, reduced

__all__ = [
    "celu_", "channel_shuffle", "elu_", "gaussian_nll_loss", "hardtanh_", "leaky_relu_", "lp_pool1d", "lp_pool2d",
    "pdist", "rrelu", "selu_", "threshold_", "upsample", "upsample_bilinear", "upsample_nearest",
]  # fmt: skip

Factors = float | Sequence[float] | None


def celu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    return _activation.celu(input, alpha, True)


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    return elu(input, alpha, True)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return _activation.hardtanh(input, min_val, max_val, True)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return leaky_relu(input, negative_slope, True)


def selu_(input: Tensor) -> Tensor:
    return _activation.selu(input, True)


def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    return _activation.threshold(input, threshold, value, True)


def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """`leaky_relu` with a random slope for each element in training, and otherwise the mean slope."""
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    slopes = pydl.empty_like(input).uniform_(lower, upper).masked_fill_(input > 0, 1)
    return input.mul_(slopes) if inplace else input * slopes


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Deals the channels of (N, C, ...) out from `groups` groups in turn."""
    if _checks.channel_axis("channel_shuffle", input, 3) % _checks.integer("channel_shuffle", "groups", groups, 1):
        raise InvalidValueError(f"channel_shuffle: {input.size(1)} channels do not divide into {groups} groups")
    return input.unflatten(1, (groups, input.size(1) // groups)).transpose(1, 2).reshape(input.shape)


def _root(means: Tensor, count: int, norm_type: float) -> Tensor:
    # Masking keeps the root's infinite slope at 0 out of the gradient.
    return (means * count).masked_fill(means == 0, 0).pow(1 / norm_type)


def lp_pool1d(
    input: Tensor, norm_type: float, kernel_size: int, stride: Ints | None = None, ceil_mode: bool = False
) -> Tensor:
    """The `norm_type`-th root of the sum of powers in each window of (N, C, L)."""
    return _root(avg_pool1d(input.pow(norm_type), kernel_size, stride, 0, ceil_mode), kernel_size, norm_type)


def lp_pool2d(
    input: Tensor, norm_type: float, kernel_size: Ints, stride: Ints | None = None, ceil_mode: bool = False
) -> Tensor:
    """The `norm_type`-th root of the sum of powers in each window of (N, C, H, W)."""
    count = math.prod(_checks.per_axis("lp_pool2d", "kernel_size", kernel_size, 2, 1))
    return _root(avg_pool2d(input.pow(norm_type), kernel_size, stride, 0, ceil_mode), count, norm_type)


def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The distance of each row of (N, D) from each later one."""
    _checks.axis_count("pdist", input, 2)
    first, second = pydl.triu_indices(len(input), len(input), 1, device=input.device)
    return (input[first] - input[second]).norm(p, 1)


def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """Minus the log-density of `target` under means `input` and variances `var`, which may lack the last axis."""
    check_target("gaussian_nll_loss", input, target)
    variance = var if isinstance(var, Tensor) else pydl.full_like(input, var)
    if variance.shape == input.shape[:-1] != input.shape:
        variance = variance.unsqueeze(-1)
    if variance.ndim != input.ndim or pydl.broadcast_shapes(variance.shape, input.shape) != input.shape:
        raise InvalidValueError(f"gaussian_nll_loss: var {tuple(variance.shape)} does not fit {tuple(input.shape)}")
    if (variance < 0).any():
        raise InvalidValueError("gaussian_nll_loss: var has a negative entry")
    variance = variance + (eps - variance.detach()).clamp(min=0)  # the floor leaves the gradient alone
    losses = (variance.log() + (input - target).square() / variance + (math.log(2 * math.pi) if full else 0)) / 2
    return reduced("gaussian_nll_loss", losses, None, None, reduction)


def upsample(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The old name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Ints | None = None, scale_factor: Factors = None) -> Tensor:
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Ints | None = None, scale_factor: Factors = None) -> Tensor:
    return interpolate(input, size, scale_factor, "bilinear", True)
