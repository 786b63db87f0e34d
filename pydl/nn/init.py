"""Initialisers. Each fills a tensor in place, unseen by autograd, and returns it."""

from __future__ import annotations

import math

import numpy as np

from pydl import _C
from pydl._C import Generator, InvalidValueError, Tensor
from pydl.nn import _checks

_LINEAR = ("linear", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
_GAINS = dict.fromkeys((*_LINEAR, "sigmoid"), 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights' spread that suits an activation. `param` is the slope of `leaky_relu`."""
    _checks.one_of("calculate_gain", "nonlinearity", nonlinearity, (*_GAINS, "leaky_relu"))
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise InvalidValueError(f"fan in and fan out need a tensor of 2 or more axes, not {tuple(tensor.shape)}")
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform on [a, b)."""
    tensor.detach().uniform_(a, b, generator=generator)
    return tensor


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Gaussian."""
    tensor.detach().normal_(mean, std, generator=generator)
    return tensor


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Gaussian restricted to [a, b]. The bounds are values, not multiples of `std`."""
    from statistics import NormalDist

    if std <= 0 or a > b:
        raise InvalidValueError(f"trunc_normal_: needs std > 0 and a <= b, not std={std}, a={a}, b={b}")
    # Probabilities are precise near 0 and not near 1, so an interval above the mean is drawn as its mirror image.
    scale = -std if a > mean else std
    low, high = (math.erfc((mean - bound) / scale / math.sqrt(2)) / 2 for bound in (a, b))
    # A draw of exactly 0 would land on a bound, however many deviations away that is.
    draws = _to_numpy(uniform_(_C.empty_like(tensor), generator=generator)).clip(2**-25, 1 - 2**-25)
    quantiles = (low + draws * (high - low)).clip(1e-300, 1 - 2**-53)
    deviations = np.fromiter(map(NormalDist().inv_cdf, quantiles.flat), np.float64, quantiles.size)
    return _assign(tensor, (mean + scale * deviations).clip(a, b))


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Every element `val`."""
    tensor.detach().fill_(val)
    return tensor


def ones_(tensor: Tensor) -> Tensor:
    """Every element 1."""
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """Every element 0."""
    return constant_(tensor, 0)


def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix, which need not be square."""
    _checks.axis_count("eye_", tensor, 2)
    zeros_(tensor).detach().diagonal().fill_(1)
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """A convolution weight (out, in / groups, *kernel) that passes as many channels as it can through unchanged."""
    _checks.axis_count("dirac_", tensor, 3, 4, 5)
    if tensor.shape[0] % _checks.integer("dirac_", "groups", groups, 1):
        raise InvalidValueError(f"dirac_: {tensor.shape[0]} output channels do not divide into {groups} groups")
    centre = zeros_(tensor).detach()[(..., *(size // 2 for size in tensor.shape[2:]))]
    for group in centre.chunk(groups):
        eye_(group)
    return tensor


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform with variance gain² * 2 / (fan in + fan out)."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Gaussian with variance gain² * 2 / (fan in + fan out)."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Uniform with variance calculate_gain(nonlinearity, a)² / fan."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Gaussian with variance calculate_gain(nonlinearity, a)² / fan."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """`gain` times a random matrix with orthonormal rows or columns. Axes after the first count as one."""
    if tensor.ndim < 2:
        raise InvalidValueError(f"orthogonal_: needs a tensor of 2 or more axes, not {tuple(tensor.shape)}")
    draws = _to_numpy(normal_(_C.empty_like(tensor), generator=generator).flatten(1))
    wide = draws.shape[0] < draws.shape[1]
    q, r = np.linalg.qr(draws.T if wide else draws)
    q *= gain * np.sign(np.diagonal(r))  # QR's own choice of signs is biased
    return _assign(tensor, q.T if wide else q)


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """A Gaussian matrix with the fraction `sparsity` of each column set to 0."""
    _checks.axis_count("sparse_", tensor, 2)
    order = uniform_(_C.empty_like(tensor), generator=generator).sort(0).indices
    normal_(tensor, 0.0, std, generator).detach().masked_fill_(order < math.ceil(sparsity * len(tensor)), 0)
    return tensor


# The old names, which fill in place too.
constant, normal, uniform = constant_, normal_, uniform_
dirac, eye, orthogonal, sparse = dirac_, eye_, orthogonal_, sparse_
kaiming_normal, kaiming_uniform = kaiming_normal_, kaiming_uniform_
xavier_normal, xavier_uniform = xavier_normal_, xavier_uniform_


def _fan_in_uniform_(weight: Tensor, bias: Tensor | None, fan_in: int) -> None:
    """The default of linear and convolution layers: uniform within ±1 / sqrt(fan_in)."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    uniform_(weight, -bound, bound)
    if bias is not None:
        uniform_(bias, -bound, bound)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    _checks.one_of("kaiming", "mode", mode.lower(), ("fan_in", "fan_out"))
    fan_in, fan_out = _calculate_fan_in_and_fan_out(tensor)
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(fan_in if mode.lower() == "fan_in" else fan_out, 1))


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True).astype(np.float64)


def _assign(tensor: Tensor, values: np.ndarray) -> Tensor:
    tensor.detach().copy_(_C.tensor(values.reshape(tensor.shape), dtype=tensor.dtype))
    return tensor
