// Ops that make, copy, convert and join tensors.
#pragma once

#include "autograd/record.h"

namespace pydl {

enum class MemoryFormat { Contiguous, ChannelsLast, Preserve };

Tensor full(const Dims& sizes, Scalar value, DType dtype, Device device);
inline Tensor zeros(const Dims& sizes, const Tensor& like) { return full(sizes, 0, like.dtype(), like.device()); }
Tensor arange(Scalar start, Scalar end, Scalar step, DType dtype, Device device);
Tensor empty_like(const Tensor& x, DType dtype, Device device, MemoryFormat format);

// Raises if `value` is outside the range of an integer `dtype`.
void check_fits(const char* op, Scalar value, DType dtype);

// Returns `x` itself if nothing changes, unless `copy` is set.
Tensor to(const Tensor& x, DType dtype, Device device, MemoryFormat format = MemoryFormat::Preserve, bool copy = false);
inline Tensor to(const Tensor& x, DType dtype) { return to(x, dtype, x.device()); }
inline Tensor clone(const Tensor& x, MemoryFormat format = MemoryFormat::Preserve) {
  return to(x, x.dtype(), x.device(), format, true);
}
inline Tensor contiguous(const Tensor& x, MemoryFormat format = MemoryFormat::Contiguous) {
  return to(x, x.dtype(), x.device(), format);
}
bool has_format(const Tensor& x, MemoryFormat format);

Tensor copy_(const Tensor& self, const Tensor& source);
Tensor flip(const Tensor& x, const Dims& axes);
Tensor cat(Tensors tensors, int64_t axis);
Tensor stack(Tensors tensors, int64_t axis);

}  // namespace pydl
