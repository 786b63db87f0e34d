// A matrix product as dot products, with the vectors along the inner axis. That is how a small batch meets a layer's
// weights, which packing would have to transpose for a few uses.
#include "cpu/gemm_views.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

// A tile is so many rows of the operand that has few, times so many of the other.
constexpr int kMostFew = kRegisters / 5, kMany = kLanes < 4 ? kLanes : 4;
constexpr int64_t kSpan = 256 * kLanes;  // summed at a time, which bounds the rounding error

// Lane l of the result is the sum of all lanes of sums[l % kMany].
template <int kStep = 1>
PYDL_INLINE Vec sum_each(Vec (&sums)[kMany]) {
  if constexpr (kStep == kLanes) {
    return sums[0];
  } else {
#pragma GCC unroll 2
    for (int j = 0; j < kMany; j += 2 * kStep) {
      const Vec a = sums[j], b = sums[(j + kStep) % kMany];
      sums[j] = kStep < kMany ? shuffle<picks::Blocks<kStep, 0>>(a, b) + shuffle<picks::Blocks<kStep, 1>>(a, b)
                              : a + shuffle<picks::Partner<kStep>>(a, a);
    }
    return sum_each<2 * kStep>(sums);
  }
}

// Lane j of totals[i] += row i of `few` times the row at many[j].
template <int kFew>
void dot_products(View few, const real* const (&many)[kMany], int64_t first, int64_t depth, int64_t ahead,
                  Vec* totals) {
  Vec sums[kFew][kMany];
  const real *left[kFew], *right[kMany];
#pragma GCC unroll 4
  for (int j = 0; j < kMany; ++j) right[j] = many[j] + first;
#pragma GCC unroll 8
  for (int i = 0; i < kFew; ++i) {
    left[i] = few.data + i * few.row_stride + first;
#pragma GCC unroll 4
    for (int j = 0; j < kMany; ++j) sums[i][j] = Vec(0);
  }
  for_vectors(depth, [&](int64_t k, int64_t lanes) PYDL_LAMBDA {
    Vec values[kFew];
#pragma GCC unroll 8
    for (int i = 0; i < kFew; ++i) values[i] = Vec::load(left[i] + k, lanes);
#pragma GCC unroll 4
    for (int j = 0; j < kMany; ++j) {
      if constexpr (kFew > 2) __builtin_prefetch(right[j] + k + ahead);
      const Vec value = Vec::load(right[j] + k, lanes);
#pragma GCC unroll 8
      for (int i = 0; i < kFew; ++i) sums[i][j] = fma(values[i], value, sums[i][j]);
    }
  });
#pragma GCC unroll 8
  for (int i = 0; i < kFew; ++i) totals[i] += sum_each(sums[i]);
}

template <int kFew = kMostFew, class... Arguments>
PYDL_INLINE void dot_products_of(int64_t rows, const Arguments&... arguments) {
  if constexpr (kFew > 1)
    if (rows < kFew) return dot_products_of<kFew - 1>(rows, arguments...);
  dot_products<kFew>(arguments...);
}

}  // namespace

// Each dot product ends with a sum across lanes, which only a long one pays for.
bool dots_win(const Gemm& g) {
  return g.a.column_stride == 1 && g.b.row_stride == 1 && g.k >= 2 * kLanes &&
         lesser(g.m, g.n) <= lesser(greater(g.k / 8, 4), 24);
}

void multiply_by_dots(const Gemm& g) {
  const bool few_rows = g.m <= g.n;
  const Matrix few = few_rows ? g.a : transposed(g.b), many = few_rows ? transposed(g.b) : g.a;
  const int64_t few_count = few_rows ? g.m : g.n, many_count = few_rows ? g.n : g.m;
  const int64_t strips = ceil_div(many_count, kMany), height = ceil_div(few_count, ceil_div(few_count, kMostFew));
  const real* bias = static_cast<const real*>(g.bias);
  parallel_for(g.batch * strips, cost_of(g), [&](int64_t begin, int64_t end) {
    for (int64_t left = end - begin, batch = begin / strips, at = begin % strips * kMany; left > 0; --left) {
      const int64_t width = lesser(kMany, many_count - at);
      const real* rows[kMany];
      for (int j = 0; j < kMany; ++j) rows[j] = view_of(many, batch).from(at + lesser(j, width - 1), 0).data;
      real* c = static_cast<real*>(g.c) + batch * g.m * g.n;
      for (int64_t first = 0; first < few_count; first += height) {
        const int64_t count = lesser(height, few_count - first);
        Vec totals[kMostFew] = {};
        for (int64_t k = 0; k < g.k; k += kSpan)
          dot_products_of(count, view_of(few, batch).from(first, 0), rows, k, lesser(kSpan, g.k - k),
                          kMany * many.row_stride, &totals[0]);
        for (int64_t i = 0; i < count && few_rows; ++i) {
          real* out = c + (first + i) * g.n + at;
          const Vec offset = bias ? Vec::load(bias + at, width) : Vec(0);
          (totals[i] + (g.accumulate ? offset + Vec::load(out, width) : offset)).store(out, width);
        }
        for (int64_t i = 0; i < count && !few_rows; ++i)
          for (int j = 0; j < width; ++j) {
            real& out = c[(at + j) * g.n + first + i];
            out = totals[i][j] + (bias ? bias[first + i] : 0) + (g.accumulate ? out : 0);
          }
      }
      if ((at += kMany) >= many_count) at = 0, ++batch;
    }
  });
}

}  // namespace pydl::cpu::PYDL_COPY
