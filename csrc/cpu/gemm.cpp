// The matrix product. C is cut into blocks that share nothing, so there are no barriers: each task packs the part of B
// that it needs into its own cache, and reads A where it lies.
#include "cpu/gemm_plan.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kSmallSide = 32;

// Whether `depth` rows of a row-major B can be read to the ends of their last vectors. That reaches into the rows
// after them, and only B's very last ones have none.
PYDL_INLINE bool can_read_past(const Gemm& g, View b, int64_t depth, int64_t columns) {
  return b.from(depth - 1, round_up(columns, kLanes)).data <= view_of(g.b, g.batch - 1).from(g.k - 1, g.n).data;
}

// Matrices so small that planning would take longer than multiplying.
void multiply_small(const Gemm& g) {
  const Nanoseconds cost = cost_of(g) + 10.0 * static_cast<double>(g.batch);
  parallel_ranges(g.batch, 1, cost, [&](int64_t begin, int64_t end) {
    Vec packed[kSmallSide * round_up(kSmallSide, kTileColumns) / kLanes];
    Product p{g.m, g.n, g.k, nullptr, {g.a.row_stride}, g.a.column_stride};
    p.c_rows = {g.n}, p.bias = static_cast<const real*>(g.bias), p.accumulate = g.accumulate;
    for (int64_t batch = begin; batch < end; ++batch) {
      const View b = view_of(g.b, batch);
      p.a = view_of(g.a, batch).data, p.c = static_cast<real*>(g.c) + batch * g.m * g.n;
      p.b = b.column_stride == 1 && can_read_past(g, b, g.k, g.n)
                ? Panels{b.data, b.row_stride, kTileColumns}
                : pack({g.k, g.n}, b.data, b.row_stride, b.column_stride, reinterpret_cast<real*>(packed));
      multiply(p);
    }
  });
}

// One pass, for which `p` has everything but A.
void multiply_rows(Product p, View a, bool gathers, real* strip, void (*run)(const Product&)) {
  if (!gathers) {
    p.a = a.data, p.a_rows = {a.row_stride}, p.step = a.column_stride;
    return run(p);
  }
  // Each tile's rows are gathered side by side, so that they stay in the first-level cache while B goes by.
  const int64_t size = p.depth * kTileRows + kLine;
  int64_t offsets[kStripRows];
  for (int64_t i = 0; i < kStripRows; ++i) offsets[i] = i / kTileRows * size + i % kTileRows;
  p.a = strip, p.a_rows = {0, offsets}, p.step = kTileRows;
  p.upcoming_size = kStripRows + kLine, p.upcoming_stride = a.column_stride;
  for (int64_t row = 0, rows = p.rows; row < rows; row += kStripRows, p.c += kStripRows * p.c_rows.stride) {
    p.rows = lesser(kStripRows, rows - row), p.upcoming = a.from(row + kStripRows, 0).data;
    // Eight elements move at once where they can be read. The next step overwrites those that are too many.
    const bool whole = row + kStripRows - kTileRows + 8 <= rows;
    for (int64_t k = 0, depth = p.depth, count = p.rows; k < depth; ++k) {
      const real* from = a.from(row, k).data;
      real* to = strip + k * kTileRows;
      if (row == 0)
        for (int64_t i = 0; i < kStripRows; i += kLine) __builtin_prefetch(a.from(i, k + 16).data);
      if (whole) {
#pragma GCC unroll 8
        for (int64_t tile = 0; tile < kStripRows / kTileRows; ++tile)
          __builtin_memcpy(to + tile * size, from + tile * kTileRows, 8 * sizeof(real));
      } else {
        for (int64_t i = 0; i < count; i += kTileRows, to += size) copy_run(to, from + i, lesser(kTileRows, count - i));
      }
    }
    run(p);
  }
}

// One pass for a few rows of A, while whole rows of B go by.
template <int kRows>
void sweep(const Product& p, View a, View b) {
  const real* rows[kSweepDepth];
  Vec factors[kRows][kSweepDepth];
  for (int k = 0; k < kSweepDepth; ++k) {
    rows[k] = b.from(k, 0).data;
    for (int i = 0; i < kRows; ++i) factors[i][k] = Vec(*a.from(i, k).data);
  }
  const auto add = [&, c = p.c, stride = p.c_rows.stride](auto width, int64_t column, int64_t lanes) PYDL_LAMBDA {
    constexpr int kWidth = decltype(width)::value;
    Vec sums[kRows][kWidth];
#pragma GCC unroll 8
    for (int k = 0; k < kSweepDepth; ++k)
#pragma GCC unroll 8
      for (int v = 0; v < kWidth; ++v) {
        const Vec value = Vec::load(rows[k] + column + v * kLanes, lanes);
#pragma GCC unroll 4
        for (int i = 0; i < kRows; ++i) sums[i][v] = k ? fma(factors[i][k], value, sums[i][v]) : factors[i][k] * value;
      }
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kWidth; ++i) {
      real* out = c + i / kWidth * stride + column + i % kWidth * kLanes;
      (sums[i / kWidth][i % kWidth] + Vec::load(out, lanes)).store(out, lanes);
    }
  };
  // Whole lines at a time: rows that are a power of two apart push each other out of the cache.
  constexpr int kVectors = kRows <= 2 ? lesser(2 * kLine / kLanes, 4) : 2;
  const int64_t whole = p.columns / (kVectors * kLanes) * (kVectors * kLanes);
  for (int64_t column = 0; column < whole; column += kVectors * kLanes)
    add(std::integral_constant<int, kVectors>{}, column, kLanes);
  for (int64_t column = whole; column < p.columns; column += kLanes)
    add(std::integral_constant<int, 1>{}, column, lesser(kLanes, p.columns - column));
}

void multiply_block(const Gemm& g, const Plan& plan, Product p, View a, View b, int64_t k, real* scratch, bool packed) {
  const int64_t columns = p.columns;
  for (int64_t first = 0; first < k; first += plan.depth, p.bias = nullptr, p.accumulate = true) {
    p.depth = lesser(plan.depth, k - first);
    if (plan.direct && p.rows <= kSweepRows && p.depth == kSweepDepth && first > 0) {
      (p.rows == 1   ? sweep<1>
       : p.rows == 2 ? sweep<2>
       : p.rows == 3 ? sweep<3>
                     : sweep<4>)(p, a.from(0, first), b.from(first, 0));
      continue;
    }
    // Of a B that is read where it lies, at most a last panel with a partial vector is packed.
    const bool whole = can_read_past(g, b.from(first, 0), p.depth, columns);
    const int64_t in_place = !plan.direct ? 0 : whole ? columns : columns / kTileColumns * kTileColumns;
    Product part = p;
    if ((part.columns = in_place)) {
      part.b = {b.from(first, 0).data, b.row_stride, kTileColumns};
      multiply_rows(part, a.from(0, first), plan.gathers, scratch + plan.packed_size,
                    plan.streams && p.rows > kSweepRows ? multiply_by_panels : multiply);
    }
    if ((part.columns = columns - in_place)) {
      const Packing packing{p.depth, part.columns};
      real* to = scratch + first / plan.depth * plan.pass_size;
      part.b =
          packed ? packing.over(to) : pack(packing, b.from(first, in_place).data, b.row_stride, b.column_stride, to);
      part.c += in_place;
      if (part.bias) part.bias += in_place;
      multiply_rows(part, a.from(0, first), plan.gathers, scratch + plan.packed_size, multiply);
    }
  }
}

}  // namespace

template <>
void Backend::run(const Context& context, const Gemm& g) {
  const FlushDenormals flush;
  const Work by_dots = work_of_dots(g);
  if (by_dots == 0) return multiply_by_dots(context, g);
  if (greater(g.m, greater(g.n, g.k)) <= kSmallSide) return multiply_small(g);
  const Work by_tiles = work_of_tiles(g.m, g.n, g.k, g.b.column_stride != 1), flipped = work_of_flipping(g);
  if (by_dots < by_tiles && by_dots < flipped) return multiply_by_dots(context, g);
  if (flipped < by_tiles) return multiply_flipped(context, g);
  if (is_shallow(g)) return multiply_shallow(context, g);

  const Nanoseconds cost = cost_of(g);
  const int threads = threads_for(cost);
  const Plan plan(g, threads, cost);
  const int64_t size = g.batch * g.m * g.n, units = ceil_div(g.n, plan.unit), tiles = ceil_div(g.m, kTileRows);
  const WorkerScratch scratch(context, threads, plan.scratch_size, (plan.depth_blocks - 1) * size);
  real *c = static_cast<real*>(g.c), *partials = scratch.shared();
  const int64_t per_matrix = plan.column_blocks * plan.row_blocks * plan.depth_blocks;
  parallel_tasks(g.batch * per_matrix, cost, threads, [&](int64_t task, int worker) {
    const int64_t batch = task / per_matrix, slice = task % plan.depth_blocks,
                  block = task % per_matrix / plan.depth_blocks;
    const int64_t i = plan.keeps ? block % plan.row_blocks : block / plan.column_blocks;
    const int64_t j = plan.keeps ? block / plan.row_blocks : block % plan.column_blocks;
    const int64_t row = tiles * i / plan.row_blocks * kTileRows, column = units * j / plan.column_blocks * plan.unit;
    const int64_t first = g.k * slice / plan.depth_blocks;
    Product p{};
    p.rows = lesser(tiles * (i + 1) / plan.row_blocks * kTileRows, g.m) - row;
    p.columns = lesser(units * (j + 1) / plan.column_blocks * plan.unit, g.n) - column;
    p.c = (slice ? partials + (slice - 1) * size : c) + (batch * g.m + row) * g.n + column;
    p.c_rows = {g.n};
    p.bias = g.bias && !slice ? static_cast<const real*>(g.bias) + column : nullptr;
    p.accumulate = g.accumulate && !slice;
    // Small matrices are soon done, so the next one's larger operand is fetched meanwhile.
    const Matrix& larger = g.a.batch_stride > g.b.batch_stride ? g.a : g.b;
    if (per_matrix == 1 && batch + 1 < g.batch && larger.batch_stride <= cache_budget() / 2)
      p.upcoming = view_of(larger, batch + 1).data, p.upcoming_size = larger.batch_stride;
    multiply_block(g, plan, p, view_of(g.a, batch).from(row, first), view_of(g.b, batch).from(first, column),
                   g.k * (slice + 1) / plan.depth_blocks - first, scratch.of(worker),
                   plan.keeps && scratch.holds(worker, batch * plan.column_blocks + j));
  });
  for (int64_t slice = 1; slice < plan.depth_blocks; ++slice)
    for (int64_t i = 0; i < size; ++i) c[i] += partials[(slice - 1) * size + i];
}

}  // namespace pydl::cpu::PYDL_COPY
