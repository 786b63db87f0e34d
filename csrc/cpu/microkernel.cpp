#include "cpu/microkernel.h"

#include <unistd.h>

namespace pydl::cpu::PYDL_COPY {
namespace {

// Narrow tiles leave registers for more rows.
constexpr int kTallRows = 8;
constexpr bool fits(int rows, int vectors) { return (rows + 1) * vectors < kRegisters - 1; }

template <int kRows, int kVectors>
void tile(const Product& p, int64_t row, int64_t column, const real* upcoming, int64_t upcoming_step) {
  // A small tile has too few sums to hide their latency, so it keeps several sets, for alternate steps.
  constexpr int kSets = kRows * kVectors <= 2 ? 4 : kRows * kVectors <= 4 ? 2 : 1;
  // With few registers, a step has so few multiply-adds that every other instruction counts.
  constexpr bool kScarce = kRegisters == 16 && kVectors > 1;
  const real* a[kRows];
  real* c[kRows];
  Vec sums[kSets][kRows][kVectors];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    a[i] = p.a + p.a_rows[row + i];
    c[i] = p.c + p.c_rows[row + i] + column;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
#pragma GCC unroll 4
      for (int set = 0; set < kSets; ++set) sums[set][i][v] = Vec(0);
      if (v * kVectorBytes % 64 == 0) __builtin_prefetch(c[i] + v * kLanes, 1);
    }
  }

  const real* b = p.b.from(0, column).data;
  const int64_t step = p.step, b_stride = p.b.row_stride;
  for (int64_t run = 0; run < p.runs; ++run) {
    int64_t at = p.run_offsets[run], k = p.depth;
    const auto advance = [&](int set, bool fetches = true) PYDL_LAMBDA {
      if (kVectors > 1 && fetches) {  // narrower tiles have no load to spare
        __builtin_prefetch(upcoming, 0, 2);
        upcoming += upcoming_step;
      }
      Vec right[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) right[v] = Vec::load(b + v * kLanes);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        const Vec left(a[i][at]);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[set][i][v] = fma(left, right[v], sums[set][i][v]);
      }
      at += step, b += b_stride;
      if constexpr (kScarce) asm("" : "+r"(at));  // or GCC advances a pointer for each row
    };
    if constexpr (kSets == 1) {
      if (kScarce && upcoming_step == 0)
#pragma GCC unroll 2
        for (; k > 0; --k) advance(0, false);
#pragma GCC unroll 2
      for (; k > 0; --k) advance(0);
    } else {
      for (; k >= kSets; k -= kSets)
#pragma GCC unroll 4
        for (int set = 0; set < kSets; ++set) advance(set);
      for (; k > 0; --k) advance(0);
    }
  }
#pragma GCC unroll 4
  for (int set = 1; set < kSets; ++set)
#pragma GCC unroll 4
    for (int i = 0; i < kRows * kVectors; ++i)
      sums[0][i / kVectors][i % kVectors] += sums[set][i / kVectors][i % kVectors];

  const real* bias = p.bias;
  const bool accumulate = p.accumulate;
  const auto finish = [&](int64_t last_lanes) PYDL_LAMBDA {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const int64_t lanes = v + 1 < kVectors ? kLanes : last_lanes;
      const Vec offset = bias ? Vec::load(bias + column + v * kLanes, lanes) : Vec(0);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        real* out = c[i] + v * kLanes;
        (sums[0][i][v] + (accumulate ? offset + Vec::load(out, lanes) : offset)).store(out, lanes);
      }
    }
  };
  const int64_t left_over = p.columns - column - (kVectors - 1) * kLanes;
  left_over >= kLanes ? finish(kLanes) : finish(left_over);
}

using TileKernel = void (*)(const Product&, int64_t, int64_t, const real*, int64_t);

struct TileKernels {
  TileKernel of[kTallRows * kTileVectors];
};

template <int kRows, int kVectors>
constexpr TileKernel tile_kernel() {
  if constexpr (fits(kRows, kVectors)) return tile<kRows, kVectors>;
  return nullptr;
}

template <int... kIndex>
constexpr TileKernels tile_kernels(std::integer_sequence<int, kIndex...>) {
  return {{tile_kernel<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>()...}};
}

constexpr TileKernels kTiles = tile_kernels(std::make_integer_sequence<int, kTallRows * kTileVectors>{});

PYDL_INLINE TileKernel kernel_for(int64_t rows, int64_t vectors) {
  return kTiles.of[(rows - 1) * kTileVectors + lesser(vectors, kTileVectors) - 1];
}

// Tiles of nearly equal heights, since a very low one cannot hide the latency of its sums.
struct RowTiles {
  PYDL_INLINE RowTiles(int64_t rows, int64_t vectors)
      : count(fits(kTallRows, lesser(vectors, kTileVectors)) ? ceil_div(rows, kTallRows) : ceil_div(rows, kTileRows)),
        low(count > 1 ? rows / count : rows),
        higher(rows - low * count) {}

  PYDL_INLINE int64_t height(int64_t tile) const { return low + (tile < higher); }

  int64_t count, low, higher;
};

}  // namespace

void multiply(const Product& p) {
  const int64_t vectors = ceil_div(p.columns, kLanes);
  const RowTiles tiles(p.rows, vectors);
  if (p.upcoming_stride) {
    // The first tile of every other row fetches one line of each run.
    for (int64_t tile = 0, row = 0; tile < tiles.count; row += tiles.height(tile++))
      for (int64_t v = 0; v < vectors; v += kTileVectors) {
        const bool fetches = v == 0 && tile % 2 == 0 && tile / 2 * kLine < p.upcoming_size;
        kernel_for(tiles.height(tile), vectors - v)(p, row, v * kLanes, fetches ? p.upcoming + tile / 2 * kLine : p.a,
                                                    fetches ? p.upcoming_stride : 0);
      }
    return;
  }
  // Each step of each tile fetches its share of what comes next, at most a line.
  const int64_t steps = p.depth * p.runs;
  const real* upcoming = p.upcoming_size ? p.upcoming : p.a;
  const int64_t upcoming_step =
      p.upcoming_size ? lesser(ceil_div(p.upcoming_size, steps * tiles.count * ceil_div(vectors, kTileVectors)), kLine)
                      : 0;
  for (int64_t tile = 0, row = 0; tile < tiles.count; row += tiles.height(tile++))
    for (int64_t v = 0; v < vectors; v += kTileVectors, upcoming += steps * upcoming_step)
      kernel_for(tiles.height(tile), vectors - v)(p, row, v * kLanes, upcoming, upcoming_step);
}

void multiply_by_panels(const Product& p) {
  const int64_t vectors = ceil_div(p.columns, kLanes), end = round_up(p.columns, kTileColumns);
  const RowTiles tiles(p.rows, vectors);
  for (int64_t column = 0; column < p.columns; column += kTileColumns) {
    const int64_t later = column + 2 * kTileColumns;
    const real* ahead = p.b.data + (later < end ? later : p.depth * p.b.row_stride + later - end);
    // Each tile fetches one line of each row. In a shallow pass there is time to ask for the others at once.
    if (tiles.count * kLine < kTileColumns && p.depth <= kShallow)
      for (int64_t k = 0; k < p.depth; ++k)
        for (int64_t i = tiles.count * kLine; i < kTileColumns; i += kLine)
          __builtin_prefetch(ahead + k * p.b.row_stride + i, 0, 2);
    for (int64_t tile = 0, row = 0; tile < tiles.count; row += tiles.height(tile++)) {
      const bool fetches = tile * kLine < kTileColumns;
      kernel_for(tiles.height(tile), vectors - column / kLanes)(p, row, column, fetches ? ahead + tile * kLine : p.a,
                                                                fetches ? p.b.row_stride : 0);
    }
  }
}

Panels pack(const Packing& layout, const real* from, int64_t row_stride, int64_t column_stride, real* to) {
  const Packing packing = layout;
  const int64_t pitch = packing.pitch();
  if (column_stride == 1) {
    const int64_t whole = packing.columns / kTileColumns * kTileColumns;
    for (int64_t row = 0; row < packing.depth; ++row, from += row_stride) {
      real* out = to + row * pitch;
      for (int64_t column = 0; column < whole; column += kTileColumns, out += packing.depth * pitch)
        for (int i = 0; i < kTileColumns; i += kLanes) Vec::load(from + column + i).store(out + i);
      for_vectors(packing.columns - whole,
                  [&](int64_t i, int64_t lanes) PYDL_LAMBDA { Vec::load(from + whole + i, lanes).store(out + i); });
    }
  } else {
    for_vectors(packing.columns, [&](int64_t column, int64_t lanes) PYDL_LAMBDA {
      real* out = to + packing.at(0, column);
      for_vectors(packing.depth, [&](int64_t row, int64_t count) PYDL_LAMBDA {
        Vec square[kLanes];
        load_transposed(from + column * column_stride + row, column_stride, lanes, count, square);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i)
          if (i < count) square[i].store(out + (row + i) * pitch);
      });
    });
  }
  return packing.over(to);
}

int64_t cache_budget() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const int64_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
  constexpr int64_t reported = 0;
#endif
  return (reported > 0 ? lesser(greater(reported, 256 << 10), 2 << 20) : 1 << 20) / 2 / sizeof(real);
}

}  // namespace pydl::cpu::PYDL_COPY
