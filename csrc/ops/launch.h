// What ops share on their way to a kernel: argument checks, and loops over strided operands.
#pragma once

#include "autograd/record.h"
#include "kernels/loop.h"
#include "kernels/reduce.h"
#include "kernels/run.h"

namespace pydl {

// Runs a kernel for the device and dtype of `tensor`.
template <class Contract>
void launch(const char* op, const Tensor& tensor, const Contract& contract) {
  run_kernel(op, tensor.device(), tensor.dtype(), contract);
}

inline void* data_or_null(const Tensor& tensor) { return tensor ? tensor.data() : nullptr; }

// A CPU tensor without axes, which can meet a tensor on any device.
inline bool is_host_scalar(const Tensor& tensor) { return tensor.dim() == 0 && tensor.device().is_cpu(); }

// The value of a tensor with one element.
Scalar item(const Tensor& tensor);

void check_same_device(const char* op, const Tensor& a, const Tensor& b);
// Raises unless `x` is floating point and each of `others` that is defined has its dtype and device.
void check_real_operands(const char* op, const Tensor& x, TensorList others = {});
// Raises if `vector` is defined and its shape is not (length,).
void check_vector(const char* op, const char* name, const Tensor& vector, int64_t length);

// The device of an elementwise op on these operands.
Device common_device(const char* op, TensorList operands);

Dims broadcast_sizes(const char* op, const Dims& a, const Dims& b);
bool broadcasts_to(const Dims& from, const Dims& to);

// Checks that `tensor` can be changed in place, and counts the change.
void begin_write(const char* op, const Tensor& tensor);
// Whether the two may share memory. With `unless_same`, not counting the same elements in the same places.
bool may_overlap(const Tensor& a, const Tensor& b, bool unless_same);

// The axis sizes around `axis`, for a contiguous tensor.
Lanes lanes_of(const Dims& sizes, int axis);

class LoopBuilder {
 public:
  explicit LoopBuilder(const Dims& sizes) : sizes_(sizes) {}

  // Adds an operand that broadcasts to the loop's sizes.
  LoopBuilder& add(const Tensor& tensor);
  // The same, but a host scalar becomes a constant.
  LoopBuilder& add_input(const Tensor& tensor);
  LoopBuilder& add(void* data, const Dims& strides);

  // Walks the first operand in memory order, or with `row_major` the sizes in their own.
  const Loop& finish(bool row_major = false);

 private:
  const Dims& sizes_;
  int count_ = 0;
  void* data_[Loop::kMaxOperands];
  int64_t strides_[Loop::kMaxOperands][kMaxDims];
  Tensor held_[Loop::kMaxOperands];
  Loop loop_;
};

}  // namespace pydl
