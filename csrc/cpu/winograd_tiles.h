// Moves images and filters into Winograd's domain and back. There, each is 36 matrices: one for each position of the
// transformed square.
#pragma once

#include "cpu/correlation.h"

namespace pydl::cpu::PYDL_COPY {

inline constexpr int kPositions = 36;
inline constexpr int64_t kFewestTaps = 2, kMostTaps = 5;

struct Matrices {
  real* data;
  int64_t stride;

  // Room for `size` values in each: an odd number of cache lines, or all 36 would fall into the same few sets.
  static PYDL_INLINE int64_t stride_for(int64_t size) { return (ceil_div(size, kLine) | 1) * kLine; }

  PYDL_INLINE real* operator[](int position) const { return data + position * stride; }
  PYDL_INLINE real* end() const { return data + kPositions * stride; }
};

// The output in square tiles. A kernel that is not square is taken as one that is, with zeros.
struct Tiling {
  struct Corner {
    int64_t n, row, column;
  };

  PYDL_INLINE explicit Tiling(const Correlation& job)
      : taps(greater(job.rows.kernel, job.columns.kernel)),
        side(7 - taps),
        down(ceil_div(job.rows.output, side)),
        across(ceil_div(job.columns.output, side)),
        count(job.batch * down * across) {}

  PYDL_INLINE Corner corner(int64_t tile) const {
    return {tile / (down * across), tile / across % down * side, tile % across * side};
  }

  int64_t taps, side, down, across, count;
};

// To a row for each tile, padded to whole vectors.
void spread_tiles(const Correlation& job, Span tiles, Span inputs, Matrices to);
// To a packed (tiles, outputs).
void evaluate_gradient(const Correlation& job, const real* dy, Span tiles, Span outputs, Matrices to);
// To the rows of a packed (depth, outputs), from its first on.
void evaluate_filters(const Correlation& job, const Filters& filters, Span inputs, Span outputs, int64_t depth,
                      Matrices to);

// From a row for each tile, padded to whole vectors.
void combine_tiles(const Correlation& job, Matrices from, Span tiles, Span outputs, const Destination& out);
// From a row for each input, padded to whole vectors, to `sums` [taps, job.inputs, job.outputs].
void combine_filters(const Correlation& job, Matrices from, Span inputs, Span outputs, real* sums);

}  // namespace pydl::cpu::PYDL_COPY
