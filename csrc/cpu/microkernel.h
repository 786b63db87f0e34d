// The one matrix microkernel family, and the packing of its right operand.
//
// A tile of C stays in registers while A is broadcast from wherever it lies and B is read in whole vectors. Since A is
// addressed through lists of offsets, the patches of an image are a matrix without ever being copied into one.
#pragma once

#include "cpu/simd/vec.h"

namespace pydl::cpu::PYDL_COPY {

inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = kRegisters / 8;
inline constexpr int64_t kTileColumns = kTileVectors * kLanes;

// Row i starts at offsets[i], or without a list at i * stride.
struct Rows {
  int64_t stride;
  const int64_t* offsets = nullptr;

  PYDL_INLINE int64_t operator[](int64_t row) const { return offsets ? offsets[row] : row * stride; }
};

// B in panels of kTileColumns columns. Each row can be read to the end of its last vector.
struct Panels {
  const real* data;
  int64_t row_stride, panel_stride;

  PYDL_INLINE Panels from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column / kTileColumns * panel_stride, row_stride, panel_stride};
  }
};

// C = A * B + bias, plus C's old values with `accumulate`. The inner axis is `runs` runs of `depth` elements: in A,
// run r starts run_offsets[r] into a row and its elements are `step` apart; in B, the runs follow one another.
struct Product {
  int64_t rows, columns, depth;
  const real* a;
  Rows a_rows;
  int64_t step;
  Panels b;
  real* c;
  Rows c_rows;
  const real* bias = nullptr;
  bool accumulate = false;
  int64_t runs = 1;
  Rows run_offsets = {0};
  const real* upcoming = nullptr;  // what the next product will read, to be brought into cache meanwhile
  int64_t upcoming_size = 0;
  int64_t upcoming_stride = 0;  // if not 0, there are `depth` short runs of that size, so far apart
};

void multiply(const Product& product);
// The same for few rows and a row-major B that is in no cache. Each panel of B serves all rows before the next is
// read, and later ones are fetched meanwhile, up to the start of the rows that follow B's.
void multiply_by_panels(const Product& product);
inline constexpr int64_t kShallow = 64;  // a depth at which it hides the wait even for one tile of rows

// Where the elements of a packed (depth, columns) matrix lie.
struct Packing {
  int64_t depth, columns;

  PYDL_INLINE int64_t pitch() const { return lesser(kTileColumns, round_up(columns, kLanes)); }
  PYDL_INLINE int64_t size() const { return depth * pitch() * ceil_div(columns, kTileColumns); }
  PYDL_INLINE int64_t at(int64_t row, int64_t column) const {
    return (column / kTileColumns * depth + row) * pitch() + column % kTileColumns;
  }
  PYDL_INLINE Panels over(const real* data) const { return {data, pitch(), depth * pitch()}; }
};

// Packs a matrix, one of whose strides is 1, and pads its rows with zeros.
Panels pack(const Packing& packing, const real* from, int64_t row_stride, int64_t column_stride, real* to);

// square[i] gets, in lane l, from[l * stride + i], for l < lanes and i < count; zeros elsewhere.
PYDL_INLINE void load_transposed(const real* from, int64_t stride, int64_t lanes, int64_t count,
                                 Vec (&square)[kLanes]) {
#pragma GCC unroll 16
  for (int l = 0; l < kLanes; ++l, from += stride) square[l] = l < lanes ? Vec::load(from, count) : Vec(0);
  transpose(square);
}

PYDL_INLINE void copy_run(real* to, const real* from, int64_t count) {
  for_vectors(count, [&](int64_t i, int64_t lanes) PYDL_LAMBDA { Vec::load(from + i, lanes).store(to + i, lanes); });
}

// How many elements a block that is used again and again may have: half of a core's second-level cache.
int64_t cache_budget();

PYDL_INLINE Nanoseconds cost_of_products(double multiply_adds) { return multiply_adds / (3.0 * kLanes); }

}  // namespace pydl::cpu::PYDL_COPY
