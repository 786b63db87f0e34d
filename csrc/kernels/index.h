// Contracts of the indexing kernels. Gather, scatter, embedding and advanced indexing all Take or Put. Several indices
// are first turned into element offsets, and so is any that Put writes by, so that a bad one changes nothing.
#pragma once

#include "kernels/loop.h"

namespace pydl {

// An index stands for the offset index * stride. With `wraps`, one in [-limit, 0) counts from the end. Any other
// outside [0, limit) is a Fault::Index and counts as 0; limit > 0.
struct IndexedAxis {
  int64_t limit, stride;
  bool wraps;

  PYDL_INLINE int64_t position(int64_t index) const { return index + (index >> 63 & (wraps ? limit : 0)); }
  PYDL_INLINE bool holds(int64_t position) const {
    return static_cast<uint64_t>(position) < static_cast<uint64_t>(limit);
  }
};

// out = base + the offset of index, with the operands (out, base, index) all int64.
struct IndexOffsets {
  IndexedAxis axis;
  Loop loop;
};

// out[point] = source[point + the offset of index[point]], with the operands (out, source, index); none is a constant.
// The source's strides are 0 along the axes that the index stands for.
struct Take {
  IndexedAxis axis;
  DType dtype;
  Loop loop;
};

// target[point + offsets[point]] = value[point], or += with `accumulate` (for bool: or). The operands are
// (target, value, offsets), and only `value` may be a constant. Several points may hit one element: on the CPU
// they apply in order, on the GPU in any. With `separate`, they do so only if their offsets are equal, and they differ
// along no axis on which the target has a stride.
struct Put {
  bool accumulate;
  DType dtype;
  Loop loop;
  bool separate = false;
};

// out [found, ndim] = the positions of the true elements of the row-major `mask` of `count` elements, in order.
// The op has counted them; there are some.
struct Nonzero {
  const bool* mask;
  int64_t count;
  int ndim;
  int64_t sizes[kMaxDims];
  int64_t* out;
};

}  // namespace pydl
