"""Reading images at computed positions, as a spatial transformer does. Positions are (x, y), each from -1 to 1."""

from collections.abc import Sequence

from pydl import _C
from pydl._C import Tensor

__all__ = ["affine_grid", "grid_sample"]


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The positions (N, H, W, 2) to which the maps `theta` (N, 2, 3) take the pixels of images of size (N, C, H, W)."""
    return _C._affine_grid(theta, size, bool(align_corners))


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The values (N, C, H', W') of images (N, C, H, W) at the positions `grid` (N, H', W', 2)."""
    return _C._grid_sample(input, grid, mode, padding_mode, bool(align_corners))
