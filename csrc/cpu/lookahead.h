// Brings the operands of the next piece of work into the cache, a few lines between each two tiles of the present one's
// products. All at once, the requests would stall the processor just as the loads themselves do.
#pragma once

#include "cpu/microkernel.h"

namespace pydl::cpu::PYDL_COPY {

class Lookahead {
 public:
  // Forgets what is still to be fetched. What is added next is spread over this many multiply-adds.
  PYDL_INLINE void restart(double multiply_adds) {
    count_ = next_ = 0;
    multiply_adds_ = multiply_adds, elements_ = 0;
  }

  // At most kMost matrices.
  PYDL_INLINE void add(const real* data, int64_t rows, int64_t width, int64_t stride) {
    matrices_[count_++] = stride == width ? Matrix{data, 1, rows * width, 0} : Matrix{data, rows, width, stride};
    elements_ += static_cast<double>(rows * width);
  }

  // For a product whose rows are strided, not listed.
  void multiply(Product p) {
    const int64_t height = p.columns <= 2 * kLanes && kTileVectors > 2 ? 8 : kTileRows;
    const double per_row = static_cast<double>(p.columns * p.depth) * elements_ / multiply_adds_;
    for (int64_t left = p.rows; left > 0; left -= p.rows) {
      p.rows = next_ == count_ || left < 2 * height ? left : height;
      fetch(static_cast<int64_t>(per_row * static_cast<double>(p.rows)));
      PYDL_COPY::multiply(p);
      p.a += p.rows * p.a_rows.stride, p.c += p.rows * p.c_rows.stride;
    }
  }

 private:
  static constexpr int kMost = 8;

  struct Matrix {
    const real* row;
    int64_t rows, width, stride, done = 0;
  };

  PYDL_INLINE void fetch(int64_t elements) {
    while (elements > 0 && next_ < count_) {
      Matrix& m = matrices_[next_];
      int64_t at = m.done;
      for (const int64_t end = lesser(m.width, at + elements); at < end; at += kLine)
        __builtin_prefetch(m.row + at, 0, 2);
      elements -= at - m.done;
      m.done = at;
      if (at < m.width) return;
      m.done = 0, m.row += m.stride;
      if (--m.rows == 0) ++next_;
    }
  }

  Matrix matrices_[kMost];
  int count_ = 0, next_ = 0;
  double multiply_adds_ = 1, elements_ = 0;
};

}  // namespace pydl::cpu::PYDL_COPY
