"""Reading images at computed positions, as a spatial transformer does. Positions are (x, y), each from -1 to 1."""

from collections.abc import Sequence

from pydl import _C
from pydl._C import InvalidValueError, Tensor

__all__ = ["affine_grid", "grid_sample"]


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The positions (N, H, W, 2) to which the maps `theta` (N, 2, 3) take the pixels of images of size (N, C, H, W)."""
    if len(size) != 4 or theta.shape != (size[0], 2, 3):
        raise InvalidValueError(f"affine_grid: size {tuple(size)} must be (N, C, H, W), and theta (N, 2, 3)")
    batch, _, height, width = size
    y, x = (
        _C.arange(1 - n, n, 2, dtype=theta.dtype, device=theta.device).view(n, 1) / max(n - bool(align_corners), 1)
        for n in (height, width)
    )
    across, down, shift = theta.unsqueeze(1).unbind(-1)
    # With both coordinates of a whole row on one axis, the loops are long.
    middle, slope = (row.reshape(batch, 1, 2 * width) for row in (shift.addcmul(x, across), down.expand(-1, width, 2)))
    return middle.addcmul(y, slope).view(batch, height, width, 2)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The values (N, C, H', W') of images (N, C, H, W) at the positions `grid` (N, H', W', 2)."""
    return _C._grid_sample(input, grid, mode, padding_mode, align_corners)
