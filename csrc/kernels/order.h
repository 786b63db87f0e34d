// Contracts of kernels whose results are positions. Arrays are contiguous and do not overlap; all sizes are positive.
#pragma once

#include "kernels/reduce.h"

namespace pydl {

// values, indices [outer, length, inner] = for each element of x, the largest (or smallest) of its lane up to there,
// and that one's position: of equal ones the last. NaN beats any number.
struct RunningExtreme {
  bool largest;
  DType dtype;
  const void* x;
  void* values;
  int64_t* indices;
  Lanes lanes;
};

// out [count] = a permutation of the integers below `count`, which is uniform if the `keys` [count] are uniform in
// [0, 2^kBits). Which one they give is up to the device.
struct Shuffle {
  static constexpr int kBits = 62;

  const int64_t* keys;
  int64_t* out;
  int64_t count;
};

namespace formula {

template <class T>
PYDL_INLINE bool takes_over(bool largest, T later, T earlier) {
  return (largest ? later >= earlier : later <= earlier) | (later != later);
}

}  // namespace formula
}  // namespace pydl
