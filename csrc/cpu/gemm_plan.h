// How a product for the microkernel is cut into tasks, and how each reads its operands.
#pragma once

#include "cpu/gemm_views.h"

namespace pydl::cpu::PYDL_COPY {

inline constexpr int kSweepRows = 4, kSweepDepth = 8;  // so few rows meet so many whole rows of B at a time
inline constexpr int64_t kStripRows = 8 * kTileRows;   // of a transposed A, gathered at a time

struct Plan {
  PYDL_INLINE Plan(const Gemm& g, int threads, Nanoseconds cost) {
    choose_reading(g);
    share_out(g, threads, cost);
    cut_finer(g, threads, cost);
    scratch_size = packed_size + (gathers ? (depth + kLine) * kStripRows : 0);
  }

  int64_t row_blocks, column_blocks, depth_blocks = 1;
  int64_t unit;   // column blocks are multiples of it
  int64_t depth;  // of one pass over a block
  bool small;     // B fits the first-level cache
  bool direct;    // B is read where it lies
  bool streams;   // and comes from afar, so it is fetched ahead
  bool gathers;   // A is transposed, with rows of its transpose far apart
  bool keeps;     // each pass packs B into a place of its own, `pass_size` after the last, for the next task to use
  int64_t pass_size, packed_size, scratch_size;

 private:
  static constexpr Nanoseconds kLongestTask = 1e8;

  // A row-major B that is small, or meets few rows, is not worth packing. Narrow panels of it crowd a cache sooner.
  PYDL_INLINE void choose_reading(const Gemm& g) {
    const bool wide = g.n > 2 * kTileColumns;
    small = g.k * g.b.row_stride * sizeof(real) <= 32 << 10;
    direct = g.b.column_stride == 1 && (small || g.m <= (wide ? 2 * kTileColumns : 2 * kTileRows));
    const bool worth_sweeping = g.n >= 8 * kTileColumns || g.k * g.n > 2 * cache_budget();
    streams = direct && !small && wide && (g.m > kSweepRows || worth_sweeping);
    const bool crowds = g.m <= 2 * kTileRows && g.b.row_stride % 512 == 0;  // its rows share a few sets of the cache
    depth = streams && g.m <= kSweepRows ? kSweepDepth
                                         : ceil_div(g.k, ceil_div(g.k, streams && crowds ? kShallow : kDepthBlock));
    gathers = g.a.column_stride > kStripRows && depth > 32 && (wide || g.a.column_stride % 128 == 0);
  }

  // Cutting the columns costs nothing, while cutting the rows has each part pack B again.
  PYDL_INLINE void share_out(const Gemm& g, int threads, Nanoseconds cost) {
    const int64_t vectors = ceil_div(g.n, kLanes), wanted = ceil_div(threads, g.batch);
    const int64_t widest = streams ? 4096 : lesser(cache_budget() / depth, 4096);
    column_blocks = ceil_div(vectors, greater(widest / kTileColumns, 1) * kTileVectors);
    // One row times a large B is all reading, which goes fastest if each thread has whole rows of it.
    const bool deep = g.k >= 16 * greater(g.m, 32) && g.m * g.n <= 1 << 16;
    const bool by_rows_of_b = deep && streams && g.m == 1 && g.n * g.k > 4 * cache_budget() * threads;
    // Blocks of unequal widths make a thread wait, and with many rows that costs more than the packing does.
    const int64_t cut = round_up(column_blocks, wanted);
    const bool uneven = (round_up(vectors, cut) - vectors) * g.m > kPackingRows * wanted * vectors;
    if (!by_rows_of_b && !uneven && vectors >= cut * kTileVectors && g.m <= 8 * g.n) column_blocks = cut;
    const int64_t blocks = g.batch * column_blocks;
    int64_t parts = 1;  // the fewest that leave the threads idle for under 6% of the time
    while (round_up(blocks * parts, threads) * 16 > blocks * parts * 17) ++parts;
    if (deep) depth_blocks = parts, parts = 1;
    parts = greater(parts, static_cast<int64_t>(cost / static_cast<double>(blocks) / kLongestTask));
    row_blocks = lesser(parts, ceil_div(g.m, kTileRows));
  }

  // Makes more tasks, in the ways that pack nothing twice.
  PYDL_INLINE void cut_finer(const Gemm& g, int threads, Nanoseconds cost) {
    const auto tasks = static_cast<double>(g.batch * column_blocks * row_blocks);
    const int64_t pieces = depth_blocks > 1 ? 1 : pieces_for(cost / tasks, threads);
    if (streams && g.m > kSweepRows && !gathers)
      column_blocks *= greater(lesser(pieces, g.n / (4 * kTileColumns * column_blocks)), 1);
    const int64_t vectors = ceil_div(g.n, kLanes);
    const bool by_tiles = vectors % (column_blocks * kTileVectors) == 0 || vectors >= 8 * kTileVectors * threads;
    unit = by_tiles ? kTileColumns : kLanes;
    packed_size = Packing{depth, direct ? kTileColumns : ceil_div(ceil_div(g.n, unit), column_blocks) * unit}.size();

    const int64_t whole = ceil_div(g.k, depth) * packed_size;
    const int64_t fewest_rows = (whole <= cache_budget() * 9 / 8 ? 1 : 4) * kStripRows;
    const int64_t cuts = pieces == 1 ? 1 : lesser(pieces, g.m / row_blocks / fewest_rows);
    keeps = cuts > 1 && !direct && whole <= 8 * cache_budget();
    if (keeps || (cuts > 1 && direct && small)) row_blocks *= cuts;
    pass_size = keeps ? packed_size : 0;
    if (keeps) packed_size = whole;
  }
};

}  // namespace pydl::cpu::PYDL_COPY
