// Where a tensor's values lie. Image kernels want channels last, while users expect (N, C, H, W) in row-major
// order, so an image op's result keeps its values in a channels-last stand-in until something needs the latter.
// Nothing here is recorded on the tape.
#pragma once

#include "autograd/record.h"

namespace pydl {

// The tensor whose strides and data tell where the values are now.
inline const Tensor& physical(const Tensor& tensor) {
  const Tensor& stand_in = tensor.storage().stand_in;
  return stand_in ? stand_in : tensor;
}

Dims channels_last_strides(const Dims& sizes);
bool is_channels_last(const Tensor& tensor);
// Whether the two have the same sizes, and their elements the same order in memory.
bool same_layout(const Tensor& a, const Tensor& b);

// The values of `x` in row-major order, or channels-last; they are copied only if they are not so already.
// An undefined tensor stays so.
Tensor as_contiguous(const Tensor& x);
Tensor as_channels_last(const Tensor& x);
// The values of `x` as one block of memory, with the axes in any order.
inline Tensor dense_values(const Tensor& x) { return physical(x).is_dense() ? physical(x) : as_contiguous(x); }
// The values of `x` laid out as those of the dense tensor `like`.
Tensor as_laid_out(const Tensor& x, const Tensor& like);

// A result whose physical() is channels-last. It shows those strides only if `input` does.
Tensor empty_image(const Dims& sizes, DType dtype, const Tensor& input);

// A result of an elementwise op, laid out as its full-sized operands are.
Tensor empty_result(const Dims& sizes, DType dtype, Device device, TensorList operands);
inline Tensor empty_like(const Tensor& x) { return empty_result(x.sizes(), x.dtype(), x.device(), {x}); }

// Writes `from`, broadcast and converted, to `to` on any device. They do not overlap.
void copy_values(const Tensor& to, const Tensor& from);

}  // namespace pydl
