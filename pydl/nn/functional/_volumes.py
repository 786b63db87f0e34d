"""Convolution and pooling of volumes (N, C, D, H, W) or (C, D, H, W), on the kernels for images."""

from collections.abc import Callable, Sequence

from pydl._C import InvalidValueError, Tensor
from pydl._C.nn import adaptive_avg_pool2d, avg_pool2d, conv2d, max_pool2d
from pydl.nn import _checks
from pydl.nn._checks import Ints
from pydl.nn.functional._padding import pad

__all__ = ["adaptive_avg_pool3d", "avg_pool3d", "conv3d", "max_pool3d"]


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves with weight (out_channels, C / groups, kd, kh, kw). The slices under a window become channels."""
    _checks.axis_count("conv3d", input, 4, 5)
    if input.ndim == 4:
        return conv3d(input.unsqueeze(0), weight, bias, stride, padding, dilation, groups).squeeze(0)
    if weight.ndim != 5 or weight.size(1) * groups != input.size(1):
        raise InvalidValueError(
            f"conv3d: weight {tuple(weight.shape)} in {groups} groups does not fit input {tuple(input.shape)}"
        )
    step, *steps = _checks.per_axis("conv3d", "stride", stride, 3, 1)
    gap, *gaps = _checks.per_axis("conv3d", "dilation", dilation, 3, 1)
    span = (weight.size(2) - 1) * gap + 1
    if not isinstance(padding, str):
        border, *padding = _checks.per_axis("conv3d", "padding", padding, 3, 0)
        total = 2 * border
    elif padding == "same" and step > 1:
        raise InvalidValueError(f"conv3d: padding='same' needs stride 1, not {stride}")
    else:
        total = span - 1 if padding == "same" else 0
    if input.size(2) + total < span:
        raise InvalidValueError(f"conv3d: a kernel of depth {span} does not fit input {tuple(input.shape)}")
    windows = pad(input, (0, 0, 0, 0, total // 2, total - total // 2)).unfold(2, span, step)[..., ::gap]
    images = windows.permute(0, 2, 1, 5, 3, 4).flatten(2, 3).flatten(0, 1)
    output = conv2d(images, weight.flatten(1, 2), bias, steps, padding, gaps, groups)
    return output.unflatten(0, (len(input), windows.size(2))).transpose(1, 2).contiguous()


def _in_turn(op: str, input: Tensor, planes: Callable[[Tensor], Tensor], depth: Callable[[Tensor], Tensor]) -> Tensor:
    """Pools each plane, and then images whose rows are the pooled planes."""
    _checks.axis_count(op, input, 4, 5)
    pooled = planes(input.flatten(-4, -3)).unflatten(-3, input.shape[-4:-2])
    return depth(pooled.flatten(-2)).unflatten(-1, pooled.shape[-2:])


def _windows(
    op: str, kernel_size: Ints, stride: Ints | None, padding: Ints, dilation: Ints = 1
) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
    """These four for the planes, and for the depth."""
    options = {"kernel_size": kernel_size, "stride": stride or kernel_size, "padding": padding, "dilation": dilation}
    least = [1, 1, 0, 1]
    sizes = [_checks.per_axis(op, *option, 3, low) for option, low in zip(options.items(), least, strict=True)]
    return [size[1:] for size in sizes], [(size[0], low) for size, low in zip(sizes, least, strict=True)]


def max_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """The largest value of each window."""
    if return_indices:
        raise NotImplementedError("max_pool3d: return_indices is not supported")

    def pool(window: Sequence[tuple[int, ...]]) -> Callable[[Tensor], Tensor]:
        return lambda x: max_pool2d(x, window[0], window[1], window[2], window[3], ceil_mode)

    return _in_turn("max_pool3d", input, *map(pool, _windows("max_pool3d", kernel_size, stride, padding, dilation)))


def avg_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window, or its sum over `divisor_override`."""

    def pool(window: Sequence[tuple[int, ...]], divisor: int | None) -> Callable[[Tensor], Tensor]:
        return lambda x: avg_pool2d(x, window[0], window[1], window[2], ceil_mode, count_include_pad, divisor)

    planes, depth = _windows("avg_pool3d", kernel_size, stride, padding)
    return _in_turn("avg_pool3d", input, pool(planes, divisor_override), pool(depth, divisor_override and 1))


def adaptive_avg_pool3d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """Averages down to `output_size`. A size of None keeps the input's."""
    depth, *plane = [output_size] * 3 if isinstance(output_size, int) else output_size
    return _in_turn(
        "adaptive_avg_pool3d",
        input,
        lambda x: adaptive_avg_pool2d(x, plane),
        lambda x: adaptive_avg_pool2d(x, (depth, None)),
    )
