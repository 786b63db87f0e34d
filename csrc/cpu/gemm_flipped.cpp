// A matrix product as the transpose of B's transpose times A's. That is how a moderate batch meets a layer's weights:
// the batch is packed, and the weights are read once, where they lie.
#include "cpu/gemm_views.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kStrip = 48;  // columns of C at a time: whole vectors, and whole tiles of either height
constexpr Nanoseconds kLongestTask = 5e7;

// c [rows, columns] = the transpose of `strip`, plus the bias, plus its old values with `accumulate`.
void store_transposed(const Gemm& g, const real* strip, int64_t pitch, int64_t columns, const real* bias, real* c) {
  const int64_t rows = g.m, stride = g.n;
  const bool accumulate = g.accumulate;
  for_vectors(columns, [&](int64_t column, int64_t lanes) PYDL_LAMBDA {
    const Vec offset = bias ? Vec::load(bias + column, lanes) : Vec(0);
    for (int64_t row = 0; row < rows; row += kLanes) {
      Vec square[kLanes];
      load_transposed(strip + column * pitch + row, pitch, lanes, lesser(kLanes, rows - row), square);
      real* out = c + row * stride + column;
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i, out += stride)
        if (row + i < rows) (square[i] + (accumulate ? offset + Vec::load(out, lanes) : offset)).store(out, lanes);
    }
  });
}

}  // namespace

bool flipping_wins(const Gemm& g) {
  if (g.b.row_stride != 1 || g.n == 1 || Packing{g.k, g.m}.size() > cache_budget()) return false;
  // In multiply-adds for each step along the inner axis.
  const int64_t packers = ceil_div(threads_for(cost_of(g)), g.batch);
  const int64_t flipped = round_up(g.m, kLanes) * (g.n + kPackingRows * packers) + 2 * kPackingRows * g.m * g.n / g.k;
  return flipped < (dots_win(g) ? g.m * g.n * 5 / 4 : round_up(g.n, kLanes) * (g.m + kPackingRows));
}

void multiply_flipped(const Context& context, const Gemm& g) {
  const Nanoseconds cost = cost_of(g);
  const int threads = threads_for(cost);
  const Packing packing{g.k, g.m};
  const int64_t pitch = round_up(g.m, kLanes), own_size = packing.size() + kStrip * pitch;
  const int64_t depth = ceil_div(g.k, ceil_div(g.k, kDepthBlock)), vectors = ceil_div(g.n, kLanes);
  const int64_t total = g.batch * vectors, tasks = threads * (1 + static_cast<int64_t>(cost / threads / kLongestTask));
  const Scratch scratch(context, threads * own_size * sizeof(real));
  parallel_tasks(tasks, cost, threads, [&](int64_t task, int worker) {
    real *packed = scratch.as<real>() + worker * own_size, *strip = packed + packing.size();
    for (int64_t at = total * task / tasks, end = total * (task + 1) / tasks; at < end;) {
      const int64_t batch = at / vectors, first = at % vectors, count = lesser(vectors - first, end - at);
      const View a = view_of(g.a, batch), b = view_of(g.b, batch);
      const Panels panels = pack(packing, a.data, a.column_stride, a.row_stride, packed);
      const int64_t last = lesser((first + count) * kLanes, g.n);
      for (int64_t column = first * kLanes; column < last; column += kStrip) {
        Product p{lesser(kStrip, last - column), g.m, 0, nullptr, {b.column_stride}, 1, {}, strip, {pitch}};
        for (int64_t k = 0; k < g.k; k += depth, p.accumulate = true) {
          p.depth = lesser(depth, g.k - k), p.a = b.from(k, column).data, p.b = panels.from(k, 0);
          if (b.column_stride == g.k)
            p.upcoming = b.from(k * kStrip, column + kStrip).data, p.upcoming_size = p.depth * kStrip;
          multiply(p);
        }
        store_transposed(g, strip, pitch, p.rows, g.bias ? static_cast<const real*>(g.bias) + column : nullptr,
                         static_cast<real*>(g.c) + batch * g.m * g.n + column);
      }
      at += count;
    }
  });
}

}  // namespace pydl::cpu::PYDL_COPY
