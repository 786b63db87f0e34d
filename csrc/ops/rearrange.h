// Moving the pixels of images into channels, and back.
#pragma once

#include "autograd/record.h"

namespace pydl {

// (..., C * r * r, H, W) to (..., C, H * r, W * r), and back.
Tensor pixel_shuffle(const Tensor& x, int64_t r);
Tensor pixel_unshuffle(const Tensor& x, int64_t r);
Tensor channel_shuffle(const Tensor& x, int64_t groups);

// Each has one value for the rows and one for the columns. Only the padding may be 0, and none is negative.
struct PatchOptions {
  Dims kernel, dilation, padding, stride;
};

// ([N,] C, H, W) to its sliding windows, ([N,] C * kh * kw, windows).
Tensor unfold_patches(const Tensor& x, const PatchOptions& options);
// Sums such windows into an image of `size`.
Tensor fold_patches(const Tensor& x, const Dims& size, const PatchOptions& options);

}  // namespace pydl
