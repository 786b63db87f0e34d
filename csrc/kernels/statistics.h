// Contracts of the rarer reductions and scans, and of counting. Arrays are contiguous and do not overlap; all sizes
// are positive.
#pragma once

#include <type_traits>

#include "kernels/reduce.h"

namespace pydl {

// out [outer, inner] = the sum over the middle axis of x, without its NaNs.
struct NanSum {
  const void* x;
  void* out;
  Lanes lanes;
};

// out [outer, inner] = (the sum of squared distances from the lane's mean) / divisor. Equal values give exactly 0.
struct Variance {
  const void* x;
  void* out;
  Lanes lanes;
  double divisor;
};

// The same scan, from the last element of each lane to the first.
struct ScanFromEnd {
  Scan scan;
};

// out [outer, length, inner] = log(running sums of exp(x)), without overflow. `dtype` is floating point.
struct LogScan {
  bool from_end;
  DType dtype;
  const void* x;
  void* out;
  Lanes lanes;
};

// values, indices [rows] = one element of each row of x [rows, length], and its position.
struct OneOfEach {
  DType dtype;
  const void* x;
  void* values;
  int64_t* indices;
  int64_t rows, length;
};

// The first NaN, if there is one. Otherwise the element that a stable sort puts at (length - 1) / 2.
struct Median : OneOfEach {};

// The last occurrence of the smallest of the most frequent values. A NaN equals nothing.
struct Mode : OneOfEach {};

// out [count] starts with the elements of x [count] that differ from the one before, and *found is their number.
struct DropRepeats {
  DType dtype;
  const void* x;
  void* out;
  int64_t* found;
  int64_t count;
};

// counts [bins] += how many of x [count] fall in each bin. An integer is its own bin. For floating point, the bins
// share [low, high] equally. What lies outside is not counted.
struct Histogram {
  DType dtype;
  const void* x;
  int64_t* counts;
  int64_t count, bins;
  double low, high;

  // Not below `bins` for a value outside.
  template <class T>
  PYDL_INLINE uint64_t bin(T value) const {
    if constexpr (std::is_floating_point_v<T>) {
      const T first = static_cast<T>(low), last = static_cast<T>(high), all = static_cast<T>(bins);
      const T position = (value - first) * all / (last - first);
      if (!(value >= first && value <= last)) return bins;
      return position < all ? static_cast<int64_t>(position) : bins - 1;
    } else {
      return static_cast<int64_t>(value);
    }
  }
};

}  // namespace pydl
