// Pooling with the small square windows that most networks use. Their loops unroll, so a thread starts all its loads
// before it uses any. Threads lie along the channels and then the columns, and each takes a strip of rows, which
// suits both channels-last images and single planes.
#pragma once

#include "cuda/divisor.cuh"
#include "cuda/threads.cuh"
#include "kernels/pool.h"

namespace pydl::cuda {

inline constexpr int kSmallStride = 2;

template <int kWidth>
struct alignas(kWidth) TapPack {
  uint8_t of[kWidth];
};

// A thread takes kWidth channels. That a plane has just one is worth knowing when the kernel is compiled.
template <int kPackWidth, bool kOneChannel>
struct PixelKind {
  static constexpr int kWidth = kPackWidth;
  static constexpr bool kPlane = kOneChannel;
};

template <class Pixel>
struct SmallPool {
  int channel_count, in_rows, in_columns, out_rows, out_columns, pad_rows, pad_columns;
  Divisor by_packs, by_columns, by_strips;
  float divisor;  // of an average
  const void* from;
  void* to;
  uint8_t* taps;  // of a maximum; may be null forward

  struct Place {
    int image, strip, column, channel;
  };

  __device__ __forceinline__ int channels() const { return Pixel::kPlane ? 1 : channel_count; }
  __device__ __forceinline__ Place place(int i) const {
    const int pixel = Pixel::kPlane ? i : by_packs.divide(i);
    const int line = by_columns.divide(pixel), image = by_strips.divide(line);
    return {image, line - image * static_cast<int>(by_strips.value), pixel - line * static_cast<int>(by_columns.value),
            i * Pixel::kWidth - pixel * channels()};
  }
  __device__ __forceinline__ int in_x(const Place& at, int row, int column) const {
    return ((at.image * in_rows + row) * in_columns + column) * channels() + at.channel;
  }
  __device__ __forceinline__ int in_y(const Place& at, int row, int column) const {
    return ((at.image * out_rows + row) * out_columns + column) * channels() + at.channel;
  }
};

__device__ __forceinline__ bool is_within(unsigned position, unsigned size) { return position < size; }

// A thread makes kStrip rows of y.
template <bool kMax, int kSide, class Pixel>
struct SmallForward {
  static constexpr int kWidth = Pixel::kWidth;
  static constexpr int kStrip = 4 / kWidth, kRows = (kStrip - 1) * kSmallStride + kSide;
  using Values = Pack<kWidth>;
  SmallPool<Pixel> p;

  static int64_t strips(const Window& rows) { return ceil_div(rows.output, kStrip); }

  __device__ __forceinline__ void operator()(int64_t i) const {
    const auto at = p.place(static_cast<int>(i));
    const int first = at.strip * kStrip, top = first * kSmallStride - p.pad_rows;
    const int left = at.column * kSmallStride - p.pad_columns, corner = p.in_x(at, top, left);
    Values x[kRows][kSide];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const float* line = static_cast<const float*>(p.from) + (corner + r * p.in_columns * p.channels());
      const int breadth = is_within(top + r, p.in_rows) ? p.in_columns : 0;
#pragma unroll
      for (int c = 0; c < kSide; ++c)
        x[r][c] =
            is_within(left + c, breadth) ? Values::load(line, c * p.channels()) : Values::all(kMax ? -INFINITY : 0);
    }
#pragma unroll
    for (int s = 0; s < kStrip; ++s) {
      if (first + s >= p.out_rows) break;
      Values y;
      TapPack<kWidth> taps;
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        float result = kMax ? -INFINITY : 0;
        int best = max(-top - s * kSmallStride, 0) * kSide + max(-left, 0);  // the first that is not padding
#pragma unroll
        for (int tap = 0; tap < kSide * kSide; ++tap) {
          const float value = x[s * kSmallStride + tap / kSide][tap % kSide][j];
          if (!kMax)
            result += value;
          else if (value > result || value != value)
            result = value, best = tap;
        }
        y[j] = kMax ? result : result / p.divisor;
        taps.of[j] = static_cast<uint8_t>(best);
      }
      const int out = p.in_y(at, first + s, at.column);
      y.store(p.to, out);
      if (kMax && p.taps) *reinterpret_cast<TapPack<kWidth>*>(p.taps + out) = taps;
    }
  }
};

// A thread makes the rows of dx at which kStrip rows of windows begin, up to the next ones.
template <bool kMax, int kSide, class Pixel>
struct SmallBackward {
  static constexpr int kWidth = Pixel::kWidth;
  static constexpr int kReach = ceil_div(kSide, kSmallStride);  // the windows over a pixel, along each axis
  static constexpr int kStrip = kWidth == 1 ? 4 : 2, kWindows = kStrip + kReach - 1;
  using Values = Pack<kWidth>;
  SmallPool<Pixel> p;

  static int64_t strips(const Window& rows) { return ceil_div(rows.input + rows.padding, kStrip * kSmallStride); }

  __device__ __forceinline__ void operator()(int64_t i) const {
    const auto at = p.place(static_cast<int>(i));
    const unsigned padded = at.column + p.pad_columns;
    const int first = at.strip * kStrip - (kReach - 1), last_column = padded / kSmallStride;
    const int phase = padded % kSmallStride, corner = p.in_y(at, first, last_column);
    Values dy[kWindows][kReach];
    TapPack<kWidth> taps[kWindows][kReach] = {};
#pragma unroll
    for (int w = 0; w < kWindows; ++w) {
      const int line = corner + w * p.out_columns * p.channels();
      const int breadth = is_within(first + w, p.out_rows) ? p.out_columns : 0;
#pragma unroll
      for (int back = 0; back < kReach; ++back) {
        dy[w][back] = Values::all(0);
        if (!is_within(last_column - back, breadth) || phase + back * kSmallStride >= kSide) continue;
        dy[w][back] = Values::load(static_cast<const float*>(p.from) + line, -back * p.channels());
        if (kMax) taps[w][back] = *reinterpret_cast<const TapPack<kWidth>*>(p.taps + line - back * p.channels());
      }
    }
    const int top = at.strip * kStrip * kSmallStride - p.pad_rows, start = p.in_x(at, top, at.column);
    const float share = kMax ? 1 : 1 / p.divisor;
#pragma unroll
    for (int r = 0; r < kStrip * kSmallStride; ++r) {
      Values dx = Values::all(0);
#pragma unroll
      for (int w = 0; w < kWindows; ++w) {
        const int row_tap = r - (w - (kReach - 1)) * kSmallStride;
        if (!is_within(row_tap, kSide)) continue;
#pragma unroll
        for (int back = 0; back < kReach; ++back) {
#pragma unroll
          for (int j = 0; j < kWidth; ++j)
            if (!kMax || taps[w][back].of[j] - phase == row_tap * kSide + back * kSmallStride)
              dx[j] += dy[w][back][j] * share;
        }
      }
      if (is_within(top + r, p.in_rows)) dx.store(p.to, start + r * p.in_columns * p.channels());
    }
  }
};

// The shape must have small windows.
template <template <bool, int, class> class Body, bool kMax>
void launch_small_pool(const Context& context, const PoolShape& shape, bool backward, const void* from, void* to,
                       const uint8_t* taps, int64_t divisor = 1) {
  const Window &rows = shape.rows, &columns = shape.columns;
  const auto narrow = [](int64_t size) { return static_cast<int>(size); };
  const auto start = [&](auto body) {
    const int64_t packs = shape.channels / body.kWidth, breadth = backward ? columns.input : columns.output;
    const int64_t strips = body.strips(rows);
    body.p = {narrow(shape.channels),
              narrow(rows.input),
              narrow(columns.input),
              narrow(rows.output),
              narrow(columns.output),
              narrow(rows.padding),
              narrow(columns.padding),
              Divisor(packs),
              Divisor(breadth),
              Divisor(strips),
              static_cast<float>(divisor),
              from,
              to,
              const_cast<uint8_t*>(taps)};
    launch_each(context, shape.batch * strips * breadth * packs, body);
  };
  const auto with_side = [&](auto pixel) {
    rows.kernel == 2 ? start(Body<kMax, 2, decltype(pixel)>{}) : start(Body<kMax, 3, decltype(pixel)>{});
  };
  if (shape.channels == 1) return with_side(PixelKind<1, true>{});
  with_width(shape.channels, {from, to, taps},
             [&](auto width) { with_side(PixelKind<decltype(width)::value, false>{}); });
}

}  // namespace pydl::cuda
