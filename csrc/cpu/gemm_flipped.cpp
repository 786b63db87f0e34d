// A matrix product as the transpose of B's transpose times A's. That is how a moderate batch meets a layer's weights:
// the batch is packed, and the weights are read once, where they lie. It also fills the vectors if C has few columns.
#include "cpu/gemm_views.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kStrip = 48;  // columns of C at a time: whole vectors, and whole tiles of either height
constexpr Nanoseconds kLongestTask = 5e7;

// c [rows, columns] = the transpose of `strip`, plus the bias, plus its old values with `accumulate`.
void store_transposed(const Gemm& g, const real* strip, int64_t pitch, int64_t rows, int64_t columns, const real* bias,
                      real* c) {
  const int64_t stride = g.n;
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

// Whether A's transpose is the small operand, which is packed whole. Otherwise it must be row-major.
bool packs_a(const Gemm& g) {
  return g.b.row_stride == 1 && g.n > 1 && (g.a.row_stride != 1 || g.m <= g.n) &&
         Packing{g.k, g.m}.size() <= cache_budget();
}

void multiply_then_transpose(const Context& context, const Gemm& g) {
  Gemm flipped{g.batch, g.n, g.m, g.k, transposed(g.b), transposed(g.a), nullptr, g.c, g.accumulate};
  if (g.n == 1 && !g.bias) return Backend::run(context, flipped);  // a column is also a row
  const Scratch scratch(context, g.batch * g.m * g.n * sizeof(real));
  flipped.c = scratch.as<real>(), flipped.accumulate = false;
  Backend::run(context, flipped);
  const int64_t strips = ceil_div(g.m, kStrip);
  parallel_ranges(g.batch * strips, 1, 2.0 * g.batch * g.m * ceil_div(g.n, kLanes), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t start = i / strips * g.m * g.n, row = i % strips * kStrip;
      store_transposed(g, scratch.as<real>() + start + row, g.m, lesser(kStrip, g.m - row), g.n,
                       static_cast<const real*>(g.bias), static_cast<real*>(g.c) + start + row * g.n);
    }
  });
}

}  // namespace

Work work_of_flipping(const Gemm& g) {
  const Work transposing = g.n == 1 && !g.bias ? 0 : (2 + kLanes / 2.0) * ceil_div(g.n, kLanes) * round_up(g.m, kLanes);
  if (packs_a(g)) return work_of_tiles(g.n, g.m, g.k, ceil_div(threads_for(cost_of(g)), g.batch)) + transposing;
  if (g.a.row_stride != 1 || g.m <= g.n || g.n > kTileColumns) return kOutOfTheQuestion;
  return work_of_tiles(g.n + 1, g.m, g.k, 0) + transposing;
}

void multiply_flipped(const Context& context, const Gemm& g) {
  if (!packs_a(g)) return multiply_then_transpose(context, g);
  const Nanoseconds cost = cost_of(g);
  const int threads = threads_for(cost);
  const Packing packing{g.k, g.m};
  const int64_t pitch = round_up(g.m, kLanes), own_size = packing.size() + kStrip * pitch;
  const int64_t depth = ceil_div(g.k, ceil_div(g.k, kDepthBlock)), vectors = ceil_div(g.n, kLanes);
  const int64_t total = g.batch * vectors, long_tasks = 1 + static_cast<int64_t>(cost / threads / kLongestTask);
  const int64_t pieces = lesser(pieces_for(cost / threads, threads), total * kLanes / (2 * kStrip * threads));
  const int64_t tasks = threads * greater(long_tasks, pieces);
  const WorkerScratch scratch(context, threads, own_size);
  parallel_tasks(tasks, cost, threads, [&](int64_t task, int worker) {
    real *packed = scratch.of(worker), *strip = packed + packing.size();
    for (int64_t at = total * task / tasks, end = total * (task + 1) / tasks; at < end;) {
      const int64_t batch = at / vectors, first = at % vectors, count = lesser(vectors - first, end - at);
      const View a = view_of(g.a, batch), b = view_of(g.b, batch);
      if (!scratch.holds(worker, batch)) pack(packing, a.data, a.column_stride, a.row_stride, packed);
      const Panels panels = packing.over(packed);
      const int64_t last = lesser((first + count) * kLanes, g.n);
      for (int64_t column = first * kLanes; column < last; column += kStrip) {
        Product p{lesser(kStrip, last - column), g.m, 0, nullptr, {b.column_stride}, 1, {}, strip, {pitch}};
        for (int64_t k = 0; k < g.k; k += depth, p.accumulate = true) {
          p.depth = lesser(depth, g.k - k), p.a = b.from(k, column).data, p.b = panels.from(k, 0);
          if (b.column_stride == g.k)
            p.upcoming = b.from(k * kStrip, column + kStrip).data, p.upcoming_size = p.depth * kStrip;
          multiply(p);
        }
        store_transposed(g, strip, pitch, g.m, p.rows, g.bias ? static_cast<const real*>(g.bias) + column : nullptr,
                         static_cast<real*>(g.c) + batch * g.m * g.n + column);
      }
      at += count;
    }
  });
}

}  // namespace pydl::cpu::PYDL_COPY
