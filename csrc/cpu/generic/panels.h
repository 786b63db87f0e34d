// Going through the lanes of a reduction or a scan, many neighbours at a time.
#pragma once

#include "cpu/generic/backend.h"
#include "kernels/reduce.h"

namespace pydl::cpu::generic {

inline constexpr int64_t kPanel = 256;

inline Nanoseconds cost_of(const Lanes& lanes, Nanoseconds per_element) {
  constexpr Nanoseconds kPerLoop = 2;
  return static_cast<double>(lanes.outer * (lanes.inner == 1 ? 1 : lanes.length)) * kPerLoop +
         static_cast<double>(lanes.outer * lanes.length * lanes.inner) * per_element;
}

// Calls row(outer) for each lane if `inner` is 1, and otherwise panel(outer, column, width) for each panel of
// neighbouring lanes. Both should capture by value (vectorised.h). A thread takes `strip` neighbours or more.
template <bool kVectorised = true, class Row, class Panel>
void for_lanes(const Lanes& lanes, Nanoseconds per_element, const Row& row, const Panel& panel, int64_t strip = 1) {
  // Elements that take as long as moving a cache line between cores are worth sharing out in narrow panels.
  const int64_t inner = lanes.inner;
  const int64_t parts = per_element < 10 ? 1 : ceil_div(threads_for(cost_of(lanes, per_element)), lanes.outer);
  const int64_t width =
      lesser(round_up(ceil_div(inner, ceil_div(inner, kPanel)), 16), greater(ceil_div(inner, parts), 4));
  const int64_t panels = ceil_div(inner, width);
  const auto some = [=](int64_t begin, int64_t end) {
    if (inner == 1) {
      for (int64_t outer = begin; outer < end; ++outer) row(outer);
      return;
    }
    for (int64_t task = begin, outer = begin / panels, column = begin % panels * width; task < end; ++task) {
      panel(outer, column, lesser(width, inner - column));
      if ((column += width) >= inner) column = 0, ++outer;
    }
  };
  const int64_t grain = ceil_div(panels, greater(inner / strip, 1));
  parallel_ranges(lanes.outer * panels, grain, cost_of(lanes, per_element), [&](int64_t begin, int64_t end) {
    if constexpr (kVectorised)
      vectorised(some, begin, end);
    else
      some(begin, end);
  });
}

// with_type for kernels that treat bools as bytes.
template <class F>
void with_number(DType dtype, const F& f) {
  with_type(dtype, [&]<class T>(T) { f(std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>{}); });
}

// Few blocks of a long row hold what a kernel looks for, and the test that skips the others vectorises.
inline constexpr int64_t kBlock = 32;

template <class T, class Wanted>
bool any_in_block(const T* block, const Wanted& wanted) {
  int hits = 0;
#pragma GCC unroll 1  // unrolled first, it would stay scalar
  for (int64_t i = 0; i < kBlock; ++i) hits += wanted(block[i]);
  return hits != 0;
}

}  // namespace pydl::cpu::generic
