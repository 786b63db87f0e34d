// Checks on the sliding windows of convolution and pooling.
#pragma once

#include "core/dims.h"
#include "kernels/window.h"

namespace pydl {

// One value for each of `axes` (1 to 3) spatial axes, as three. The missing first ones are `neutral`.
Dims spatial_sizes(const char* op, const char* name, const Dims& values, int axes, int64_t minimum, int64_t neutral);

// The last two of those.
inline Dims spatial_pair(const char* op, const char* name, const Dims& values, int axes, int64_t minimum,
                         int64_t neutral) {
  return spatial_sizes(op, name, values, axes, minimum, neutral).slice(1, 3);
}

// Fills in `output`; raises if no window fits.
Window slide(const char* op, const Dims& input_sizes, Window window, bool ceil_mode = false);

}  // namespace pydl
