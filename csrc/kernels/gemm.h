// The contract of the matrix product.
#pragma once

#include "core/compiler.h"

namespace pydl {

// A batch of matrices. One of row_stride and column_stride is 1; the other strides may be anything from 0 up.
struct Matrix {
  const void* data;
  int64_t row_stride, column_stride, batch_stride;
};

// c [batch, m, n] = a [batch, m, k] * b [batch, k, n] + bias [n], plus c's old values if `accumulate`.
// c is contiguous and overlaps nothing; bias may be null. All sizes are positive. No pointer need be aligned
// beyond its element. The GPU honours matmul_precision().
struct Gemm {
  int64_t batch, m, n, k;
  Matrix a, b;
  const void* bias;
  void* c;
  bool accumulate;
};

}  // namespace pydl
