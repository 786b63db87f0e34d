// Softmax over an axis that is not the last: the vectors run along the axes after it, so no lane meets another.
#pragma once

#include "cpu/fold.h"
#include "kernels/softmax.h"

namespace pydl::cpu::PYDL_COPY {

// It may miss a NaN, which then reaches the result through the sum.
struct Peak {
  using Total = PlainTotal<Peak>;
  static PYDL_INLINE Vec identity() { return Vec(-kInfinity); }
  static PYDL_INLINE Vec merge(Vec a, Vec b) { return max(a, b); }
};

void run_inner(const Softmax& softmax);
void run_inner(const SoftmaxBackward& softmax);

}  // namespace pydl::cpu::PYDL_COPY
