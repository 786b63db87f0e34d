// Contracts of the products that are not matrix products. They carry their kernels. All sizes are positive.
#pragma once

#include "core/compiler.h"

namespace pydl {

// *out = the sum of `count` elements of x that are `step` apart.
struct Trace {
  const void* x;
  void* out;
  int64_t count, step;

  PYDL_INLINE int64_t items() const { return 1; }

  template <class T, class Team>
  PYDL_INLINE void work(int64_t, Team team) const {
    double total = 0;
    for (int64_t i = team.member(); i < count; i += Team::kSize) total += static_cast<const T*>(x)[i * step];
    total = team.sum(total);
    if (team.member() == 0) *static_cast<T*>(out) = static_cast<T>(total);
  }
};

// out = the cross products along the middle axis of a and b, all contiguous [outer, 3, inner].
struct Cross {
  static constexpr int64_t kSpan = 256;  // the products of one item

  const void *a, *b;
  void* out;
  int64_t outer, inner;

  PYDL_INLINE int64_t items() const { return ceil_div(outer * inner, kSpan); }

  template <class T, class Team>
  PYDL_INLINE void work(int64_t item, Team team) const {
    const int64_t first = item * kSpan + team.member(), end = lesser((item + 1) * kSpan, outer * inner);
    if (inner == 1) {
      for (int64_t i = first; i < end; i += Team::kSize) multiply<T>(3 * i, 1);
      return;
    }
    for (int64_t i = first, block = first / inner; i < end; i += Team::kSize) {
      while (i >= (block + 1) * inner) ++block;
      multiply<T>(i + 2 * block * inner, inner);
    }
  }

  // In double, where the products of floats are exact: a fused multiply-add then leaves a x a at 0.
  template <class T>
  PYDL_INLINE void multiply(int64_t at, int64_t step) const {
    const T *left = static_cast<const T*>(a) + at, *right = static_cast<const T*>(b) + at;
    const double u[3] = {left[0], left[step], left[2 * step]}, v[3] = {right[0], right[step], right[2 * step]};
    T* to = static_cast<T*>(out) + at;
    to[0] = static_cast<T>(u[1] * v[2] - u[2] * v[1]);
    to[step] = static_cast<T>(u[2] * v[0] - u[0] * v[2]);
    to[2 * step] = static_cast<T>(u[0] * v[1] - u[1] * v[0]);
  }
};

}  // namespace pydl
