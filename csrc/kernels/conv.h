// Contracts of 2-D convolution (cross-correlation, as in PyTorch). A transposed convolution is ConvBackwardInput.
// Images are contiguous, and channels-last unless the contract's `planar` says otherwise:
//   x       [batch, rows.input, columns.input, in_channels]
//   y       [batch, rows.output, columns.output, out_channels]
//   weight  [out_channels, in_channels / groups, rows.kernel, columns.kernel], contiguous
// All sizes are positive, no arrays overlap, and every element of a result is overwritten. No pointer need be
// aligned beyond its element. The GPU honours matmul_precision().
#pragma once

#include "kernels/window.h"

namespace pydl {

struct ConvShape {
  int64_t batch, in_channels, out_channels, groups;
  Window rows, columns;

  // Whether the convolution is a plain matrix product over the pixels.
  PYDL_INLINE bool is_pointwise() const {
    return groups == 1 && rows.kernel * columns.kernel * rows.stride * columns.stride == 1 &&
           rows.padding + columns.padding == 0;
  }
};

// Which of x and y, or of their gradients, are row-major: [batch, channels, rows, columns]. Only the CPU takes those,
// and in ConvBackwardInput only at stride 1.
struct PlanarImages {
  bool x, y;
};

// y = x * weight + bias [out_channels], which may be null.
struct ConvForward {
  ConvShape shape;
  const void *x, *weight, *bias;
  void* y;
  PlanarImages planar = {};
};

// dx = the gradient for x, + bias [in_channels], which may be null. Pixels that no window covers get the bias.
struct ConvBackwardInput {
  ConvShape shape;
  const void *dy, *weight, *bias;
  void* dx;
  PlanarImages planar = {};
};

// dbias [out_channels] is the sum of dy over the pixels. It may be null, and on the GPU it must be.
struct ConvBackwardWeight {
  ConvShape shape;
  const void *x, *dy;
  void *dweight, *dbias = nullptr;
  PlanarImages planar = {};
};

}  // namespace pydl
