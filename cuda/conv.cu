// Convolution as matrix products (gemm.cuh), one for each group, with the images' patches as an operand:
//   forward    y [pixel, out]     = patches of x  [pixel, (tap, in)]  * weight [out, (tap, in)]
//   input      dx [pixel, in]     = patches of dy [pixel, (tap, out)] * weight [in, (tap, out)]
//   weight     dw [(tap, in), out] = the sum over pixels of patches of x [pixel, (tap, in)] * dy [pixel, out]
// With a stride, an input pixel is reached only by some taps. Pixels a stride apart share them, so each such phase
// is a product of its own, and none multiplies by zeros.
#include <cstdlib>
#include <numeric>
#include <optional>

#include "core/error.h"
#include "cuda/backend.h"
#include "cuda/conv_patches.cuh"
#include "cuda/gemm.cuh"
#include "cuda/threads.cuh"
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

// Gives b [group, made, (tap, channel)] the taps that the axes use, and zeros for channels beyond filters.read.
struct PackFilters {
  Filters filters;
  Axis rows, columns;
  gemm::Planes b;
  int tap_length;
  WideDivisor channels, tap_columns, tap_rows, made;

  __device__ __forceinline__ void operator()(int64_t i) const {
    const int channel = channels.peel(i), column = tap_columns.peel(i), row = tap_rows.peel(i);
    const int output = made.peel(i), group = i, width = columns.taps.size;
    const int64_t at = group * filters.made * filters.read * rows.taps.size * width + output * filters.made_stride +
                       channel * filters.read_stride + rows.taps[row] * width + columns.taps[column];
    const int k = (row * columns.sweep.taps + column) * tap_length + channel;
    b.store(group, output, k, channel < filters.read ? filters.data[at] : 0.0f);
  }
};

// Copies rows into longer ones, padded with zeros, or into shorter ones.
struct ResizeRows {
  const float* from;
  float* to;
  int64_t from_length;
  WideDivisor to_length;

  __device__ __forceinline__ void operator()(int64_t i) const {
    int64_t row = i;
    const int64_t column = to_length.peel(row);
    to[i] = column < from_length ? from[row * from_length + column] : 0.0f;
  }
};

// Channels-last images. If a few more channels let their patches be copied 16 bytes at a time, a padded copy.
class Images {
 public:
  Images(const Context& context, const void* data, int64_t pixels, int64_t groups, int64_t channels, int64_t taps)
      : data(static_cast<const float*>(data)), groups(groups), channels(channels) {
    constexpr int64_t kElementsWorthALaunch = 1 << 13;  // of the patches, for each multiprocessor
    const int64_t least = kElementsWorthALaunch * properties(context.device.index).multiprocessors;
    if (groups > 1 || channels % 4 == 0 || channels < 3 || pixels * channels * taps < least) return;
    this->channels = round_up(channels, 4);
    const int64_t count = pixels * groups * this->channels;
    float* padded = padded_.emplace(context, count * sizeof(float)).as<float>();
    launch_each(context, count, ResizeRows{this->data, padded, channels, WideDivisor(this->channels)});
    this->data = padded;
  }

  PatchSource patches(int64_t batch, const Axis& rows, const Axis& columns) const {
    return {data, batch, groups * channels, groups, rows.sweep, columns.sweep};
  }

  const float* data;
  int64_t groups, channels;  // of a group

 private:
  std::optional<Scratch> padded_;
};

void convolve(const Context& context, int64_t batch, const Axis& rows, const Axis& columns, const Images& images,
              const Filters& filters, const void* bias, void* results) {
  const int64_t groups = filters.groups, made = filters.made, channels = groups * made;
  const int64_t length = images.channels * rows.sweep.taps * columns.sweep.taps;
  const PatchSource patches = images.patches(batch, rows, columns);
  // Either kernel needs the filters packed, so that costs neither more.
  const gemm::Plan plan =
      gemm::make_plan(context, {groups, batch * rows.sweep.count * columns.sweep.count, made, length},
                      {patches.vectors, true, groups > 1});
  const gemm::PlaneBuffer weights(context, plan, groups);
  if (length)
    launch_each(
        context, channels * length,
        PackFilters{filters, rows, columns, weights.planes(), int(images.channels), WideDivisor(images.channels),
                    WideDivisor(columns.sweep.taps), WideDivisor(rows.sweep.taps), WideDivisor(made)});

  const int64_t line = columns.results.size * channels;
  float* const first = static_cast<float*>(results) + rows.results.first * line + columns.results.first * channels;
  const gemm::RowStrides pixels{patches.grid.rows, patches.grid.columns, rows.results.size * line,
                                rows.results.step * line, columns.results.step * channels};
  const gemm::Bias by_channel{static_cast<const float*>(bias), int(made), false};
  gemm::multiply<Order::DepthInner>(context, plan, patches, weights.planes(),
                                    {first, made, pixels, 1, gemm::longest_run(results, made), 1, by_channel});
}

Images inputs_of(const Context& context, const ConvShape& s, const void* x) {
  return {context,
          x,
          s.batch * s.rows.input * s.columns.input,
          s.groups,
          s.in_channels / s.groups,
          ceil_div(s.rows.kernel * s.columns.kernel, s.rows.stride * s.columns.stride)};
}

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
  convolve(context, s.batch, forward_axis(s.rows), forward_axis(s.columns), inputs_of(context, s, c.x), filters, c.bias,
           c.y);
}

template <>
void Backend::run(const Context& context, const ConvBackwardInput& c) {
  using namespace conv;
  const ConvShape& s = c.shape;
  check_limits(context, s);
  const int64_t inputs = s.in_channels / s.groups, taps = s.rows.kernel * s.columns.kernel;
  const Filters filters{static_cast<const float*>(c.weight), s.groups, inputs,
                        s.out_channels / s.groups,           taps,     inputs * taps};
  const Images dy(context, c.dy, s.batch * s.rows.output * s.columns.output, s.groups, filters.read, taps);
  for (int64_t row = 0; row < lesser(s.rows.stride, s.rows.input); ++row)
    for (int64_t column = 0; column < lesser(s.columns.stride, s.columns.input); ++column)
      convolve(context, s.batch, backward_axis(s.rows, row), backward_axis(s.columns, column), dy, filters, c.bias,
               c.dx);
}

template <>
void Backend::run(const Context& context, const ConvBackwardWeight& c) {
  using namespace conv;
  const ConvShape& s = c.shape;
  check_limits(context, s);
  const int64_t inputs = s.in_channels / s.groups, outputs = s.out_channels / s.groups;
  const int64_t taps = s.rows.kernel * s.columns.kernel, pixels = s.batch * s.rows.output * s.columns.output;
  const Images x = inputs_of(context, s, c.x);
  const PatchSource patches = x.patches(s.batch, forward_axis(s.rows), forward_axis(s.columns));
  const int64_t length = x.channels * taps;
  const gemm::Plan plan =
      gemm::make_plan(context, {s.groups, length, outputs, pixels}, {patches.vectors, false, s.groups > 1});
  const auto sum_into = [&](float* dweight) {
    const gemm::RowStrides tap_and_input{Divisor(taps), Divisor(x.channels), 0, 1, taps};
    const gemm::MatrixSource dy(c.dy, pixels, outputs, s.out_channels, outputs);
    gemm::multiply<Order::RowInner, Order::RowInner>(context, plan, patches, dy,
                                                     {dweight, outputs * length, tap_and_input, length, 1, 1});
  };
  float* const dweight = static_cast<float*>(c.dweight);
  if (x.channels == inputs) return sum_into(dweight);
  const Scratch padded(context, s.out_channels * length * sizeof(float));
  sum_into(padded.as<float>());
  launch_each(context, s.out_channels * inputs * taps,
              ResizeRows{padded.as<float>(), dweight, length, WideDivisor(inputs * taps)});
}

}  // namespace pydl::cuda
