#include "ops/launch.h"

#include <cstring>

#include "ops/layout.h"
#include "ops/strided.h"

namespace pydl {

Scalar item(const Tensor& tensor) {
  PYDL_CHECK(Value, tensor.numel() == 1, "only a tensor with one element converts to a Python value, but this one ",
             "has shape ", tensor.sizes());
  return with_type(tensor.dtype(), [&]<class T>(T value) {
    runtime(tensor.device().type).transfer(&value, {}, tensor.data(), tensor.device(), sizeof value);
    if constexpr (std::is_floating_point_v<T>)
      return Scalar(static_cast<double>(value));
    else if constexpr (std::is_same_v<T, bool>)
      return Scalar(value);
    else
      return Scalar(static_cast<int64_t>(value));
  });
}

void check_same_device(const char* op, const Tensor& a, const Tensor& b) {
  PYDL_CHECK(Value, a.device() == b.device(), op, ": expected all tensors on the same device, but found ", a.device(),
             " and ", b.device(), "; move them with .to(device)");
}

void check_real_operands(const char* op, const Tensor& x, TensorList others) {
  check_real(op, x.device(), x.dtype());
  for (const Tensor& other : others) {
    if (!other) continue;
    check_same_device(op, x, other);
    PYDL_CHECK(Type, other.dtype() == x.dtype(), op, ": expected tensors of the same dtype, but found ", x.dtype(),
               " and ", other.dtype(), "; convert one, as with .float()");
  }
}

void check_vector(const char* op, const char* name, const Tensor& vector, int64_t length) {
  PYDL_CHECK(Value, !vector || vector.sizes() == Dims{length}, op, ": ", name, " has shape ", vector.sizes(),
             " but should have ", Dims{length});
}

Device common_device(const char* op, TensorList operands) {
  const Tensor* first = nullptr;
  for (const Tensor& operand : operands) {
    if (!operand || is_host_scalar(operand)) continue;
    if (first) check_same_device(op, *first, operand);
    first = &operand;
  }
  return first ? first->device() : Device{};
}

Dims broadcast_sizes(const char* op, const Dims& a, const Dims& b) {
  const bool a_longer = a.size() >= b.size();
  Dims sizes = a_longer ? a : b;
  const Dims& shorter = a_longer ? b : a;
  for (int i = 0, d = sizes.size() - shorter.size(); i < shorter.size(); ++i, ++d) {
    PYDL_CHECK(Value, sizes[d] == shorter[i] || sizes[d] == 1 || shorter[i] == 1, op, ": shapes ", a, " and ", b,
               " do not broadcast: sizes ", sizes[d], " and ", shorter[i], " must match, or one be 1");
    if (sizes[d] == 1) sizes[d] = shorter[i];
  }
  return sizes;
}

bool broadcasts_to(const Dims& from, const Dims& to) {
  const int lead = to.size() - from.size();
  for (int d = 0; lead >= 0 && d < from.size(); ++d)
    if (from[d] != 1 && from[d] != to[lead + d]) return false;
  return lead >= 0;
}

void begin_write(const char* op, const Tensor& tensor) {
  check_in_place(op, tensor);
  PYDL_CHECK(Value, !tensor.storage().read_only, op,
             ": the tensor shares the memory of a read-only array; clone() it first");
  PYDL_CHECK(Runtime, tensor.is_contiguous() || !may_repeat(geometry_of(tensor)), op,
             ": more than one element of the written-to tensor refers to a single memory location; clone() it first");
  if (tensor.impl()->counts_writes) ++tensor.storage().version;
}

bool may_overlap(const Tensor& a, const Tensor& b, bool unless_same) {
  if (&a.storage() != &b.storage() && !a.storage().release && !b.storage().release) return false;
  const Tensor &x = physical(a), &y = physical(b);
  const char *x_begin = x.data<char>(), *y_begin = y.data<char>();
  if (unless_same && x_begin == y_begin && x.sizes() == y.sizes() && x.strides() == y.strides() &&
      x.dtype() == y.dtype())
    return false;
  return x_begin < y_begin + extent(y.sizes(), y.strides()) * item_size(y.dtype()) &&
         y_begin < x_begin + extent(x.sizes(), x.strides()) * item_size(x.dtype());
}

Lanes lanes_of(const Dims& sizes, int axis) {
  if (sizes.empty()) return {1, 1, 1};
  return {sizes.slice(0, axis).product(), sizes[axis], sizes.slice(axis + 1, sizes.size()).product()};
}

LoopBuilder& LoopBuilder::add(const Tensor& tensor) {
  const Tensor& values = held_[count_] = physical(tensor);
  const int lead = sizes_.size() - values.dim();
  for (int d = 0; d < sizes_.size(); ++d)
    strides_[count_][d] = d < lead || values.size(d - lead) == 1 ? 0 : values.stride(d - lead);
  data_[count_++] = values.data();
  return *this;
}

LoopBuilder& LoopBuilder::add_input(const Tensor& tensor) {
  if (!is_host_scalar(tensor)) return add(tensor);
  loop_.operands[count_].constant = item(tensor);
  std::fill_n(strides_[count_], sizes_.size(), 0);
  data_[count_++] = nullptr;
  return *this;
}

LoopBuilder& LoopBuilder::add(void* data, const Dims& strides) {
  std::copy(strides.begin(), strides.end(), strides_[count_]);
  if (!data) loop_.operands[count_].constant = 0;
  data_[count_++] = data;
  return *this;
}

const Loop& LoopBuilder::finish(bool row_major) {
  int order[kMaxDims], axes = 0;
  for (int d = sizes_.size() - 1; d >= 0; --d) {
    if (sizes_[d] == 1) continue;
    int at = axes++;
    for (; !row_major && at > 0 && strides_[0][order[at - 1]] > strides_[0][d]; --at) order[at] = order[at - 1];
    order[at] = d;
  }
  int ndim = 0;
  for (int i = 0; i < axes; ++i) {
    const int d = order[i];
    bool merges = ndim > 0;
    for (int o = 0; merges && o < count_; ++o)
      merges = strides_[o][d] == loop_.operands[o].strides[ndim - 1] * loop_.sizes[ndim - 1];
    if (merges) {
      loop_.sizes[ndim - 1] *= sizes_[d];
      continue;
    }
    for (int o = 0; o < count_; ++o) loop_.operands[o].strides[ndim] = strides_[o][d];
    loop_.sizes[ndim++] = sizes_[d];
  }
  for (int o = 0; o < count_; ++o) {
    loop_.operands[o].data = data_[o];
    if (ndim == 0) loop_.operands[o].strides[0] = data_[o] != nullptr;
  }
  if (ndim == 0) loop_.sizes[ndim++] = 1;
  loop_.ndim = ndim;
  loop_.operand_count = count_;
  loop_.count = sizes_.product();
  return loop_;
}

}  // namespace pydl
