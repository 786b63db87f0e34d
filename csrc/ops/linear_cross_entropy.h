// An output layer and its loss, a block of rows at a time.
#pragma once

#include "ops/softmax.h"

namespace pydl {

// cross_entropy(linear(x, weight, bias), ...) for `x` (n, in) and `targets` (n,).
Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& targets,
                            const Tensor& class_weight, int64_t ignore_index, Reduction reduction, double smoothing);

}  // namespace pydl
