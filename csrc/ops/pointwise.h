// Elementwise ops that are more than one formula on their arguments.
#pragma once

#include "autograd/record.h"

namespace pydl {

// Whether the shapes and all the elements are the same.
bool equal(const Tensor& a, const Tensor& b);
Tensor signbit(const Tensor& x);
// The first half of `axis` times the sigmoid of the second.
Tensor glu(const Tensor& x, int64_t axis);
// `weight` has one element, or one for each channel of x (N, C, ...).
Tensor prelu(const Tensor& x, const Tensor& weight);

}  // namespace pydl
