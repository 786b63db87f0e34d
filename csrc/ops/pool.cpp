#include "ops/pool.h"

#include <array>
#include <utility>

#include "kernels/pool.h"
#include "ops/copy.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/view.h"
#include "ops/window.h"

namespace pydl {
namespace {

// The op's name, how many of its input's axes are pooled, and the windows on them.
struct Pooling {
  const char* op;
  int axes;
  PoolShape shape;

  // The sizes of the input or the output, with the leading axes of `x`, which is either.
  Dims sizes(const Tensor& x, bool input) const {
    Dims sizes = x.sizes();
    const Window* windows[] = {&shape.columns, &shape.rows, &shape.layers};
    for (int i = 0; i < axes; ++i) sizes[x.dim() - 1 - i] = input ? windows[i]->input : windows[i]->output;
    return sizes;
  }
};

const char* by_axes(int axes, const std::array<const char*, 3>& choices) { return choices[axes - 1]; }

void check_input(const char* op, const Tensor& x, int axes) {
  check_real_operands(op, x);
  const int lead = x.dim() - axes;
  const int64_t pixels = lead == 1 || lead == 2 ? x.sizes().slice(lead, x.dim()).product() : 0;
  PYDL_CHECK(Value, pixels > 0, op, ": expected an input of shape ",
             by_axes(axes, {"(N, C, L) or (C, L) with L above 0", "(N, C, H, W) or (C, H, W) with some pixels",
                            "(N, C, D, H, W) or (C, D, H, W) with some pixels"}),
             ", got ", x.sizes());
  PYDL_CHECK(Value, pixels <= INT32_MAX, op, ": an image can have at most ", INT32_MAX, " pixels");
}

// window(i, side) makes the window of the layers, rows or columns. An axis that the input lacks is one pixel long.
template <class MakeWindow>
Pooling pooling_of(const char* op, const Tensor& x, int axes, bool adaptive, const MakeWindow& window) {
  const auto on = [&](int i) { return i < 3 - axes ? Window{1, 1, 1, 1, 0, 1} : window(i, x.size(i - 3)); };
  return {op, axes, {x.dim() == axes + 2 ? x.size(0) : 1, x.size(-axes - 1), on(1), on(2), adaptive, on(0)}};
}

// The options, checked, for each of three axes.
struct Sliding {
  Sliding(const char* op, const PoolOptions& options)
      : kernel(spatial_sizes(op, "kernel_size", options.kernel, options.axes, 1, 1)),
        stride(options.stride.empty() ? kernel : spatial_sizes(op, "stride", options.stride, options.axes, 1, 1)),
        padding(spatial_sizes(op, "padding", options.padding, options.axes, 0, 0)),
        dilation(spatial_sizes(op, "dilation", options.dilation, options.axes, 1, 1)) {}

  Dims kernel, stride, padding, dilation;
};

Pooling sliding(const char* op, const Tensor& x, const PoolOptions& options) {
  check_input(op, x, options.axes);
  const Sliding s(op, options);
  return pooling_of(op, x, options.axes, false, [&](int i, int64_t side) {
    PYDL_CHECK(Value, s.padding[i] <= s.kernel[i] / 2, op, ": padding ", s.padding[i],
               " is more than half of kernel_size ", s.kernel[i]);
    const Window w =
        slide(op, x.sizes(), {side, 0, s.kernel[i], s.stride[i], s.padding[i], s.dilation[i]}, options.ceil_mode);
    for (int64_t out = 0; w.dilation > 1 && out < w.output; ++out) {
      const formula::Taps taps = formula::pool_taps(w, false, out);
      PYDL_CHECK(Value, taps.begin < taps.end, op, ": with dilation ", w.dilation, " and padding ", w.padding,
                 ", a window misses the input of shape ", x.sizes(), " altogether");
    }
    return w;
  });
}

Pooling adaptive(const char* op, const Tensor& x, int axes, const PoolSize& size) {
  check_input(op, x, axes);
  PYDL_CHECK(Value, size.size() == 1 || std::cmp_equal(size.size(), axes), op, ": output_size must be one number",
             by_axes(axes, {"", " or two", " or three"}), ", got ", size.size());
  Dims wanted;
  for (int i = 0; i < axes; ++i) wanted.push_back(size[size.size() == 1 ? 0 : i].value_or(x.size(i - axes)));
  const Dims output = spatial_sizes(op, "output_size", wanted, axes, 0, 1);
  // Where the sizes divide, the windows slide, and those have the quicker kernels.
  bool uneven = false;
  for (int i = -axes; i < 0; ++i) uneven |= output[3 + i] == 0 || x.size(i) % output[3 + i] != 0;
  return pooling_of(op, x, axes, uneven, [&](int i, int64_t side) {
    const int64_t step = uneven ? 1 : side / output[i];
    return Window{side, output[i], step, step, 0, 1};
  });
}

// Whether the CPU is quick on each plane of a row-major tensor, whatever the kind and direction of the pooling: the
// windows are far apart, or there is too little to make up for transposing.
bool favours_planes(const Pooling& p) {
  const PoolShape& shape = p.shape;
  const int64_t planes = shape.batch * shape.channels;
  const int64_t outputs = shape.rows.output * shape.columns.output;
  return p.axes == 3 || planes < 4 || planes * outputs <= 64 ||
         (shape.columns.input >= 4 * shape.columns.output && shape.rows.input * shape.columns.input >= 24 * outputs);
}

// Whether to pool each channel of a row-major `x` as an image of its own, rather than transpose it. Neighbouring
// windows then share a vector or a warp, so they must lie close together.
bool by_planes(const Pooling& p, const Tensor& x, bool average) {
  const Window& columns = p.shape.columns;
  // Windows that padding cuts short go one by one, which an average makes up for only in longer rows.
  const int64_t fewest = 8 + (average ? 16 * columns.padding : 0);
  if (p.axes < 3 && !physical(x).is_contiguous()) return false;
  if (x.device().is_cpu())
    return favours_planes(p) || (!p.shape.adaptive && columns.stride <= 2 && columns.output >= fewest);
  return !is_channels_last(physical(x)) &&
         (columns.input <= 8 * columns.output || (average && has_one_window(p.shape)));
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

// Calls pool(pooling, image) with `x` as (N, C, H, W), and gives its results the axes of `x`. With `backward`, `x` is
// the size of the output.
template <class Pool>
Indexed as_image(const Pooling& p, const Tensor& x, bool backward, const Pool& pool) {
  Pooling seen{p.op, 2, p.shape};
  PoolShape& shape = seen.shape;
  // The CPU's vectors run along the channels. Where those are few and must be transposed anyway, the whole batch's
  // are taken as those of one image.
  if (x.device().is_cpu() && shape.channels < 16 && physical(x).is_contiguous())
    shape.channels *= std::exchange(shape.batch, 1);
  const Dims image{shape.batch, shape.channels, backward ? shape.rows.output : shape.rows.input,
                   backward ? shape.columns.output : shape.columns.input};
  if (x.sizes() == image) return pool(seen, x);
  const Dims sizes = p.sizes(x, backward);
  const Indexed out = pool(seen, reshape(x, image));
  return {reshape(out.values, sizes), out.indices ? reshape(out.indices, sizes) : Tensor()};
}

// A GPU pools a volume's planes, and then images whose rows are the pooled planes. pool(pooling, images, is_first)
// does either.
template <class Pool>
Tensor in_turn(const Pooling& p, const Tensor& x, const Pool& pool) {
  const PoolShape& shape = p.shape;
  const int64_t layers = shape.layers.input, area = shape.rows.output * shape.columns.output;
  const Pooling planes{p.op, 2, {shape.batch, shape.channels * layers, shape.rows, shape.columns, shape.adaptive}};
  const Pooling depth{p.op, 2, {shape.batch, shape.channels, shape.layers, {area, area, 1, 1, 0, 1}, shape.adaptive}};
  const Tensor pooled = pool(planes, flatten(x, -4, -3), true);
  return reshape(pool(depth, reshape(pooled, {shape.batch, shape.channels, layers, area}), false), p.sizes(x, false));
}

// Whether pooling `x` is a reduction of its rows, which shares even a single plane among the threads.
bool reduces_planes(const Pooling& p, const Tensor& x) {
  const Window &rows = p.shape.rows, &columns = p.shape.columns;
  return p.axes < 3 && x.device().is_cpu() && x.numel() && has_one_window(p.shape) && physical(x).is_contiguous() &&
         rows.dilation * columns.dilation == 1 && rows.padding + columns.padding == 0 &&
         rows.input * columns.input >= 32;
}

Indexed max_in(PoolOrder order, const Pooling& p, const Tensor& x, bool with_indices) {
  const Dims sizes = p.sizes(x, false);
  const PoolShape shape = order.seen(p.shape);
  const Tensor out = order.empty(sizes, x);
  const bool as_taps = !with_indices && !x.device().is_cpu() && has_small_windows(shape);
  Tensor where;
  if (with_indices || tracks({&x, 1}))
    where = Tensor::empty(sizes, physical(out).strides(), as_taps ? DType::UInt8 : DType::Int32, x.device());
  if (out.numel()) {
    const Tensor from = order.read(x);
    launch(p.op, x,
           MaxPool{shape, from.data(), physical(out).data(), data_if<int32_t>(where), data_if<uint8_t>(where)});
  }
  record(p.op, out, {x}, {where}, [op = p.op, shape, order](Backward& b) {
    b.refuse_second_order();
    if (b.grad.numel() == 0) return b.give(0, zeros(b.input_sizes(0), b.grad));
    const Tensor dy = order.read(b.grad), dx = order.empty(b.input_sizes(0), b.grad), where = b.saved(0);
    launch(op, dy,
           MaxPoolBackward{shape, dy.data(), data_if<int32_t>(where), data_if<uint8_t>(where), physical(dx).data()});
    b.give(0, dx);
  });
  return {out, with_indices ? to(where, DType::Int64, x.device(), MemoryFormat::Contiguous) : Tensor()};
}

Indexed run_max(const Pooling& p, const Tensor& x, bool with_indices) {
  // Of several NaNs, a reduction points to the first, and pooling to the last.
  if (!with_indices && reduces_planes(p, x)) {
    const Tensor largest = arg_extremum(true, flatten(x, -p.axes, -1), -1, true).values;
    return {p.axes == 2 ? unsqueeze(largest, -1) : largest, {}};
  }
  if (p.axes == 3 && !x.device().is_cpu())
    return {in_turn(p, x, [](const Pooling& part, const Tensor& t, bool) { return run_max(part, t, false).values; }),
            {}};
  if (by_planes(p, x, false)) return max_in({true}, p, x, with_indices);
  return as_image(p, x, false, [&](const Pooling& seen, const Tensor& image) {
    return max_in({by_planes(seen, image, false)}, seen, image, with_indices);
  });
}

struct Averaging {
  bool backward, count_padding;
  int64_t divisor;
};

// Averaging is linear, so each direction is the gradient of the other.
Tensor average_in(PoolOrder order, const Pooling& p, const Tensor& x, Averaging how) {
  // Going backward, the CPU's neighbouring windows share no vectors.
  if (order.planes && how.backward && x.device().is_cpu() && !favours_planes(p))
    return as_image(p, x, true,
                    [&](const Pooling& seen, const Tensor& image) {
                      return Indexed{average_in({false}, seen, image, how), {}};
                    })
        .values;
  const Dims sizes = p.sizes(x, how.backward);
  const Tensor out = x.numel() ? order.empty(sizes, x) : zeros(sizes, x);
  if (x.numel() && out.numel()) {
    const Tensor from = order.read(x);
    launch(
        p.op, x,
        AvgPool{order.seen(p.shape), how.backward, how.count_padding, how.divisor, from.data(), physical(out).data()});
  }
  how.backward = !how.backward;
  return record(p.op, out, {x}, {}, [=](Backward& b) { b.give(0, average_in(order, p, b.grad, how)); });
}

Tensor run_average(const Pooling& p, const Tensor& x, Averaging how) {
  if (!how.divisor && reduces_planes(p, x)) return mean(x, p.axes == 2 ? Dims{-2, -1} : Dims{-1}, true);
  if (p.axes == 3 && !x.device().is_cpu())
    return in_turn(p, x, [&](const Pooling& part, const Tensor& images, bool is_first) {
      return run_average(part, images, {false, how.count_padding, is_first || !how.divisor ? how.divisor : 1});
    });
  if (by_planes(p, x, true)) return average_in({true}, p, x, how);
  return as_image(p, x, false,
                  [&](const Pooling& seen, const Tensor& image) {
                    return Indexed{average_in({by_planes(seen, image, true)}, seen, image, how), {}};
                  })
      .values;
}

}  // namespace

Indexed max_pool(const Tensor& x, const PoolOptions& options, bool with_indices) {
  const char* op = by_axes(options.axes, {"max_pool1d", "max_pool2d", "max_pool3d"});
  PYDL_CHECK(NotImplemented, !with_indices || options.axes < 3, op, ": return_indices is not supported");
  return run_max(sliding(op, x, options), x, with_indices);
}

Tensor avg_pool(const Tensor& x, const PoolOptions& options, bool count_padding, std::optional<int64_t> divisor) {
  const char* op = by_axes(options.axes, {"avg_pool1d", "avg_pool2d", "avg_pool3d"});
  PYDL_CHECK(Value, divisor != 0, op, ": divisor_override must not be 0");
  return run_average(sliding(op, x, options), x, {false, count_padding, divisor.value_or(0)});
}

Tensor max_unpool(const Tensor& x, const Tensor& indices, const PoolOptions& options, const std::optional<Dims>& size) {
  const int axes = options.axes, lead = x.dim() - axes;
  const char* op = axes == 2 ? "max_unpool2d" : "max_unpool1d";
  const Sliding s(op, options);
  PYDL_CHECK(Value, lead == 1 || lead == 2, op, ": input must have ", axes + 1, " or ", axes + 2,
             " axes, but has shape ", x.sizes());
  PYDL_CHECK(Value, indices.sizes() == x.sizes(), op, ": input is ", x.sizes(), ", but indices are ", indices.sizes());
  PYDL_CHECK(Value, !size || size->size() == axes || size->size() == x.dim(), op,
             ": the length of output_size must be one of ", axes, ", ", x.dim(), ", not ", size->size());
  Dims covered = x.sizes();
  for (int i = -axes; i < 0; ++i)
    covered[x.dim() + i] = (x.size(i) - 1) * s.stride[3 + i] + s.kernel[3 + i] - 2 * s.padding[3 + i];
  Dims sizes = covered;
  for (int i = -axes; size && i < 0; ++i) {
    const int64_t side = sizes[x.dim() + i] = (*size)[size->size() + i], usual = covered[x.dim() + i];
    PYDL_CHECK(Value, side > usual - s.stride[3 + i] && side < usual + s.stride[3 + i], op, ": output_size ", *size,
               " is a stride or more from ", covered.slice(lead, x.dim()));
  }
  checked_numel(sizes);
  Dims flat = sizes.slice(0, lead);
  flat.push_back(sizes.slice(lead, x.dim()).product());
  const Tensor out = scatter(Into::Own, zeros(flat, x), -1, flatten(indices, lead, -1), flatten(x, lead, -1), false);
  return axes == 1 ? out : view(out, sizes);
}

Indexed adaptive_max_pool(const Tensor& x, int axes, const PoolSize& size, bool with_indices) {
  return run_max(adaptive(axes == 2 ? "adaptive_max_pool2d" : "adaptive_max_pool1d", x, axes, size), x, with_indices);
}

Tensor adaptive_avg_pool(const Tensor& x, int axes, const PoolSize& size) {
  const char* op = by_axes(axes, {"adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"});
  return run_average(adaptive(op, x, axes, size), x, {false, false, 0});
}

}  // namespace pydl
