// The contract of linspace and logspace.
#pragma once

#include "core/dtype.h"

namespace pydl {

// out [count] = value(i), or with `powers` base to that power, in double and then cast to `dtype`. count > 0.
struct Spaced {
  DType dtype;
  void* out;
  int64_t count;
  double start, end;
  double span, steps;  // their quotient is the step
  bool powers;
  double base;

  // Dividing last makes whole numbers and a midpoint of 0 exact, with or without a fused multiply-add.
  PYDL_INLINE double inner_value(double i) const { return start + span * i / steps; }
  PYDL_INLINE double value(int64_t i) const { return i == count - 1 ? end : inner_value(static_cast<double>(i)); }
};

}  // namespace pydl
