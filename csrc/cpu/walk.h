// Ways to go through an iteration space, for the instruction-set copies and the generic kernels alike.
#pragma once

#include "core/thread_pool.h"
#include "kernels/loop.h"

namespace pydl::cpu {

// parallel_for with ranges that start at multiples of `grain`. A tiny loop costs no call into the pool.
template <class Body>
PYDL_INLINE void parallel_ranges(int64_t count, int64_t grain, Nanoseconds cost, const Body& body) {
  constexpr Nanoseconds kTiny = 2e3;
  if (cost < kTiny) return body(int64_t{0}, count);
  parallel_for(ceil_div(count, grain), cost,
               [&](int64_t begin, int64_t end) { body(begin * grain, lesser(end * grain, count)); });
}

// The stride of an operand along axis 0 or 1 of a loop that may lack the second.
PYDL_INLINE int64_t stride_of(const Loop& loop, int operand, int axis) {
  return axis < loop.ndim && loop.operands[operand].data ? loop.operands[operand].strides[axis] : 0;
}

// Covers the points [begin, end) of a loop, in order, with rectangles of its axes 0 and 1. Calls
// body(offsets, width, height), where offsets[i] is that of operand i's first element in the rectangle.
template <class Body>
PYDL_INLINE void for_rectangles(const Loop& loop, int64_t begin, int64_t end, const Body& body) {
  const int64_t columns = loop.sizes[0], rows = loop.ndim > 1 ? loop.sizes[1] : 1;
  int64_t index[kMaxDims];
  index[1] = 0;
  for (int64_t d = 0, rest = begin; d < loop.ndim; ++d) {
    index[d] = rest ? rest % loop.sizes[d] : 0;
    if (rest) rest /= loop.sizes[d];
  }
  for (int64_t left = end - begin; left > 0;) {
    int64_t offsets[Loop::kMaxOperands] = {};
    for (int i = 0; i < loop.operand_count; ++i)
      for (int d = 0; d < loop.ndim && loop.operands[i].data; ++d) offsets[i] += index[d] * loop.operands[i].strides[d];
    const int64_t width = lesser(columns - index[0], left);
    int64_t height = width == columns ? rows - index[1] : 1;
    if (height * width > left) height = left / width;
    body(offsets, width, height);
    left -= width * height;
    index[0] = 0;
    index[1] += height;
    for (int d = 1; d + 1 < loop.ndim && index[d] == loop.sizes[d]; ++d) index[d] = 0, ++index[d + 1];
  }
}

// for_rectangles over a whole loop, on as many threads as it is worth.
template <class Body>
PYDL_INLINE void parallel_rectangles(const Loop& loop, Nanoseconds per_point, const Body& body) {
  constexpr Nanoseconds kPerRow = 2;
  const auto count = static_cast<double>(loop.count);
  const Nanoseconds rows_cost = loop.ndim > 1 ? kPerRow * count / static_cast<double>(loop.sizes[0]) : 0;
  parallel_ranges(loop.count, 64, count * per_point + rows_cost,
                  [&](int64_t begin, int64_t end) { for_rectangles(loop, begin, end, body); });
}

}  // namespace pydl::cpu
