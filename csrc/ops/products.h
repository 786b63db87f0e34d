// Products of vectors and matrices, beside matmul.h's.
#pragma once

#include <optional>

#include "autograd/record.h"

namespace pydl {

Tensor dot(const Tensor& a, const Tensor& b);
Tensor mv(const Tensor& matrix, const Tensor& vector);
Tensor outer(const Tensor& a, const Tensor& b);
// Sums over the last axis of each.
Tensor inner(const Tensor& a, const Tensor& b);
Tensor tensordot(const Tensor& a, const Tensor& b, const Dims& a_axes, const Dims& b_axes);
// Sums over the last `count` axes of `a` and the first of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, int64_t count);
Tensor kron(const Tensor& a, const Tensor& b);
// Without `axis`, along the first of size 3.
Tensor cross(const Tensor& a, const Tensor& b, std::optional<int64_t> axis);
Tensor trace(const Tensor& matrix);

// Each gives beta * input + alpha * a product of `a` and `b`. If beta is 0, not even a NaN in the input counts.
Tensor addmm(const Tensor& input, const Tensor& a, const Tensor& b, const Tensor& beta, double alpha);
Tensor addmv(const Tensor& input, const Tensor& a, const Tensor& b, const Tensor& beta, double alpha);
Tensor addr(const Tensor& input, const Tensor& a, const Tensor& b, const Tensor& beta, double alpha);
Tensor baddbmm(const Tensor& input, const Tensor& a, const Tensor& b, const Tensor& beta, double alpha);
Tensor addbmm(const Tensor& input, const Tensor& a, const Tensor& b, const Tensor& beta, double alpha);

}  // namespace pydl
