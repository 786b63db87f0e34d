// Moves images and filters into Winograd's domain and back. There, each is 36 matrices: one for each position of the
// transformed square.
#pragma once

#include "cpu/correlation.h"
#include "cpu/winograd_transforms.h"

namespace pydl::cpu::PYDL_COPY {

inline constexpr int kPoints = 6, kPositions = kPoints * kPoints;

// The output in square tiles. A kernel that is not square is taken as one that is, with zeros.
struct Tiling {
  PYDL_INLINE explicit Tiling(const Correlation& job)
      : taps(greater(job.rows.kernel, job.columns.kernel)),
        side(kPoints + 1 - taps),
        down(ceil_div(job.rows.output, side)),
        across(ceil_div(job.columns.output, side)),
        count(job.batch * down * across) {}

  int64_t taps, side, down, across, count;
};

// To a row for each tile, padded to whole vectors.
void spread_tiles(const Correlation& job, Span tiles, Span inputs, Matrices to);
// To a packed (tiles, outputs). Adds the tiles' pixels to `sums` [outputs.count], unless that is null.
void evaluate_gradient(const Correlation& job, const Images& dy, Span tiles, Span outputs, Matrices to, real* sums);
// To the rows of a packed (depth, outputs), from its first on.
void evaluate_filters(const Correlation& job, const Filters& filters, Span inputs, Span outputs, int64_t depth,
                      Matrices to);

// From a row for each tile, padded to whole vectors.
void combine_tiles(const Correlation& job, Matrices from, Span tiles, Span outputs, const Destination& out);
// From a row for each input, padded to whole vectors, to `sums` [taps, job.inputs, job.outputs].
void combine_filters(const Correlation& job, Matrices from, Span inputs, Span outputs, real* sums);

}  // namespace pydl::cpu::PYDL_COPY
