// Resizing images, and reading them at given positions.
#pragma once

#include "autograd/record.h"
#include "kernels/grid.h"
#include "kernels/resample.h"

namespace pydl {

// Resizes the one to three axes after (N, C), none of them empty, to `sizes`. `steps` are the distances between the
// outputs, in inputs; if there are none, the sizes give them. Only the nearest filters take integers.
Tensor interpolate(const Tensor& x, const Dims& sizes, std::span<const double> steps, Filter filter, bool corners);

// The positions (N, H, W, 2) to which the maps `theta` (N, 2, 3) take the pixels of images of `size` (N, C, H, W).
Tensor affine_grid(const Tensor& theta, const Dims& size, bool corners);

// The values (N, C, H', W') of images (N, C, H, W) at the positions `grid` (N, H', W', 2).
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridOptions& options);

}  // namespace pydl
