// Contracts of the reductions and scans. Arrays are contiguous and do not overlap; all sizes are positive.
#pragma once

#include "core/dtype.h"

namespace pydl {

// An array seen as [outer, length, inner], where the middle axis is the one worked along.
struct Lanes {
  int64_t outer, length, inner;
};

enum class ReduceOp { Sum, Product, Max, Min, Norm2, Count };

// out [outer, inner] = (op over the middle axis of x) / divisor, in floating point.
// The error of Sum must not grow with the length. Max and Min return NaN if they meet one. Norm2 is the root
// of the sum of squares, which must not overflow or vanish for any float32 input.
struct Reduce {
  ReduceOp op;
  const void* x;
  void* out;
  Lanes lanes;
  double divisor;
};

// The same from the bool or integer `dtype` to int64, wrapping around. The op is not Norm2.
struct IntegerReduce {
  ReduceOp op;
  DType dtype;
  const void* x;
  int64_t* out;
  Lanes lanes;
};

// values, indices [outer, inner] = the first largest (or smallest) element of each lane. NaN beats any number.
struct ArgReduce {
  bool largest;
  DType dtype;
  const void* x;
  void* values;
  int64_t* indices;
  Lanes lanes;
};

// out [outer, length, inner] = running sums (or products). `dtype` is int64 or floating point; the error of a
// sum must not grow with the length.
struct Scan {
  bool product;
  DType dtype;
  const void* x;
  void* out;
  Lanes lanes;
};

}  // namespace pydl
