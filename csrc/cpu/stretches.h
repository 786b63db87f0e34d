// Lets an elementwise kernel be one loop over contiguous arrays, for the instruction-set copies and the generic kernels
// alike. Operands that lie in any other way reach it through small buffers.
#pragma once

#include "core/thread_pool.h"
#include "kernels/loop.h"

namespace pydl::cpu {

// `rows` runs of `count` elements of each operand.
struct Stretch {
  void* arrays[Loop::kMaxOperands];
  int64_t count;
  int repeated;                                        // bit i says that input i has one value for each row
  double* total;                                       // for a kernel that sums
  int64_t rows = 1, pitches[Loop::kMaxOperands] = {};  // in elements
};

struct StretchKernel {
  void (*body)(const void* closure, const Stretch& stretch);
  const void* closure;
  DType types[Loop::kMaxOperands];
  Nanoseconds per_point;
  bool takes_rows;  // if not, `rows` is always 1 and `repeated` 0
  bool sums;        // its output is contiguous scratch memory, and it adds to `total`
};

// Calls the body on stretches that cover the loop, in any order and on as many threads as it is worth. Returns the sum
// of the totals, which is the same from run to run.
double run_stretches(const Loop& loop, const StretchKernel& kernel);

}  // namespace pydl::cpu
