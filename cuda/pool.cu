// Pooling. A thread makes a few neighbouring channels of one pixel of the result. Backward gathers from the windows
// that cover its pixel, so it needs neither atomics nor a zeroed result. These kernels take any window;
// the common ones are in pool_small.cuh.
#include "cuda/divisor.cuh"
#include "cuda/pool_small.cuh"
#include "cuda/threads.cuh"
#include "kernels/elementwise.h"
#include "kernels/pool.h"
#include "kernels/reduce.h"
#include "kernels/window.h"

namespace pydl::cuda {
namespace {

using formula::Taps;

// The outputs from `begin` and below `end` have windows that reach over an input position.
struct Cover {
  int64_t begin, end;
};

struct Axis {
  Window window;
  bool adaptive;
  WideDivisor by_step;

  Axis(const Window& window, bool adaptive)
      : window(window), adaptive(adaptive), by_step(adaptive ? window.input : window.stride) {}

  __device__ __forceinline__ Taps taps(int64_t out) const { return formula::pool_taps(window, adaptive, out); }

  __device__ __forceinline__ Cover cover(int64_t in) const {
    if (adaptive)
      return {by_step.divide(in * window.output), by_step.divide((in + 1) * window.output + window.input - 1)};
    const int64_t padded = in + window.padding, span = window.span();
    return {padded < span ? 0 : by_step.divide(padded - span) + 1, lesser(by_step.divide(padded) + 1, window.output)};
  }
};

// A thread's place in the result.
struct Place {
  int64_t image, row, column, channel;
};

struct Geometry {
  Axis rows, columns;
  int64_t channels, threads;
  WideDivisor by_packs, by_columns, by_rows;

  Geometry(const PoolShape& shape, bool backward, int width)
      : rows(shape.rows, shape.adaptive), columns(shape.columns, shape.adaptive), channels(shape.channels) {
    const int64_t height = backward ? shape.rows.input : shape.rows.output;
    const int64_t breadth = backward ? shape.columns.input : shape.columns.output;
    threads = shape.batch * height * breadth * (channels / width);
    by_packs = WideDivisor(channels / width);
    by_columns = WideDivisor(breadth);
    by_rows = WideDivisor(height);
  }

  __device__ __forceinline__ Place place(int64_t i, int width) const {
    const int64_t channel = by_packs.peel(i) * width, column = by_columns.peel(i), row = by_rows.peel(i);
    return {i, row, column, channel};
  }
  __device__ __forceinline__ int64_t in_x(const Place& at, int64_t row, int64_t column) const {
    return ((at.image * rows.window.input + row) * columns.window.input + column) * channels + at.channel;
  }
  __device__ __forceinline__ int64_t in_y(const Place& at, int64_t row, int64_t column) const {
    return ((at.image * rows.window.output + row) * columns.window.output + column) * channels + at.channel;
  }
};

template <int kWidth>
struct alignas(4 * kWidth) Pixels {
  int32_t of[kWidth];
};

template <int kWidth>
struct MaxForward {
  Geometry g;
  MaxPool pool;

  __device__ void operator()(int64_t i) const {
    const Place at = g.place(i, kWidth);
    const Taps rows = g.rows.taps(at.row), columns = g.columns.taps(at.column);
    const int64_t breadth = g.columns.window.input;
    auto best = Pack<kWidth>::all(-INFINITY);
    Pixels<kWidth> where;
    for (int32_t& pixel : where.of) pixel = static_cast<int32_t>(rows.begin * breadth + columns.begin);
    for (int64_t row = rows.begin; row < rows.end; row += g.rows.window.dilation) {
      for (int64_t column = columns.begin; column < columns.end; column += g.columns.window.dilation) {
        const auto values = Pack<kWidth>::load(pool.x, g.in_x(at, row, column));
#pragma unroll
        for (int j = 0; j < kWidth; ++j) {
          if (values[j] > best[j] || values[j] != values[j]) {
            best[j] = values[j];
            where.of[j] = static_cast<int32_t>(row * breadth + column);
          }
        }
      }
    }
    best.store(pool.y, i * kWidth);
    if (pool.where) reinterpret_cast<Pixels<kWidth>*>(pool.where)[i] = where;
  }
};

template <int kWidth>
struct MaxBackward {
  Geometry g;
  MaxPoolBackward pool;

  __device__ void operator()(int64_t i) const {
    const Place at = g.place(i, kWidth);
    const Cover rows = g.rows.cover(at.row), columns = g.columns.cover(at.column);
    const auto pixel = static_cast<int32_t>(at.row * g.columns.window.input + at.column);
    auto sum = Pack<kWidth>::all(0);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        const int64_t out = g.in_y(at, row, column);
        const auto where = *reinterpret_cast<const Pixels<kWidth>*>(pool.where + out);
        const auto dy = Pack<kWidth>::load(pool.dy, out);
#pragma unroll
        for (int j = 0; j < kWidth; ++j) sum[j] += where.of[j] == pixel ? dy[j] : 0;
      }
    }
    sum.store(pool.dx, i * kWidth);
  }
};

template <int kWidth>
struct AverageForward {
  Geometry g;
  AvgPool pool;

  __device__ void operator()(int64_t i) const {
    const Place at = g.place(i, kWidth);
    const Taps rows = g.rows.taps(at.row), columns = g.columns.taps(at.column);
    auto sum = Pack<kWidth>::all(0);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      auto line = Pack<kWidth>::all(0);  // summed apart, which keeps the error of a large window small
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        const auto values = Pack<kWidth>::load(pool.from, g.in_x(at, row, column));
#pragma unroll
        for (int j = 0; j < kWidth; ++j) line[j] += values[j];
      }
#pragma unroll
      for (int j = 0; j < kWidth; ++j) sum[j] += line[j];
    }
    const auto divisor = static_cast<float>(formula::pool_divisor(pool, rows, columns));
    for (float& value : sum.values) value /= divisor;
    sum.store(pool.to, i * kWidth);
  }
};

template <int kWidth>
struct AverageBackward {
  Geometry g;
  AvgPool pool;

  __device__ void operator()(int64_t i) const {
    const Place at = g.place(i, kWidth);
    const Cover rows = g.rows.cover(at.row), columns = g.columns.cover(at.column);
    auto sum = Pack<kWidth>::all(0);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Taps row_taps = g.rows.taps(row);
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        const float share = 1 / static_cast<float>(formula::pool_divisor(pool, row_taps, g.columns.taps(column)));
        const auto dy = Pack<kWidth>::load(pool.from, g.in_y(at, row, column));
#pragma unroll
        for (int j = 0; j < kWidth; ++j) sum[j] += dy[j] * share;
      }
    }
    sum.store(pool.to, i * kWidth);
  }
};

template <template <int> class Body, class Contract>
void launch_pool(const Context& context, const Contract& pool, bool backward,
                 std::initializer_list<const void*> arrays) {
  with_width(pool.shape.channels, arrays, [&](auto width) {
    const Geometry geometry(pool.shape, backward, width);
    launch_each(context, geometry.threads, Body<decltype(width)::value>{geometry, pool});
  });
}

// The divisor that all windows have, or 0 if they may differ.
int64_t common_divisor(const AvgPool& pool) {
  const PoolShape& shape = pool.shape;
  const auto at = [&](int64_t row, int64_t column) {
    return formula::pool_divisor(pool, formula::pool_taps(shape.rows, shape.adaptive, row),
                                 formula::pool_taps(shape.columns, shape.adaptive, column));
  };
  const int64_t first = at(0, 0), windows = shape.rows.output * shape.columns.output;
  const bool whole = !shape.adaptive && first == shape.rows.kernel * shape.columns.kernel &&
                     first == at(shape.rows.output - 1, shape.columns.output - 1);
  return whole || pool.divisor || windows == 1 ? first : 0;
}

// One window over the whole image: a reduction, and backward a broadcast.
void average_all(const Context& context, const AvgPool& pool) {
  const int64_t batch = pool.shape.batch, channels = pool.shape.channels;
  const int64_t pixels = pool.shape.rows.input * pool.shape.columns.input;
  const auto divisor = static_cast<double>(common_divisor(pool));
  if (!pool.backward)
    return Backend::run(context, Reduce{ReduceOp::Sum, pool.from, pool.to, {batch, pixels, channels}, divisor});
  void* dy = const_cast<void*>(pool.from);
  const Operand by{nullptr, {}, Scalar(divisor)};
  const Loop planes{2, 3, batch * pixels, {pixels, batch}, {{pool.to, {1, pixels}, {}}, {dy, {0, 1}, {}}, by}};
  const Loop images{3,
                    3,
                    batch * pixels * channels,
                    {channels, pixels, batch},
                    {{pool.to, {1, channels, pixels * channels}, {}}, {dy, {1, 0, channels}, {}}, by}};
  Backend::run(context, Map{MapOp::Div, 0, 0, channels == 1 ? planes : images});
}

}  // namespace

template <>
void Backend::run(const Context& context, const MaxPool& pool) {
  if (!pool.where && has_small_windows(pool.shape))
    return launch_small_pool<SmallForward, true>(context, pool.shape, false, pool.x, pool.y, pool.taps);
  launch_pool<MaxForward>(context, pool, false, {pool.x, pool.y, pool.where});
}

template <>
void Backend::run(const Context& context, const MaxPoolBackward& pool) {
  if (pool.taps) return launch_small_pool<SmallBackward, true>(context, pool.shape, true, pool.dy, pool.dx, pool.taps);
  launch_pool<MaxBackward>(context, pool, true, {pool.dy, pool.where, pool.dx});
}

template <>
void Backend::run(const Context& context, const AvgPool& pool) {
  if (has_one_window(pool.shape)) return average_all(context, pool);
  if (const int64_t divisor = has_small_windows(pool.shape) ? common_divisor(pool) : 0) {
    const auto start = pool.backward ? launch_small_pool<SmallBackward, false> : launch_small_pool<SmallForward, false>;
    return start(context, pool.shape, pool.backward, pool.from, pool.to, nullptr, divisor);
  }
  if (pool.backward)
    launch_pool<AverageBackward>(context, pool, true, {pool.from, pool.to});
  else
    launch_pool<AverageForward>(context, pool, false, {pool.from, pool.to});
}

}  // namespace pydl::cuda
