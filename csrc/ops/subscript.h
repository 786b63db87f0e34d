// x[...] and x[...] = value.
#pragma once

#include "ops/index.h"

namespace pydl {

struct Subscript {
  enum class Kind { Integer, Slice, NewAxis, Ellipsis, Tensor };

  Kind kind;
  int64_t start = 0, stop = 0, step = 1;  // `start` is also the integer
  Tensor tensor;                          // indices or a mask
};

Tensor get_item(const Tensor& x, std::span<const Subscript> subscripts);
Tensor set_item(Into into, const Tensor& x, std::span<const Subscript> subscripts, const Tensor& value,
                bool accumulate);

// Copies of `x` with `source` in the place of a slice.
Tensor slice_scatter(const Tensor& x, const Tensor& source, int64_t axis, const Subscript& range);
Tensor select_scatter(const Tensor& x, const Tensor& source, int64_t axis, int64_t index);

}  // namespace pydl
