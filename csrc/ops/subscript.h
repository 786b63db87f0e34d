// x[...] and x[...] = value.
#pragma once

#include "autograd/record.h"

namespace pydl {

struct Subscript {
  enum class Kind { Integer, Slice, NewAxis, Ellipsis, Tensor };

  Kind kind;
  int64_t start = 0, stop = 0, step = 1;  // `start` is also the integer
  Tensor tensor;                          // indices or a mask
};

Tensor get_item(const Tensor& x, std::span<const Subscript> subscripts);
void set_item(const Tensor& x, std::span<const Subscript> subscripts, const Tensor& value, bool accumulate);

}  // namespace pydl
