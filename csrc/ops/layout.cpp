#include "ops/layout.h"

#include "kernels/elementwise.h"
#include "ops/launch.h"

namespace pydl {
namespace {

bool has_strides(const Tensor& tensor, const Dims& strides) {
  for (int d = 0; d < tensor.dim(); ++d)
    if (tensor.size(d) != 1 && tensor.stride(d) != strides[d]) return tensor.numel() == 0;
  return true;
}

Tensor with_strides(const Tensor& x, const Dims& strides) {
  if (has_strides(physical(x), strides)) return physical(x);
  Tensor copy = Tensor::empty(x.sizes(), strides, x.dtype(), x.device());
  copy_values(copy, x);
  return copy;
}

void rearrange(Storage& storage) {
  const Tensor values = storage.stand_in;
  const Tensor moved = Tensor::empty(values.sizes(), values.dtype(), values.device());
  copy_values(moved, values);
  if (!storage.stand_in) return;  // another thread was quicker
  std::swap(storage.data, moved.storage().data);
  storage.stand_in = {};
}

}  // namespace

Dims channels_last_strides(const Dims& sizes) {
  const Dims strides = contiguous_strides({sizes[0], sizes[2], sizes[3], sizes[1]});
  return {strides[0], strides[3], strides[1], strides[2]};
}

bool is_channels_last(const Tensor& tensor) {
  return tensor.dim() == 4 && has_strides(tensor, channels_last_strides(tensor.sizes()));
}

bool same_layout(const Tensor& a, const Tensor& b) {
  return a.sizes() == b.sizes() && has_strides(physical(a), physical(b).strides());
}

Tensor as_contiguous(const Tensor& x) {
  if (!x) return x;
  if (!x.is_contiguous()) return with_strides(x, contiguous_strides(x.sizes()));
  x.data();
  return x;
}

Tensor as_channels_last(const Tensor& x) { return with_strides(x, channels_last_strides(x.sizes())); }

Tensor as_laid_out(const Tensor& x, const Tensor& like) { return with_strides(x, Dims(physical(like).strides())); }

Tensor empty_image(const Dims& sizes, DType dtype, const Tensor& input) {
  Tensor image = Tensor::empty(sizes, channels_last_strides(sizes), dtype, input.device());
  if (!input.is_contiguous() && is_channels_last(input)) return image;
  if (image.is_contiguous()) return image.alias(sizes, contiguous_strides(sizes), 0);
  return with_stand_in(image, rearrange);
}

Tensor empty_result(const Dims& sizes, DType dtype, Device device, TensorList operands) {
  bool first = true;
  for (const Tensor& operand : operands) {
    if (!operand || physical(operand).is_contiguous()) {
      first &= !operand || operand.dim() != sizes.size() || !(operand.sizes() == sizes);
      continue;
    }
    if (!(operand.sizes() == sizes)) continue;
    if (operand.storage().stand_in) return empty_image(sizes, dtype, operand);
    if (first && operand.is_dense()) return Tensor::empty(sizes, operand.strides(), dtype, device);
  }
  return Tensor::empty(sizes, dtype, device);
}

void copy_values(const Tensor& to, const Tensor& from) {
  if (to.numel() == 0) return;
  if (to.device() == from.device() || is_host_scalar(from)) {
    LoopBuilder loop(to.sizes());
    return launch("copy", to, Copy{to.dtype(), from.dtype(), loop.add(to).add_input(from).finish()});
  }
  // Between devices, a dense block travels as it is, and is converted or rearranged where it lands.
  const Tensor source = dense_values(from);
  const bool direct = to.dtype() == from.dtype() && same_layout(to, source);
  const Tensor target =
      direct ? physical(to) : Tensor::empty(source.sizes(), source.strides(), source.dtype(), to.device());
  runtime(to.device().is_cpu() ? from.device().type : to.device().type)
      .transfer(target.data(), to.device(), source.data(), from.device(), source.numel() * item_size(source.dtype()));
  if (!direct) copy_values(to, target);
}

}  // namespace pydl
