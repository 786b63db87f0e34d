// Matrix products.
#pragma once

#include "autograd/record.h"

namespace pydl {

// With PyTorch's rules for vectors and for broadcasting the leading axes.
Tensor matmul(const Tensor& a, const Tensor& b);

// x (..., in) times the transpose of weight (out, in), plus bias (out,), which may be undefined.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias);

}  // namespace pydl
