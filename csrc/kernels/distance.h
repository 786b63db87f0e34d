// Contracts of the distances between sets of points. Arrays are contiguous; all sizes are positive.
#pragma once

#include "kernels/scalar_math.h"

namespace pydl {

// out [batch, m, n] = the p-norm, p >= 0, of each row of a [batch, m, depth] less each row of b [batch, n, depth].
// With `triangle`, batch is 1, m is n, and out has only the pairs whose row of b is the later one, in the same order.
struct Distances {
  const void *a, *b;
  void* out;
  int64_t batch, m, n, depth;
  double p;
  bool triangle;
  double offset = 0;  // added to each difference

  // The rows count through all batches.
  struct Pair {
    int64_t of_a, of_b;
  };

  PYDL_INLINE int64_t pairs() const { return triangle ? n * (n - 1) / 2 : batch * m * n; }
  PYDL_INLINE Pair pair(int64_t index) const {
    if (!triangle) return {index / n, index / n / m * n + index % n};
    // From the end, the rows of a have 1, 2, 3, ... pairs.
    const int64_t later = pairs() - 1 - index;
    const auto rows = static_cast<int64_t>((formula::sqrt(static_cast<double>(8 * later + 1)) - 1) / 2);
    return {n - 2 - rows, n - 1 - (later - rows * (rows + 1) / 2)};
  }
};

// out = the gradient of `a` in `forward`, or with `of_b` that of `b`, given `grad`, the gradient of its result, which
// it holds. In a triangle, a and b are the same, and `out` is the whole gradient. p is above 0, and
// there is no offset.
struct DistanceGradient {
  Distances forward;
  const void* grad;
  void* out;
  bool of_b;

  PYDL_INLINE int64_t rows() const { return of_b ? forward.n : forward.m; }
  PYDL_INLINE int64_t others() const { return of_b ? forward.m : forward.n; }
  PYDL_INLINE const void* own_points() const { return of_b ? forward.b : forward.a; }
  PYDL_INLINE const void* other_points() const { return of_b ? forward.a : forward.b; }
  // Where the distance of two points of a batch is; -1 for that of a point from itself, which has none.
  PYDL_INLINE int64_t place(int64_t batch, int64_t own, int64_t other) const {
    const int64_t n = forward.n, first = lesser(own, other), second = greater(own, other);
    if (forward.triangle) return own == other ? -1 : (first * (2 * n - 3 - first) >> 1) + second - 1;
    return (batch * forward.m + (of_b ? other : own)) * n + (of_b ? own : other);
  }
};

namespace formula {

// The derivative of a p-norm by one of its elements, for a p above 0. It is 0 for an element that is.
template <class T, class Number>
PYDL_INLINE T norm_slope(T element, T norm, Number p) {
  const T size = abs(element), sign = select(element < T(0), T(-1), T(1));
  T slope = sign;
  if (p == 2)
    slope = element / norm;
  else if (p == INFINITY)
    slope = select(size == norm, sign, T(0));
  else if (p != 1)
    slope = sign * pow(size / norm, T(p - 1));
  return select((element == T(0)) | (norm == T(0)), T(0), slope);
}

}  // namespace formula

// Turns the dot products in out [batch, m, n] into Euclidean distances, given the points' squared lengths
// a [batch, m] and b [batch, n].
struct DistancesFromProducts {
  static constexpr int64_t kStretch = 1024;

  const void *a, *b;
  void* out;
  int64_t batch, m, n;

  PYDL_INLINE int64_t items() const { return batch * m * ceil_div(n, kStretch); }
  template <class T, class Team>
  PYDL_INLINE void work(int64_t item, Team team) const {
    const int64_t stretches = ceil_div(n, kStretch), row = stretches == 1 ? item : item / stretches;
    const int64_t begin = (item - row * stretches) * kStretch, end = lesser(begin + kStretch, n);
    const T own = static_cast<const T*>(a)[row];
    const T* others = static_cast<const T*>(b) + (batch == 1 ? 0 : row / m * n);
    T* values = static_cast<T*>(out) + row * n;
    for (int64_t j = begin + team.member(); j < end; j += Team::kSize) {
      const T square = own + others[j] - 2 * values[j];
      values[j] = formula::sqrt((square + formula::abs(square)) / 2);  // 0 if below, in a form that vectorises
    }
  }
};

}  // namespace pydl
