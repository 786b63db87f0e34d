// Checks on the sliding windows of convolution and pooling.
#pragma once

#include "core/dims.h"
#include "kernels/window.h"

namespace pydl {

// One value for each of `axes` (1 or 2) spatial axes, as two. A missing first one is `neutral`.
Dims spatial_pair(const char* op, const char* name, const Dims& values, int axes, int64_t minimum, int64_t neutral);

// Fills in `output`; raises if no window fits.
Window slide(const char* op, const Dims& input_sizes, Window window, bool ceil_mode = false);

}  // namespace pydl
