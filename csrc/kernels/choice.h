// Contracts of drawing by probabilities that lie in a tensor. Arrays are contiguous; all sizes are positive.
#pragma once

#include "kernels/fault.h"

namespace pydl {

// Reports `fault`, with the bits of the value as a double and with `limit`, unless low <= x [count] <= high.
struct CheckRange {
  Fault fault;
  double low, high;
  const void* x;
  int64_t count;
  int64_t limit;
};

// Turns each of keys [rows, samples], uniform in [0, 2^kBits), into a position in its row of weights [rows, count],
// which is then drawn in proportion to its weight. A row without a positive weight is Fault::TooFewWeights. Weights
// that are negative or not finite give any position in the row.
//
// The running totals are doubles, so that no weight of a long row is rounded away, and only each stretch's is kept.
struct Choose {
  static constexpr int kBits = 53;
  static constexpr int64_t kStretch = 16;

  const void* weights;
  int64_t* keys;
  int64_t rows, count, samples;

  PYDL_INLINE int64_t stretches() const { return ceil_div(count, kStretch); }

  template <class T>
  PYDL_INLINE double weight_of(int64_t row, int64_t stretch) const {
    const T* w = static_cast<const T*>(weights) + row * count + stretch * kStretch;
    double parts[4] = {};
    if (const int64_t left = count - stretch * kStretch; left < kStretch)
      for (int64_t i = 0; i < left; ++i) parts[0] += w[i];
    else
      for (int i = 0; i < kStretch; i += 4)
        for (int j = 0; j < 4; ++j) parts[j] += w[i + j];
    return (parts[0] + parts[2]) + (parts[1] + parts[3]);
  }

  // Does kWidth keys of a row from `at` on, side by side so that their loads overlap. `totals` are the running sums of
  // the row's weight_of.
  template <class T, int kWidth>
  PYDL_INLINE void place(int64_t row, const double* totals, int64_t at) const {
    double targets[kWidth];
    int64_t found[kWidth] = {};
    for (int k = 0; k < kWidth; ++k)
      targets[k] = static_cast<double>(keys[at + k]) / (int64_t{1} << kBits) * totals[stretches() - 1];
    for (int64_t left = stretches(); left > 1; left -= left / 2)
      for (int k = 0; k < kWidth; ++k) found[k] += left / 2 & -int64_t{totals[found[k] + left / 2 - 1] <= targets[k]};
    for (int k = 0; k < kWidth; ++k) {
      const int64_t first = found[k] * kStretch, length = lesser(kStretch, count - first);
      const T* w = static_cast<const T*>(weights) + row * count + first;
      double rest = targets[k] - (first ? totals[found[k] - 1] : 0);
      int64_t passed = 0;
      for (int64_t i = 0; i + 1 < length; ++i) passed += (rest -= w[i]) >= 0;
      while (passed > 0 && w[passed] == 0) --passed;  // rounding has left some of `rest` over
      keys[at + k] = first + passed;
    }
  }
};

}  // namespace pydl
