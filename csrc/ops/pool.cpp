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

void check_input(const char* op, const Tensor& x, int axes) {
  check_real_operands(op, x);
  PYDL_CHECK(Value, (x.dim() == axes + 1 || x.dim() == axes + 2) && x.size(-1) > 0 && x.size(-axes) > 0, op,
             ": expected an input of shape ",
             axes == 2 ? "(N, C, H, W) or (C, H, W) with some pixels" : "(N, C, L) or (C, L) with L above 0", ", got ",
             x.sizes());
  PYDL_CHECK(Value, x.sizes().slice(x.dim() - axes, x.dim()).product() <= INT32_MAX, op, ": an image can have at most ",
             INT32_MAX, " pixels");
}

// A sequence is an image one pixel high.
int64_t side_of(const Tensor& x, int axes, int i) { return i < 2 - axes ? 1 : x.size(i - 2); }

PoolShape shape_of(const Tensor& x, int axes, const Window& rows, const Window& columns, bool adaptive) {
  return {x.dim() == axes + 2 ? x.size(0) : 1, x.size(-axes - 1), rows, columns, adaptive};
}

PoolShape sliding_shape(const char* op, const Tensor& x, const PoolOptions& options) {
  const int axes = options.axes;
  check_input(op, x, axes);
  const Dims kernel = spatial_pair(op, "kernel_size", options.kernel, axes, 1, 1);
  const Dims stride = options.stride.empty() ? kernel : spatial_pair(op, "stride", options.stride, axes, 1, 1);
  const Dims padding = spatial_pair(op, "padding", options.padding, axes, 0, 0);
  const Dims dilation = spatial_pair(op, "dilation", options.dilation, axes, 1, 1);
  const auto window = [&](int i) {
    PYDL_CHECK(Value, padding[i] <= kernel[i] / 2, op, ": padding ", padding[i], " is more than half of kernel_size ",
               kernel[i]);
    const Window w = slide(op, x.sizes(), {side_of(x, axes, i), 0, kernel[i], stride[i], padding[i], dilation[i]},
                           options.ceil_mode);
    for (int64_t out = 0; w.dilation > 1 && out < w.output; ++out) {
      const formula::Taps taps = formula::pool_taps(w, false, out);
      PYDL_CHECK(Value, taps.begin < taps.end, op, ": with dilation ", w.dilation, " and padding ", w.padding,
                 ", a window misses the input of shape ", x.sizes(), " altogether");
    }
    return w;
  };
  return shape_of(x, axes, window(0), window(1), false);
}

PoolShape adaptive_shape(const char* op, const Tensor& x, int axes, const PoolSize& size) {
  check_input(op, x, axes);
  PYDL_CHECK(Value, size.size() == 1 || std::cmp_equal(size.size(), axes), op, ": output_size must be one number",
             axes == 2 ? " or two" : "", ", got ", size.size());
  const Dims wanted{axes == 2 ? size.front().value_or(x.size(-2)) : 1, size.back().value_or(x.size(-1))};
  const Dims output = spatial_pair(op, "output_size", wanted, 2, 0, 0);
  const auto window = [&](int i) { return Window{side_of(x, axes, i), output[i], 1, 1, 0, 1}; };
  return shape_of(x, axes, window(0), window(1), true);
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

// Calls pool(image, shape) with `x` as (N, C, H, W), and gives its results the axes of `x`.
template <class Pool>
Indexed as_image(const Tensor& x, int axes, PoolShape shape, bool average, const Pool& pool) {
  // The CPU's vectors run along the channels. Where those are few and must be transposed anyway, the whole batch's
  // are taken as those of one image.
  if (x.device().is_cpu() && shape.channels < 16 && physical(x).is_contiguous() && !by_planes(x, shape, average))
    shape.channels *= std::exchange(shape.batch, 1);
  const Dims image = sizes_of(shape, true);
  if (x.sizes() == image && axes == 2) return pool(x, shape);
  Dims sizes = x.sizes().with(x.dim() - 1, shape.columns.output);
  if (axes == 2) sizes[x.dim() - 2] = shape.rows.output;
  const Indexed out = pool(reshape(x, image), shape);
  return {reshape(out.values, sizes), out.indices ? reshape(out.indices, sizes) : Tensor()};
}

// Whether pooling `x` is a reduction of its rows, which needs no transposing.
bool reduces_planes(const Tensor& x, const PoolShape& shape) {
  return x.device().is_cpu() && x.numel() && has_one_window(shape) && physical(x).is_contiguous() &&
         shape.rows.dilation * shape.columns.dilation == 1 && shape.rows.padding + shape.columns.padding == 0 &&
         shape.rows.input * shape.columns.input >= 32;
}

Indexed max_of_image(const char* op, const Tensor& x, PoolShape shape, bool with_indices) {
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

Indexed run_max(const char* op, const Tensor& x, int axes, const PoolShape& shape, bool with_indices) {
  // Of several NaNs, a reduction points to the first, and pooling to the last.
  if (!with_indices && reduces_planes(x, shape)) {
    const Tensor largest = arg_extremum(true, flatten(x, -axes, -1), -1, true).values;
    return {axes == 2 ? unsqueeze(largest, -1) : largest, {}};
  }
  return as_image(x, axes, shape, false, [&](const Tensor& image, const PoolShape& seen) {
    return max_of_image(op, image, seen, with_indices);
  });
}

Tensor run_average(const char* op, const Tensor& x, int axes, AvgPool pool) {
  if (!pool.divisor && reduces_planes(x, pool.shape)) return mean(x, axes == 2 ? Dims{-2, -1} : Dims{-1}, true);
  const auto average = [&](const Tensor& image, const PoolShape& seen) {
    pool.shape = seen;
    return Indexed{average_in({by_planes(image, seen, true)}, op, image, pool), {}};
  };
  return as_image(x, axes, pool.shape, true, average).values;
}

}  // namespace

Indexed max_pool(const Tensor& x, const PoolOptions& options, bool with_indices) {
  const char* op = options.axes == 2 ? "max_pool2d" : "max_pool1d";
  return run_max(op, x, options.axes, sliding_shape(op, x, options), with_indices);
}

Tensor avg_pool(const Tensor& x, const PoolOptions& options, bool count_padding, std::optional<int64_t> divisor) {
  const char* op = options.axes == 2 ? "avg_pool2d" : "avg_pool1d";
  PYDL_CHECK(Value, divisor != 0, op, ": divisor_override must not be 0");
  return run_average(op, x, options.axes, {sliding_shape(op, x, options), false, count_padding, divisor.value_or(0)});
}

Indexed adaptive_max_pool(const Tensor& x, int axes, const PoolSize& size, bool with_indices) {
  const char* op = axes == 2 ? "adaptive_max_pool2d" : "adaptive_max_pool1d";
  return run_max(op, x, axes, adaptive_shape(op, x, axes, size), with_indices);
}

Tensor adaptive_avg_pool(const Tensor& x, int axes, const PoolSize& size) {
  const char* op = axes == 2 ? "adaptive_avg_pool2d" : "adaptive_avg_pool1d";
  return run_average(op, x, axes, {adaptive_shape(op, x, axes, size), false, false, 0});
}

}  // namespace pydl
