"""Normalisations that are composed from the layer norm and pooling kernels."""

import math
from collections.abc import Sequence

from pydl._C import InvalidValueError, Tensor
from pydl._C.nn import avg_pool2d, batch_norm, layer_norm
from pydl.nn import _checks

__all__ = ["group_norm", "instance_norm", "local_response_norm", "rms_norm"]


def _normalize_groups(
    op: str, input: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    size = math.prod(input.shape[1:]) // groups
    output = layer_norm(input.reshape(len(input), groups, size), (size,), None, None, eps).reshape(input.shape)
    if weight is None and bias is None:
        return output
    for name, vector in (("weight", weight), ("bias", bias)):
        if vector is not None:
            _checks.per_channel(op, name, vector, input)
    # With a mean of 0 and a variance of 1, this scales and shifts each channel in one pass, as does its gradient.
    zeros = input.new_zeros(input.shape[1])
    return batch_norm(output, zeros, zeros, weight, bias, False, 0.0, 1.0)


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalises each group of channels of each sample of (N, C, ...). `weight` and `bias` are (C,)."""
    if _checks.channel_axis("group_norm", input) % _checks.integer("group_norm", "num_groups", num_groups, 1):
        raise InvalidValueError(
            f"group_norm: the channels of {tuple(input.shape)} do not divide into {num_groups} groups"
        )
    return _normalize_groups("group_norm", input, num_groups, weight, bias, eps)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel of each sample of (N, C, ...), and updates the running statistics (C,) if given."""
    channels = _checks.channel_axis("instance_norm", input, 3)
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    if math.prod(input.shape[2:]) == 1:
        raise InvalidValueError(
            f"instance_norm: needs more than one value a channel, but input is {tuple(input.shape)}"
        )
    output = _normalize_groups("instance_norm", input, max(channels, 1), weight, bias, eps)
    for name, running, measure in (
        ("running_mean", running_mean, Tensor.mean),
        ("running_var", running_var, Tensor.var),
    ):
        if running is not None and input.numel():
            _checks.per_channel("instance_norm", name, running, input)
            running.detach().mul_(1 - momentum).add_(measure(input.detach().flatten(2), 2).mean(0), alpha=momentum)
    return output


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divides the last axes of (..., *normalized_shape) by their root mean square. `eps` defaults to the dtype's."""
    shape = tuple(normalized_shape)
    if not shape or input.shape[-len(shape) :] != shape:
        raise InvalidValueError(f"rms_norm: input {tuple(input.shape)} does not end in normalized_shape {shape}")
    if weight is not None and weight.shape != shape:
        raise InvalidValueError(f"rms_norm: weight has shape {tuple(weight.shape)}, not normalized_shape {shape}")
    if eps is None:
        eps = 2.0**-52 if input.dtype.itemsize == 8 else 2.0**-23
    output = input * (input.square().mean(tuple(range(-len(shape), 0)), keepdim=True) + eps).rsqrt()
    return output if weight is None else output * weight


def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divides (N, C, ...) by (k + alpha * the mean square over `size` neighbouring channels) ** beta."""
    channels = _checks.channel_axis("local_response_norm", input, 3)
    _checks.integer("local_response_norm", "size", size, 1)
    if input.numel() == 0:
        return input
    # Pixels take the place of channels, so the kernel's vectors run along memory and its window along the channels.
    squares = input.flatten(2).square().transpose(1, 2).unsqueeze(3)
    means = avg_pool2d(squares, (size, 1), 1, (size // 2, 0))[:, :, :channels, 0]
    return input * (means.transpose(1, 2).reshape(input.shape) * alpha + k).pow(-beta)
