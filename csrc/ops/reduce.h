// Reductions, scans and sorting.
#pragma once

#include <optional>

#include "autograd/record.h"

namespace pydl {

// No list, or an empty one, means every axis.
using Axes = std::optional<Dims>;

struct Indexed {
  Tensor values, indices;
};

Tensor sum(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
// Undoes broadcasting.
Tensor sum_to(const Tensor& x, const Dims& sizes);
Tensor mean(const Tensor& x, const Axes& axes, bool keepdim);
Tensor prod(const Tensor& x, const Axes& axes, bool keepdim);
// The largest or smallest value. Ties share the gradient.
Tensor extremum(bool largest, const Tensor& x, const Axes& axes, bool keepdim);
// Whether any or all elements are non-zero.
Tensor truth(bool any, const Tensor& x, const Axes& axes, bool keepdim);
Tensor norm2(const Tensor& x, const Axes& axes, bool keepdim);
Tensor variance(const Tensor& x, const Axes& axes, double correction, bool keepdim);
Tensor deviation(const Tensor& x, const Axes& axes, double correction, bool keepdim);
Tensor logsumexp(const Tensor& x, const Axes& axes, bool keepdim);

Tensor cumsum(const Tensor& x, int64_t axis);
Tensor cumprod(const Tensor& x, int64_t axis);

Indexed arg_extremum(bool largest, const Tensor& x, int64_t axis, bool keepdim);
// The first `k` in sorted order; all of them without `k`.
Indexed sort(const Tensor& x, int64_t axis, bool descending, std::optional<int64_t> k);
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right);

}  // namespace pydl
