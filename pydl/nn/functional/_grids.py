"""Reading images at computed positions, as a spatial transformer does. Positions are (x, y), each from -1 to 1."""

from collections.abc import Sequence

import pydl
from pydl._C import InvalidValueError, Tensor
from pydl.nn import _checks

__all__ = ["affine_grid", "grid_sample"]


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The positions (N, H, W, 2) to which the maps `theta` (N, 2, 3) take the pixels of images of size (N, C, H, W)."""
    if len(size) != 4 or theta.shape != (size[0], 2, 3):
        raise InvalidValueError(f"affine_grid: size {tuple(size)} must be (N, C, H, W), and theta (N, 2, 3)")
    y, x = (
        (2 * pydl.arange(n, dtype=theta.dtype, device=theta.device) - (n - 1)) / max(n - bool(align_corners), 1)
        for n in size[2:]
    )
    across, down, shift = theta[:, None, None].unbind(-1)
    return x[:, None] * across + y[:, None, None] * down + shift


def _pixels(position: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    span, start = (size - 1, 0.0) if align_corners else (size, -0.5)
    offset = (position + 1) * (span / 2)
    if padding_mode == "reflection" and span:
        offset = span - (offset % (2 * span) - span).abs()
    return offset + start if padding_mode == "zeros" else (offset + start).clamp(0, size - 1)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The values (N, C, H', W') of images (N, C, H, W) at the positions `grid` (N, H', W', 2)."""
    _checks.one_of("grid_sample", "mode", mode, ("bilinear", "nearest"))
    _checks.one_of("grid_sample", "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    if input.ndim != 4 or grid.ndim != 4 or (len(grid), grid.size(3)) != (len(input), 2):
        raise InvalidValueError(
            f"grid_sample: needs (N, C, H, W) and (N, H', W', 2), not {tuple(input.shape)} and {tuple(grid.shape)}"
        )
    _, channels, height, width = input.shape
    places, pixels = grid.flatten(1, 2).unsqueeze(1), input.flatten(2)
    x, y = (_pixels(places[..., i], n, padding_mode, bool(align_corners)) for i, n in enumerate((width, height)))

    def read(column: Tensor, row: Tensor) -> Tensor:
        inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        index = pydl.where(inside, row.long() * width + column.long(), 0)
        return pydl.where(inside, pixels.gather(2, index.expand(-1, channels, -1)), 0)

    if mode == "nearest":
        output = read(x.round(), y.round())
    else:
        left, top = x.detach().floor(), y.detach().floor()
        upper, lower = (read(left, row).lerp(read(left + 1, row), x - left) for row in (top, top + 1))
        output = upper.lerp(lower, y - top)
    return output.unflatten(2, grid.shape[1:3])
