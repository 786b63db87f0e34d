"""Normalisations within each sample."""

import math

from pydl._C import InvalidValueError, Tensor
from pydl._C.nn import avg_pool2d, batch_norm, group_norm, rms_norm
from pydl.nn import _checks

__all__ = ["group_norm", "instance_norm", "local_response_norm", "rms_norm"]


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
    for name, vector in (
        ("running_mean", running_mean),
        ("running_var", running_var),
        ("weight", weight),
        ("bias", bias),
    ):
        if vector is not None:
            _checks.per_channel("instance_norm", name, vector, input)
    output = group_norm(input, max(channels, 1), weight, bias, eps)
    for running, measure in ((running_mean, Tensor.mean), (running_var, Tensor.var)):
        if running is not None and input.numel():
            running.detach().mul_(1 - momentum).add_(measure(input.detach().flatten(2), 2).mean(0), alpha=momentum)
    return output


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
