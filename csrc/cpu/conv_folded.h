// A strided convolution as one of stride 1: each stride-by-stride block of the padded image folds into the channels of
// one pixel, and the kernel shrinks to match. Where that leaves 3x3, as 11x11 at stride 4 does, Winograd's method
// applies.
#pragma once

#include "cpu/correlation.h"

namespace pydl::cpu::PYDL_COPY {

// For one group and no dilation. The job's image is folded as it is read.
Correlation folded(const Correlation& job);

// From the weights of `job` to those of folded(job), and back. Both are dense.
void fold_weights(const Context& context, const Correlation& job, const real* weights, real* to);
void unfold_weights(const Context& context, const Correlation& job, const real* weights, real* to);

// Fills the image of `job` from `from`, a dense image of folded(job). Both are channels-last. Adds `bias`, if any.
void unfold_image(const Correlation& job, const real* from, const real* bias);

}  // namespace pydl::cpu::PYDL_COPY
