// Convolution as matrix products (gemm.cuh), one for each group, with the images' patches as an operand:
//   forward    y [pixel, out]     = patches of x  [pixel, (tap, in)]  * weight [out, (tap, in)]
//   input      dx [pixel, in]     = patches of dy [pixel, (tap, out)] * weight [in, (tap, out)]
//   weight     dw [out, (tap, in)] = the sum over pixels of dy [pixel, out] * patches of x [pixel, (tap, in)]
// With a stride, an input pixel is reached only by some taps. Pixels a stride apart share them, so each such phase
// is a product of its own, and none multiplies by zeros.
#include <cstdlib>
#include <numeric>

#include "core/error.h"
#include "cuda/backend.h"
#include "cuda/conv_patches.cuh"
#include "cuda/gemm.cuh"
#include "kernels/conv.h"
#include "kernels/window.h"

namespace pydl::cuda {
namespace conv {
namespace {

using gemm::Order;

// Every `step`th of `size` things, from `first`.
struct Subset {
  int size, first, step;

  __device__ __forceinline__ int operator[](int i) const { return first + i * step; }
};

// One axis of a product that makes images: what it reads, with which of the weight's taps, for which positions.
struct Axis {
  Sweep sweep;
  Subset taps, results;
};

void check_limits(const Context& context, const ConvShape& shape) {
  for (const Window& w : {shape.rows, shape.columns})
    PYDL_CHECK(Value, w.input + 2 * std::abs(w.padding) + w.span() + w.output * w.stride + w.dilation < kMaxCoordinate,
               context.op, ": an image's side, with its padding, stride and dilation, must be below ", kMaxCoordinate,
               " on the GPU");
}

Axis forward_axis(const Window& w) {
  return {{int(w.input), int(w.output), int(w.kernel), int(w.stride), int(-w.padding), int(w.dilation)},
          {int(w.kernel), 0, 1},
          {int(w.output), 0, 1}};
}

// For the input positions phase, phase + stride, ...: tap t reaches them if the stride divides
// phase + padding - t * dilation.
Axis backward_axis(const Window& w, int64_t phase) {
  const int64_t tap_step = w.stride / std::gcd(w.stride, w.dilation);
  const auto distance = [&](int64_t tap) { return phase + w.padding - tap * w.dilation; };
  int64_t first = 0;
  while (first < w.kernel && distance(first) % w.stride) ++first;
  return {{int(w.output), int(ceil_div(w.input - phase, w.stride)), int(ceil_div(w.kernel - first, tap_step)), 1,
           int(distance(first) / w.stride), int(-w.dilation * tap_step / w.stride)},
          {int(w.kernel), int(first), int(tap_step)},
          {int(w.input), int(phase), int(w.stride)}};
}

// The weight as [group, made channel, read channel, tap], where the first of those is the product's n.
struct Filters {
  const float* data;
  int64_t groups, made, read, made_stride, read_stride;
};

constexpr int kPackThreads = 256;

// packed [group, made, (tap, read)], for the taps that the axes use.
__global__ void __launch_bounds__(kPackThreads)
    pack_filters(const Filters filters, const Axis rows, const Axis columns, int length, float* __restrict__ packed) {
  const int64_t group = blockIdx.x / filters.made, made = blockIdx.x % filters.made;
  const int read = static_cast<int>(filters.read), kernel_width = columns.taps.size;
  const float* filter =
      filters.data + group * filters.made * read * rows.taps.size * kernel_width + made * filters.made_stride;
  for (int i = threadIdx.x; i < length; i += blockDim.x) {
    const int tap = i / read, row = rows.taps[tap / columns.sweep.taps],
              column = columns.taps[tap % columns.sweep.taps];
    packed[int64_t{blockIdx.x} * length + i] = filter[i % read * filters.read_stride + row * kernel_width + column];
  }
}

struct ImageLayout {
  PixelGrid grid;
  Subset rows, columns;
  int channels, group_channels;

  __device__ __forceinline__ int64_t offset(int group, int index, int channel) const {
    const Pixel pixel = grid[index];
    const int64_t position =
        (int64_t{pixel.image} * rows.size + rows[pixel.row]) * columns.size + columns[pixel.column];
    return position * channels + (group * group_channels + channel);
  }
};

void convolve(const Context& context, int64_t batch, const Axis& rows, const Axis& columns, const void* images,
              const Filters& filters, const void* bias, void* results) {
  const int64_t groups = filters.groups, made = filters.made;
  const int64_t length = filters.read * rows.sweep.taps * columns.sweep.taps;
  const gemm::Plan plan =
      gemm::make_plan(context, {groups, batch * rows.sweep.count * columns.sweep.count, made, length});

  const Scratch packed(context, greater(1, groups * made * length) * sizeof(float));
  if (length)
    launch(context, pack_filters, groups * made, lesser(kPackThreads, round_up(length, kWarpSize)), 0, filters, rows,
           columns, plan.k, packed.as<float>());

  const PatchSource patches(images, batch, groups * filters.read, groups, rows.sweep, columns.sweep);
  const gemm::MatrixSource weights(packed.as<float>(), made, length, length, made * length);
  const ImageLayout layout{patches.grid, rows.results, columns.results, int(groups * made), int(made)};
  const gemm::Result<ImageLayout> result{
      static_cast<float*>(results),    layout,    gemm::is_vector_aligned(results, made),
      static_cast<const float*>(bias), int(made), false};
  gemm::multiply<Order::DepthInner, Order::DepthInner>(context, plan, patches, weights, result);
}

// Turns a column (tap, in) back into the weight's (in, tap).
struct WeightLayout {
  Divisor inputs;
  int outputs, taps;

  __device__ __forceinline__ int64_t offset(int group, int output, int column) const {
    const int tap = inputs.divide(column), input = column - tap * int(inputs.value);
    return (int64_t{group * outputs + output} * inputs.value + input) * taps + tap;
  }
};

}  // namespace
}  // namespace conv

template <>
void Backend::run(const Context& context, const ConvForward& c) {
  using namespace conv;
  const ConvShape& s = c.shape;
  check_limits(context, s);
  const int64_t inputs = s.in_channels / s.groups, taps = s.rows.kernel * s.columns.kernel;
  const Filters filters{
      static_cast<const float*>(c.weight), s.groups, s.out_channels / s.groups, inputs, inputs * taps, taps};
  convolve(context, s.batch, forward_axis(s.rows), forward_axis(s.columns), c.x, filters, c.bias, c.y);
}

template <>
void Backend::run(const Context& context, const ConvBackwardInput& c) {
  using namespace conv;
  const ConvShape& s = c.shape;
  check_limits(context, s);
  const int64_t inputs = s.in_channels / s.groups, taps = s.rows.kernel * s.columns.kernel;
  const Filters filters{static_cast<const float*>(c.weight), s.groups, inputs,
                        s.out_channels / s.groups,           taps,     inputs * taps};
  for (int64_t row = 0; row < lesser(s.rows.stride, s.rows.input); ++row)
    for (int64_t column = 0; column < lesser(s.columns.stride, s.columns.input); ++column)
      convolve(context, s.batch, backward_axis(s.rows, row), backward_axis(s.columns, column), c.dy, filters, c.bias,
               c.dx);
}

template <>
void Backend::run(const Context& context, const ConvBackwardWeight& c) {
  using namespace conv;
  const ConvShape& s = c.shape;
  check_limits(context, s);
  const int64_t inputs = s.in_channels / s.groups, outputs = s.out_channels / s.groups;
  const int64_t taps = s.rows.kernel * s.columns.kernel, pixels = s.batch * s.rows.output * s.columns.output;
  const gemm::Plan plan = gemm::make_plan(context, {s.groups, outputs, taps * inputs, pixels});
  const gemm::MatrixSource dy(c.dy, pixels, outputs, s.out_channels, outputs);
  const PatchSource patches(c.x, s.batch, s.in_channels, s.groups, forward_axis(s.rows).sweep,
                            forward_axis(s.columns).sweep);
  const WeightLayout layout{Divisor(inputs), int(outputs), int(taps)};
  const gemm::Result<WeightLayout> result{static_cast<float*>(c.dweight), layout, false, nullptr, 0, false};
  gemm::multiply<Order::RowInner, Order::RowInner>(context, plan, dy, patches, result);
}

}  // namespace pydl::cuda
