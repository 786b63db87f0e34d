// A matrix product with a short inner axis, where setting up a tile would take longer than its sums. A vector's worth
// of B's columns stays in registers while rows of A go by.
#include "cpu/gemm_views.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int kDeepest = kRegisters / 2;

// `p.b` is row-major, and is read no further than its columns.
template <int kDepth>
void multiply_rows(const Product& p) {
  if constexpr (kDepth > 1)
    if (p.depth < kDepth) return multiply_rows<kDepth - 1>(p);
  const int64_t a_stride = p.a_rows.stride, c_stride = p.c_rows.stride, step = p.step, rows = p.rows;
  const bool accumulate = p.accumulate;
  for_vectors(p.columns, [&](int64_t column, int64_t lanes) PYDL_LAMBDA {
    Vec right[kDepth];
#pragma GCC unroll 16
    for (int k = 0; k < kDepth; ++k) right[k] = Vec::load(p.b.data + k * p.b.row_stride + column, lanes);
    const Vec offset = p.bias ? Vec::load(p.bias + column, lanes) : Vec(0);
    const real* a = p.a;
    real* out = p.c + column;
    for (int64_t row = 0; row < rows; ++row, a += a_stride, out += c_stride) {
      Vec sum = offset;
#pragma GCC unroll 16
      for (int k = 0; k < kDepth; ++k) sum = fma(Vec(a[k * step]), right[k], sum);
      (accumulate ? sum + Vec::load(out, lanes) : sum).store(out, lanes);
    }
  });
}

}  // namespace

bool is_shallow(const Gemm& g) { return g.k <= kDeepest && (g.b.column_stride == 1 || g.m >= kLanes); }

void multiply_shallow(const Context& context, const Gemm& g) {
  if (g.b.column_stride != 1) {
    const RowMajorCopy copy(context, g.b, g.batch, g.k, g.n);
    return multiply_shallow(context, {g.batch, g.m, g.n, g.k, g.a, copy.matrix, g.bias, g.c, g.accumulate});
  }
  // Rows of C that are a power of two apart share a few sets of the cache.
  const int64_t height = g.n <= kTileColumns ? 48 : g.n % 512 ? 16 : 8, strips = ceil_div(g.m, height);
  const Nanoseconds cost = cost_of_products(static_cast<double>(g.batch) * g.m * (g.k + 4) * round_up(g.n, kLanes));
  parallel_ranges(g.batch * strips, 1, cost, [&](int64_t begin, int64_t end) {
    Product p{0, g.n, g.k, nullptr, {g.a.row_stride}, g.a.column_stride};
    p.c_rows = {g.n}, p.bias = static_cast<const real*>(g.bias), p.accumulate = g.accumulate;
    for (int64_t left = end - begin, batch = begin / strips, row = begin % strips * height; left > 0; --left) {
      p.rows = lesser(height, g.m - row), p.a = view_of(g.a, batch).from(row, 0).data;
      p.b = {view_of(g.b, batch).data, g.b.row_stride, 0}, p.c = static_cast<real*>(g.c) + (batch * g.m + row) * g.n;
      multiply_rows<kDeepest>(p);
      if ((row += height) >= g.m) row = 0, ++batch;
    }
  });
}

}  // namespace pydl::cpu::PYDL_COPY
