"""Rarely used activations and losses."""

import math

import pydl
from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl._C.nn import elu, leaky_relu
from pydl.nn.functional import _activation
from pydl.nn.functional._reduction import check_target, reduced

__all__ = [
    "celu_", "elu_", "gaussian_nll_loss", "hardtanh_", "leaky_relu_",
    "rrelu", "selu_", "threshold_",
]  # fmt: skip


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
    slopes = pydl.empty_like(input).uniform_(lower, upper)
    return input.copy_(_C._prelu(input.clone(), slopes)) if inplace else _C._prelu(input, slopes)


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
