// The rows of a table that are nearest to a query by cosine.
//
// A search is bound by memory, so it reads a sketch of the table that has one byte for each value. The sketch knows
// its own error, and every row that the error leaves in doubt is scored from the table, so the result is exact.
#pragma once

#include <vector>

#include "core/compiler.h"

namespace pydl::cpu {

struct VectorTable {
  const float* values;  // [rows, dim]
  int64_t rows, dim;
};

// A row's unit vector is `step` times its centred codes, plus a vector no longer than `error`.
struct RowScale {
  float step, error;
};

constexpr int64_t sketch_width(int64_t dim) { return (dim + 15) & -16; }

// Fills codes [rows, sketch_width(dim)] and scales [rows]. A row with a NaN or an infinity gets a NaN error.
void sketch_rows(const VectorTable& table, uint8_t* codes, RowScale* scales);

struct Neighbour {
  int64_t row;
  float cosine;
};

// The `count` best rows, best first and in their own order where equal. query [dim] has length 1 or 0. The cosine of a
// zero vector is 0.
std::vector<Neighbour> nearest_rows(const VectorTable& table, const uint8_t* codes, const RowScale* scales,
                                    const double* query, int64_t count);

}  // namespace pydl::cpu
