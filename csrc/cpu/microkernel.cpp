#include "cpu/microkernel.h"

#include <unistd.h>

namespace pydl::cpu::PYDL_COPY {
namespace {

// Narrow tiles leave registers for more rows.
constexpr int kTallRows = 8;
constexpr bool fits(int rows, int vectors) { return (rows + 1) * vectors < kRegisters - 1; }

template <int kRows, int kVectors>
void tile(const Product& p, int64_t row, int64_t column, const real* upcoming, int64_t upcoming_step) {
  const real* a[kRows];
  real* c[kRows];
  Vec sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    a[i] = p.a + p.a_rows[row + i];
    c[i] = p.c + p.c_rows[row + i] + column;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      sums[i][v] = Vec(0);
      if (v * kVectorBytes % 64 == 0) __builtin_prefetch(c[i] + v * kLanes, 1);
    }
  }

  const real* b = p.b.from(0, column).data;
  const int64_t step = p.step, b_stride = p.b.row_stride;
  for (int64_t run = 0; run < p.runs; ++run) {
    int64_t at = p.run_offsets[run];
#pragma GCC unroll 2
    for (int64_t k = p.depth; k > 0; --k, at += step, b += b_stride) {
      if constexpr (kVectors == kTileVectors) {  // narrower tiles have no load to spare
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
        for (int v = 0; v < kVectors; ++v) sums[i][v] = fma(left, right[v], sums[i][v]);
      }
    }
  }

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
        (sums[i][v] + (accumulate ? offset + Vec::load(out, lanes) : offset)).store(out, lanes);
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

}  // namespace

void multiply(const Product& p) {
  const int64_t vectors = ceil_div(p.columns, kLanes);
  const int64_t height = fits(kTallRows, lesser(vectors, kTileVectors)) ? kTallRows : kTileRows;
  // Each step of each tile fetches its share of what comes next, at most a line.
  const int64_t steps = p.depth * p.runs;
  const real* upcoming = p.upcoming_size ? p.upcoming : p.a;
  const int64_t upcoming_step =
      p.upcoming_size
          ? lesser(ceil_div(p.upcoming_size, steps * ceil_div(p.rows, height) * ceil_div(vectors, kTileVectors)), kLine)
          : 0;
  for (int64_t row = 0, rows; row < p.rows; row += rows) {
    // The last two tiles share what is left, since a very low one cannot hide the latency of its sums.
    const int64_t left = p.rows - row;
    rows = left <= height ? left : left < 2 * height ? (left + 1) / 2 : height;
    for (int64_t v = 0; v < vectors; v += kTileVectors, upcoming += steps * upcoming_step)
      kTiles.of[(rows - 1) * kTileVectors + lesser(vectors - v, kTileVectors) - 1](p, row, v * kLanes, upcoming,
                                                                                   upcoming_step);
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
