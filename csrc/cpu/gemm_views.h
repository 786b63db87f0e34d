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

// A batch of matrices that lie by columns, copied to lie by rows.
class RowMajorCopy {
 public:
  RowMajorCopy(const Context& context, const Matrix& from, int64_t batch, int64_t rows, int64_t columns);

  Matrix matrix;

 private:
  Scratch scratch_;
};

// Into how many tasks to cut a thread's share, if that costs nothing. Cores differ in speed, by design or because of
// their neighbours, and a faster one then does more of them.
PYDL_INLINE int64_t pieces_for(Nanoseconds share, int threads) {
  constexpr Nanoseconds kShortest = 3e4;
  return threads == 1 ? 1 : greater(lesser(static_cast<int64_t>(share / kShortest), 8), 1);
}

// Scratch memory: some for all, and some for each worker, with a note of what it has packed there.
class WorkerScratch {
 public:
  PYDL_INLINE WorkerScratch(const Context& context, int threads, int64_t size, int64_t shared_size = 0)
      : pitch_(round_up(size, kLine) + kLine),
        first_(round_up(shared_size, kLine) + kLine),
        scratch_(context, (first_ + threads * pitch_) * sizeof(real)) {
    for (int worker = 0; worker < threads; ++worker) note(worker) = -1;
  }

  PYDL_INLINE real* shared() const { return scratch_.as<real>(); }
  PYDL_INLINE real* of(int worker) const { return shared() + first_ + worker * pitch_; }
  // Whether the worker's last task was about `subject` too.
  PYDL_INLINE bool holds(int worker, int64_t subject) const {
    const bool same = note(worker) == subject;
    note(worker) = subject;
    return same;
  }

 private:
  PYDL_INLINE int64_t& note(int worker) const { return *reinterpret_cast<int64_t*>(of(worker) - kLine); }

  int64_t pitch_, first_;
  Scratch scratch_;
};

// An estimate for one matrix of the batch, in multiply-adds of whole vectors. The way with the least is taken.
using Work = double;
inline constexpr Work kOutOfTheQuestion = 1e300;

// For the microkernel, on C as it is.
PYDL_INLINE Work work_of_tiles(int64_t m, int64_t n, int64_t k, int64_t packings) {
  const auto vectors = static_cast<Work>(ceil_div(n, kLanes));
  return (vectors + (n <= kLanes ? 0.15 : 0)) * static_cast<Work>(m * (k + 4) + packings * kPackingRows * k);
}

// For a C with few rows or few columns, when the larger operand is contiguous along the inner axis.
Work work_of_dots(const Gemm& g);
void multiply_by_dots(const Context& context, const Gemm& g);

// For a C whose rows are more apt to fill the vectors than its columns, or an A that is cheaper to pack than B.
Work work_of_flipping(const Gemm& g);
void multiply_flipped(const Context& context, const Gemm& g);

// For an inner axis so short that a vector's worth of B's columns fits the registers.
bool is_shallow(const Gemm& g);
void multiply_shallow(const Context& context, const Gemm& g);

template <>
void Backend::run(const Context& context, const Gemm& g);

}  // namespace pydl::cpu::PYDL_COPY
