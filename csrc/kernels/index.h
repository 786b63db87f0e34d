// Contracts of the indexing kernels. Gather, scatter, embedding and advanced indexing first turn their indices
// into element offsets, which is where they are checked, and then Take or Put at those offsets.
#pragma once

#include "kernels/loop.h"

namespace pydl {

// out = base + index * stride, with the operands (out, base, index) all int64. With `wraps`, an index in
// [-limit, 0) counts from the end. Any other outside [0, limit) is a Fault::Index and counts as 0; limit > 0.
struct IndexOffsets {
  int64_t limit, stride;
  bool wraps;
  Loop loop;
};

// out[point] = source[point + offsets[point]], with the operands (out, source, offsets); none is a constant.
// The source's strides are 0 along the axes that the offsets stand for.
struct Take {
  DType dtype;
  Loop loop;
};

// target[point + offsets[point]] = value[point], or += with `accumulate` (for bool: or). The operands are
// (target, value, offsets), and only `value` may be a constant. Several points may hit one element: on the CPU
// they apply in order, on the GPU in any.
struct Put {
  bool accumulate;
  DType dtype;
  Loop loop;
};

// out = the positions of the true elements of mask [count], ascending. The op has counted them; there are some.
struct Nonzero {
  const bool* mask;
  int64_t count;
  int64_t* out;
};

}  // namespace pydl
