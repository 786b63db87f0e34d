// Looking for the largest or smallest elements of a long row. Few of its blocks hold one that beats the best so
// far, and the test that skips the others vectorises.
#pragma once

#include "core/compiler.h"

namespace pydl::cpu::generic {

inline constexpr int64_t kBlock = 32;

// True also if either is NaN.
template <bool kLargest, class T>
bool may_beat(T value, T best) {
  return kLargest ? !(value <= best) : !(value >= best);
}

template <bool kLargest, class T>
bool any_may_beat(const T* block, T best) {
  int hits = 0;
#pragma GCC unroll 1  // unrolled first, it would stay scalar
  for (int64_t i = 0; i < kBlock; ++i) hits += may_beat<kLargest>(block[i], best);
  return hits != 0;
}

}  // namespace pydl::cpu::generic
