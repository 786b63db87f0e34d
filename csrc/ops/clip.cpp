#include "ops/clip.h"

#include "kernels/clip.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"

namespace pydl {
namespace {

constexpr const char* kOp = "clip_grad_norm_";

// The tensors' values in any order, copied only where they have gaps.
struct DenseValues {
  DenseValues(const std::vector<Tensor>& tensors, const Tensor& like) {
    for (const Tensor& tensor : tensors) {
      check_real_operands(kOp, like, {tensor});
      held.push_back(dense_values(tensor));
      if (tensor.numel()) arrays.push_back({held.back().data(), tensor.numel()});
    }
  }

  int64_t count() const { return static_cast<int64_t>(arrays.size()); }

  std::vector<Tensor> held;
  std::vector<Array> arrays;
};

}  // namespace

Tensor joint_norm(const std::vector<Tensor>& tensors) {
  PYDL_CHECK(Value, !tensors.empty(), kOp, ": expected at least one tensor");
  const DenseValues values(tensors, tensors[0]);
  if (!values.count()) return zeros({}, tensors[0]);
  const Tensor norm = Tensor::empty({}, tensors[0].dtype(), tensors[0].device());
  launch(kOp, norm, JointNorm{values.arrays.data(), values.count(), norm.data()});
  return norm;
}

void clip_to_norm(const std::vector<Tensor>& tensors, const Tensor& norm, double limit) {
  PYDL_CHECK(Value, norm.numel() == 1, kOp, ": the norm must be one number, got shape ", norm.sizes());
  const GradMode mode(false);
  const DenseValues values(tensors, norm);
  for (const Tensor& tensor : tensors) begin_write(kOp, tensor);
  if (values.count()) launch(kOp, norm, ClipToNorm{values.arrays.data(), values.count(), norm.data(), limit});
  for (size_t i = 0; i < tensors.size(); ++i)
    if (!values.held[i].is(physical(tensors[i]))) copy_values(tensors[i], values.held[i]);
}

void clip_to_value(const std::vector<Tensor>& tensors, double limit) {
  const GradMode mode(false);
  const Term low(-limit), high(limit);
  for (const Tensor& tensor : tensors) clamp_(tensor, low, high);
}

}  // namespace pydl
