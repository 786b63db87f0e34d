"""Reading images at computed positions, as a spatial transformer does. Positions are (x, y), each from -1 to 1."""

from collections.abc import Sequence

from pydl import _C
from pydl._C import Tensor
from pydl._tensor._common import floating
from pydl.nn.functional._padding import pad

__all__ = ["affine_grid", "grid_sample"]


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The positions (N, H, W, 2) to which the maps `theta` (N, 2, 3) take the pixels of images of size (N, C, H, W)."""
    return _C._affine_grid(floating(theta), size, bool(align_corners))


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The values (N, C, H', W') of images (N, C, H, W) at the positions `grid` (N, H', W', 2)."""
    options = mode, padding_mode, bool(align_corners)
    if input.dtype is grid.dtype and grid.is_floating_point():
        return _C._grid_sample(input, grid, *options)
    grid = floating(grid)
    if mode == "nearest" and input.ndim == 4:
        return _pick_pixels(input, grid, *options)
    dtype = _C.float64 if input.dtype is _C.float64 else grid.dtype
    return _C._grid_sample(input.to(dtype), grid.to(dtype), *options)


def _pick_pixels(input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    """Samples the pixels' rows and columns in their place, so that labels keep their type and every digit."""
    batch, channels, height, width = input.shape
    rows, columns = (_C.arange(1, n + 1, dtype=grid.dtype, device=grid.device) for n in (height, width))
    places = _C.stack([rows[:, None].expand(-1, width), columns.expand(height, -1)]).expand(batch, -1, -1, -1)
    row, column = _C._grid_sample(places, grid, mode, padding_mode, align_corners).long().unbind(1)
    # What lies outside has row and column 0, which are padding.
    index = (row * (width + 1) + column).flatten(1).unsqueeze(1).expand(-1, channels, -1)
    return pad(input, (1, 0, 1, 0)).flatten(2).gather(2, index).unflatten(2, row.shape[1:])
