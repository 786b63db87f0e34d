// Contracts of 2-D pooling. Images are channels-last and contiguous:
//   x  [batch, rows.input, columns.input, channels]
//   y  [batch, rows.output, columns.output, channels]
// All sizes are positive, every window holds at least one pixel, no arrays overlap, and every element of a
// result is overwritten.
#pragma once

#include "kernels/window.h"

namespace pydl {

struct PoolShape {
  int64_t batch, channels;
  Window rows, columns;
  bool adaptive;  // the windows follow from `input` and `output` alone; dilation is 1
  // With one channel, the CPU also takes volumes [batch, layers, rows, columns].
  Window layers{1, 1, 1, 1, 0, 1};
};

// Whether the windows are 2 x 2 or 3 x 3 at stride 2, and offsets fit 31 bits with room to spare.
PYDL_INLINE bool has_small_windows(const PoolShape& shape) {
  const Window &rows = shape.rows, &columns = shape.columns;
  const int64_t padded = shape.batch * shape.channels * (rows.input + 16) * (columns.input + 4);
  return !shape.adaptive && rows.kernel == columns.kernel && (rows.kernel == 2 || rows.kernel == 3) &&
         rows.stride == 2 && columns.stride == 2 && rows.dilation == 1 && columns.dilation == 1 && padded >> 31 == 0;
}

// Whether one window, without dilation, covers the whole image.
PYDL_INLINE bool has_one_window(const PoolShape& shape) {
  const Window &rows = shape.rows, &columns = shape.columns;
  return rows.output == 1 && columns.output == 1 &&
         (shape.adaptive ||
          (rows.kernel - rows.padding >= rows.input && columns.kernel - columns.padding >= columns.input));
}

// y = the largest value of each window, and `where` (like y; may be null) = row * columns.input + column of its
// first occurrence in row-major order. A NaN wins, and of several the last.
// With small windows, a GPU can be given `taps` instead, which is a quarter of the size: the places within the windows.
struct MaxPool {
  PoolShape shape;
  const void* x;
  void* y;
  int32_t* where;
  uint8_t* taps;
};

struct MaxPoolBackward {
  PoolShape shape;
  const void* dy;
  const int32_t* where;
  const uint8_t* taps;
  void* dx;
};

// y = the sum of each window / formula::pool_divisor. With `backward`, `from` is dy and `to` is dx. Dilation is 1.
struct AvgPool {
  PoolShape shape;
  bool backward;
  bool count_padding;
  int64_t divisor;  // 0 for the size of the window
  const void* from;
  void* to;
};

namespace formula {

// The input positions of one window: begin, begin + dilation, ... below end.
struct Taps {
  int64_t begin, end;
  int64_t padded_count;  // how many there are if those in the padding count too; for dilation 1
};

PYDL_INLINE Taps pool_taps(const Window& window, bool adaptive, int64_t out) {
  if (adaptive) {
    const int64_t begin = out * window.input / window.output;
    const int64_t end = ceil_div((out + 1) * window.input, window.output);
    return {begin, end, end - begin};
  }
  const int64_t first = window.position(out, 0);
  const int64_t end = lesser(first + window.span(), window.input + window.padding);
  const int64_t begin = first < 0 ? first + round_up(-first, window.dilation) : first;
  return {begin, lesser(end, window.input), end - first};
}

PYDL_INLINE int64_t pool_divisor(const AvgPool& pool, const Taps& rows, const Taps& columns) {
  if (pool.divisor) return pool.divisor;
  if (pool.count_padding) return rows.padded_count * columns.padded_count;
  return (rows.end - rows.begin) * (columns.end - columns.begin);
}

}  // namespace formula
}  // namespace pydl
