// What the ways of multiplying matrices share.
#pragma once

#include "cpu/microkernel.h"
#include "kernels/gemm.h"

namespace pydl::cpu::PYDL_COPY {

inline constexpr int64_t kDepthBlock = 512;
inline constexpr int64_t kPackingRows = 12;  // packing a matrix takes as long as multiplying it by so many rows

struct View {
  const real* data;
  int64_t row_stride, column_stride;

  PYDL_INLINE View from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

PYDL_INLINE View view_of(const Matrix& matrix, int64_t batch) {
  return {static_cast<const real*>(matrix.data) + batch * matrix.batch_stride, matrix.row_stride, matrix.column_stride};
}

PYDL_INLINE Matrix transposed(const Matrix& m) { return {m.data, m.column_stride, m.row_stride, m.batch_stride}; }

// Reading an operand costs about as much as this many multiply-adds for each of its elements.
PYDL_INLINE Nanoseconds cost_of(const Gemm& g) {
  return cost_of_products(static_cast<double>(g.batch) * g.k * (g.m + 4) * (g.n + kLanes / 2));
}

// For a C with few rows or few columns, when both operands are contiguous along the inner axis.
bool dots_win(const Gemm& g);
void multiply_by_dots(const Context& context, const Gemm& g);

// For a B that is contiguous along the inner axis, when it costs less to pack A and to transpose C than to pack B.
bool flipping_wins(const Gemm& g);
void multiply_flipped(const Context& context, const Gemm& g);

}  // namespace pydl::cpu::PYDL_COPY
