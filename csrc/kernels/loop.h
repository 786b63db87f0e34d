// The iteration space of elementwise and indexing kernels.
#pragma once

#include "core/dtype.h"

namespace pydl {

struct Operand {
  void* data;                 // null for an input that is the same `constant` everywhere
  int64_t strides[kMaxDims];  // in elements; 0 along a broadcast axis; an input's may be negative
  Scalar constant;
};

// A box of `count` > 0 points. Axis 0 varies fastest; there is at least one axis, and axes that can be merged
// have been. operands[0] is written. It may be exactly one of the inputs, and overlaps them in no other way.
struct Loop {
  static constexpr int kMaxOperands = 4;

  int ndim;
  int operand_count;
  int64_t count;
  int64_t sizes[kMaxDims];
  Operand operands[kMaxOperands];
};

}  // namespace pydl
