// The geometry of a window that slides along one axis of an image.
#pragma once

#include "core/compiler.h"

namespace pydl {

// Tap t of output o reads input position o * stride - padding + t * dilation, which may lie outside
// [0, input) at either end.
struct Window {
  int64_t input, output, kernel, stride, padding, dilation;

  PYDL_INLINE int64_t position(int64_t out, int64_t tap) const { return out * stride - padding + tap * dilation; }
  PYDL_INLINE int64_t span() const { return (kernel - 1) * dilation + 1; }
};

}  // namespace pydl
