#include "ops/pool.h"

#include <utility>

#include "kernels/pool.h"
#include "ops/copy.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/view.h"
#include "ops/window.h"

namespace pydl {
namespace {

void check_input(const char* op, const Tensor& x) {
  check_real_operands(op, x);
  PYDL_CHECK(Value, (x.dim() == 3 || x.dim() == 4) && x.size(-1) > 0 && x.size(-2) > 0, op,
             ": expected an input of shape (N, C, H, W) or (C, H, W) with some pixels, got ", x.sizes());
  PYDL_CHECK(Value, x.size(-1) * x.size(-2) <= INT32_MAX, op, ": an image can have at most ", INT32_MAX, " pixels");
}

PoolShape sliding_shape(const char* op, const Tensor& x, const PoolOptions& options) {
  check_input(op, x);
  const Dims kernel = spatial_pair(op, "kernel_size", options.kernel, 2, 1, 1);
  const Dims stride = options.stride.empty() ? kernel : spatial_pair(op, "stride", options.stride, 2, 1, 1);
  const Dims padding = spatial_pair(op, "padding", options.padding, 2, 0, 0);
  const Dims dilation = spatial_pair(op, "dilation", options.dilation, 2, 1, 1);
  const auto window = [&](int i) {
    PYDL_CHECK(Value, padding[i] <= kernel[i] / 2, op, ": padding ", padding[i], " is more than half of kernel_size ",
               kernel[i]);
    const Window w =
        slide(op, x.sizes(), {x.size(i - 2), 0, kernel[i], stride[i], padding[i], dilation[i]}, options.ceil_mode);
    for (int64_t out = 0; w.dilation > 1 && out < w.output; ++out) {
      const formula::Taps taps = formula::pool_taps(w, false, out);
      PYDL_CHECK(Value, taps.begin < taps.end, op, ": with dilation ", w.dilation, " and padding ", w.padding,
                 ", a window misses the input of shape ", x.sizes(), " altogether");
    }
    return w;
  };
  return {x.dim() == 4 ? x.size(0) : 1, x.size(-3), window(0), window(1), false};
}

PoolShape adaptive_shape(const char* op, const Tensor& x, const PoolSize& size) {
  check_input(op, x);
  const Dims output =
      spatial_pair(op, "output_size", {size.first.value_or(x.size(-2)), size.second.value_or(x.size(-1))}, 2, 0, 0);
  const auto window = [&](int i) { return Window{x.size(i - 2), output[i], 1, 1, 0, 1}; };
  return {x.dim() == 4 ? x.size(0) : 1, x.size(-3), window(0), window(1), true};
}

Dims sizes_of(const PoolShape& shape, bool input) {
  return {shape.batch, shape.channels, input ? shape.rows.input : shape.rows.output,
          input ? shape.columns.input : shape.columns.output};
}

// Whether to pool each channel of a row-major `x` as an image of its own, rather than transpose it. Neighbouring
// windows then share a vector or a warp, so they must lie close together.
bool by_planes(const Tensor& x, const PoolShape& shape, bool average) {
  if (!physical(x).is_contiguous()) return false;
  if (x.device().is_cpu()) return !average && !shape.adaptive && shape.columns.stride <= 2 && shape.columns.output >= 8;
  return !is_channels_last(physical(x)) &&
         (shape.columns.input <= 8 * shape.columns.output || (average && has_one_window(shape)));
}

// The order in memory of the tensors of one pooling, forward and backward.
struct PoolOrder {
  bool planes;

  PoolShape seen(PoolShape shape) const {
    if (planes) shape.batch *= std::exchange(shape.channels, 1);
    return shape;
  }
  Tensor read(const Tensor& x) const { return planes ? as_contiguous(x) : as_channels_last(x); }
  Tensor empty(const Dims& sizes, const Tensor& like) const {
    return planes ? Tensor::empty(sizes, like.dtype(), like.device()) : empty_image(sizes, like.dtype(), like);
  }
};

// The data of `where`, if it has elements of type T.
template <class T>
T* data_if(const Tensor& where) {
  return where && item_size(where.dtype()) == sizeof(T) ? where.data<T>() : nullptr;
}

Indexed run_max(const char* op, const Tensor& x, PoolShape shape, bool with_indices) {
  if (x.dim() == 3) {
    const Indexed out = run_max(op, unsqueeze(x, 0), shape, with_indices);
    return {squeeze(out.values, Dims{0}), with_indices ? squeeze(out.indices, Dims{0}) : Tensor()};
  }
  const Dims sizes = sizes_of(shape, false);
  const PoolOrder order{by_planes(x, shape, false)};
  shape = order.seen(shape);
  const Tensor out = order.empty(sizes, x);
  const bool as_taps = !with_indices && !x.device().is_cpu() && has_small_windows(shape);
  Tensor where;
  if (with_indices || tracks({&x, 1}))
    where = Tensor::empty(sizes, physical(out).strides(), as_taps ? DType::UInt8 : DType::Int32, x.device());
  if (out.numel()) {
    const Tensor from = order.read(x);
    launch(op, x, MaxPool{shape, from.data(), physical(out).data(), data_if<int32_t>(where), data_if<uint8_t>(where)});
  }
  record(op, out, {x}, {where}, [op, shape, order](Backward& b) {
    b.refuse_second_order();
    if (b.grad.numel() == 0) return b.give(0, zeros(b.input_sizes(0), b.grad));
    const Tensor dy = order.read(b.grad), dx = order.empty(b.input_sizes(0), b.grad), where = b.saved(0);
    launch(op, dy,
           MaxPoolBackward{shape, dy.data(), data_if<int32_t>(where), data_if<uint8_t>(where), physical(dx).data()});
    b.give(0, dx);
  });
  return {out, with_indices ? to(where, DType::Int64, x.device(), MemoryFormat::Contiguous) : Tensor()};
}

// Averaging is linear, so each direction is the gradient of the other.
Tensor average_in(PoolOrder order, const char* op, const Tensor& x, AvgPool pool) {
  const Dims sizes = sizes_of(pool.shape, pool.backward);
  const Tensor out = x.numel() ? order.empty(sizes, x) : zeros(sizes, x);
  if (x.numel() && out.numel()) {
    const Tensor from = order.read(x);
    launch(op, x,
           AvgPool{order.seen(pool.shape), pool.backward, pool.count_padding, pool.divisor, from.data(),
                   physical(out).data()});
  }
  pool.backward = !pool.backward;
  return record(op, out, {x}, {}, [=](Backward& b) { b.give(0, average_in(order, op, b.grad, pool)); });
}

Tensor run_average(const char* op, const Tensor& x, const AvgPool& pool) {
  if (x.dim() == 3) return squeeze(run_average(op, unsqueeze(x, 0), pool), Dims{0});
  return average_in({by_planes(x, pool.shape, true)}, op, x, pool);
}

}  // namespace

Indexed max_pool(const Tensor& x, const PoolOptions& options, bool with_indices) {
  return run_max("max_pool2d", x, sliding_shape("max_pool2d", x, options), with_indices);
}

Tensor avg_pool(const Tensor& x, const PoolOptions& options, bool count_padding, std::optional<int64_t> divisor) {
  PYDL_CHECK(Value, divisor != 0, "avg_pool2d: divisor_override must not be 0");
  return run_average("avg_pool2d", x,
                     {sliding_shape("avg_pool2d", x, options), false, count_padding, divisor.value_or(0)});
}

Indexed adaptive_max_pool(const Tensor& x, const PoolSize& size, bool with_indices) {
  return run_max("adaptive_max_pool2d", x, adaptive_shape("adaptive_max_pool2d", x, size), with_indices);
}

Tensor adaptive_avg_pool(const Tensor& x, const PoolSize& size) {
  return run_average("adaptive_avg_pool2d", x, {adaptive_shape("adaptive_avg_pool2d", x, size), false, false, 0});
}

}  // namespace pydl
