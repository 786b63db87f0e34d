// Contracts of 2-D convolution (cross-correlation, as in PyTorch). A transposed convolution is ConvBackwardInput.
// Images are channels-last and contiguous:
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

// y = x * weight + bias [out_channels], which may be null.
struct ConvForward {
  ConvShape shape;
  const void *x, *weight, *bias;
  void* y;
};

// dx = the gradient for x, + bias [in_channels], which may be null. Pixels that no window covers get the bias.
struct ConvBackwardInput {
  ConvShape shape;
  const void *dy, *weight, *bias;
  void* dx;
};

struct ConvBackwardWeight {
  ConvShape shape;
  const void *x, *dy;
  void* dweight;
};

}  // namespace pydl
