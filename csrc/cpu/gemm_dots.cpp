// A matrix product as dot products, with the vectors along the inner axis. That is how a small batch meets a layer's
// weights, which packing would have to transpose for a few uses.
#include "cpu/gemm_views.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

// A tile is so many rows of the operand that has few, times so many of the other.
constexpr int kMostFew = kRegisters / 5, kMany = kLanes < 4 ? kLanes : 4;
constexpr int64_t kShortRow = 256, kCached = 2048;
constexpr int64_t kSpan = 256 * kLanes;  // summed at a time, which bounds the rounding error

// Lane l of the result is the sum of all lanes of sums[l % kCount].
template <int kStep = 1, int kCount>
PYDL_INLINE Vec sum_each(Vec (&sums)[kCount]) {
  if constexpr (kStep == kLanes) {
    return sums[0];
  } else {
#pragma GCC unroll 8
    for (int j = 0; j < kCount; j += 2 * kStep) {
      const Vec a = sums[j], b = sums[(j + kStep) % kCount];
      sums[j] = kStep < kCount ? shuffle<picks::Blocks<kStep, 0>>(a, b) + shuffle<picks::Blocks<kStep, 1>>(a, b)
                               : a + shuffle<picks::Partner<kStep>>(a, a);
    }
    return sum_each<2 * kStep>(sums);
  }
}

// Lane j of totals[i] += row i of `few` times row j of `many`, for j < width.
template <int kFew>
PYDL_INLINE void dot_products(View few, View many, int64_t width, int64_t depth, Vec (&totals)[kFew]) {
  Vec sums[kFew][kMany] = {};
  const real* right[kMany];
#pragma GCC unroll 4
  for (int j = 0; j < kMany; ++j) right[j] = many.from(lesser(j, width - 1), 0).data;
  for_vectors(depth, [&](int64_t k, int64_t lanes) PYDL_LAMBDA {
    Vec values[kFew];
#pragma GCC unroll 8
    for (int i = 0; i < kFew; ++i) values[i] = Vec::load(few.data + i * few.row_stride + k, lanes);
#pragma GCC unroll 4
    for (int j = 0; j < kMany; ++j) {
      if constexpr (kFew > 2) __builtin_prefetch(right[j] + k + kMany * many.row_stride);
      const Vec value = Vec::load(right[j] + k, lanes);
#pragma GCC unroll 8
      for (int i = 0; i < kFew; ++i) sums[i][j] = fma(values[i], value, sums[i][j]);
    }
  });
#pragma GCC unroll 8
  for (int i = 0; i < kFew; ++i) totals[i] += sum_each(sums[i]);
}

// Some rows of the operand that has few, and of the other. Their part of C starts at `c`, and of the bias at `bias`.
struct Block {
  View few, many;
  int64_t many_count;
  real* c;
  const real* bias;
};

template <int kFew>
void multiply_block(const Gemm& g, int64_t few_count, const Block& given) {
  if constexpr (kFew > 1)
    if (few_count < kFew) return multiply_block<kFew - 1>(g, few_count, given);
  const auto [few, many, many_count, c, bias] = given;
  const int64_t depth = g.k, pitch = g.n;
  const bool few_rows = g.m <= g.n, accumulate = g.accumulate;
  for (int64_t at = 0; at < many_count; at += kMany) {
    const int64_t width = lesser(kMany, many_count - at);
    Vec totals[kFew] = {};
    for (int64_t k = 0; k < depth; k += kSpan)
      dot_products(View{few.data + k, few.row_stride, 1}, View{many.from(at, 0).data + k, many.row_stride, 1}, width,
                   lesser(kSpan, depth - k), totals);
#pragma GCC unroll 8
    for (int i = 0; i < kFew; ++i) {
      if (few_rows) {
        real* out = c + i * pitch + at;
        const Vec offset = bias ? Vec::load(bias + at, width) : Vec(0);
        (totals[i] + (accumulate ? offset + Vec::load(out, width) : offset)).store(out, width);
        continue;
      }
      const Vec total = bias ? totals[i] + Vec(bias[i]) : totals[i];
      real* out = c + at * pitch + i;
#pragma GCC unroll 4
      for (int j = 0; j < kMany; ++j)
        if (j < width) out[j * pitch] = accumulate ? out[j * pitch] + total[j] : total[j];
    }
  }
}

real dot(const real* a, const real* b, int64_t count) {
  constexpr int kSets = 4;
  Vec total(0);
  for (int64_t first = 0; first < count; first += kSpan) {
    const int64_t end = lesser(first + kSpan, count);
    Vec sums[kSets] = {};
    int64_t k = first;
    for (; k + kSets * kLanes <= end; k += kSets * kLanes)
#pragma GCC unroll 4
      for (int i = 0; i < kSets; ++i)
        sums[i] = fma(Vec::load(a + k + i * kLanes), Vec::load(b + k + i * kLanes), sums[i]);
    for_vectors(end - k, [&](int64_t i, int64_t lanes) PYDL_LAMBDA {
      sums[0] = fma(Vec::load(a + k + i, lanes), Vec::load(b + k + i, lanes), sums[0]);
    });
    total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
  return reduce_sum(total);
}

// Lane l of the result is row l of `many` times `vector`, for l < rows <= kCount.
template <int kCount>
PYDL_INLINE Vec short_dots(const real* vector, View many, int64_t rows, int64_t depth) {
  Vec sums[kCount] = {};
  for_vectors(depth, [&](int64_t k, int64_t lanes) PYDL_LAMBDA {
    const Vec value = Vec::load(vector + k, lanes);
    const real* row = many.data + k;
#pragma GCC unroll 16
    for (int l = 0; l < kCount; ++l) {
      sums[l] = fma(value, Vec::load(row, lanes), sums[l]);
      row += l + 1 < rows ? many.row_stride : 0;
    }
  });
  return sum_each(sums);
}

// One vector against short rows, whose sums across lanes cost least if a whole vector of them is made at once.
void multiply_short_rows(const Gemm& g, const Matrix& one, const Matrix& many) {
  const int64_t count = g.m * g.n, groups = ceil_div(count, kLanes);
  const real* bias = static_cast<const real*>(g.bias);
  parallel_ranges(g.batch * groups, 1, cost_of(g) + 8.0 * g.batch * groups, [&](int64_t begin, int64_t end) {
    for (int64_t left = end - begin, batch = begin / groups, at = begin % groups * kLanes; left > 0; --left) {
      const int64_t rows = lesser(kLanes, count - at);
      const real* vector = view_of(one, batch).data;
      const View group = view_of(many, batch).from(at, 0);
      Vec sums = rows == kLanes  ? short_dots<kLanes>(vector, group, kLanes, g.k)
                 : rows <= kMany ? short_dots<kMany>(vector, group, rows, g.k)
                                 : short_dots<kLanes>(vector, group, rows, g.k);
      real* out = static_cast<real*>(g.c) + batch * count + at;
      if (bias) sums += g.n == 1 ? Vec(*bias) : Vec::load(bias + at, rows);
      (g.accumulate ? sums + Vec::load(out, rows) : sums).store(out, rows);
      if ((at += kLanes) >= count) at = 0, ++batch;
    }
  });
}

// A C too small to share out: slices of the inner axis become a batch, whose results are added up.
void multiply_in_slices(const Context& context, const Gemm& g, int64_t slices) {
  const int64_t depth = (g.k - 1) / slices / kLine * kLine, size = g.m * g.n;
  const Scratch scratch(context, slices * size * sizeof(real));
  Gemm sliced{slices, g.m, g.n, depth, g.a, g.b, nullptr, scratch.as<real>(), false}, rest = g;
  sliced.a.batch_stride = sliced.b.batch_stride = depth;
  multiply_by_dots(context, sliced);
  rest.k -= slices * depth;
  rest.a.data = view_of(sliced.a, slices).data, rest.b.data = view_of(sliced.b, slices).data;
  multiply_by_dots(context, rest);
  for (int64_t i = 0; i < slices * size; ++i) static_cast<real*>(g.c)[i % size] += scratch.as<real>()[i];
}

// The operand with few rows or columns, made contiguous along the inner axis.
void multiply_with_copy(const Context& context, Gemm g) {
  const bool few_rows = g.m <= g.n;
  const RowMajorCopy copy(context, few_rows ? g.a : transposed(g.b), g.batch, lesser(g.m, g.n), g.k);
  few_rows ? g.a = copy.matrix : g.b = transposed(copy.matrix);
  multiply_by_dots(context, g);
}

}  // namespace

Work work_of_dots(const Gemm& g) {
  const int64_t few = lesser(g.m, g.n), many = greater(g.m, g.n);
  const bool few_along = g.m <= g.n ? g.a.column_stride == 1 : g.b.row_stride == 1;
  const bool many_along = g.m <= g.n ? g.b.row_stride == 1 : g.a.column_stride == 1;
  if (!many_along || few > 24 || g.k == 1) return kOutOfTheQuestion;
  // Each dot product ends with a sum across lanes, which only a long one pays for.
  const Work copying = few_along ? 0 : 4 * g.k * ceil_div(few, kLanes);
  return few == 1 && few_along ? 0 : copying + many * ((1.1 * few + 1) * ceil_div(g.k, kLanes) + 3.0 * few);
}

void multiply_by_dots(const Context& context, const Gemm& g) {
  const bool few_rows = g.m <= g.n;
  const Matrix few = few_rows ? g.a : transposed(g.b), many = few_rows ? transposed(g.b) : g.a;
  const int64_t few_count = few_rows ? g.m : g.n, many_count = few_rows ? g.n : g.m;
  const int64_t strips = ceil_div(many_count, kMany), height = ceil_div(few_count, ceil_div(few_count, kMostFew));
  const real* bias = static_cast<const real*>(g.bias);
  if (few.column_stride != 1) return multiply_with_copy(context, g);
  if (const int64_t slices = lesser(threads_for(cost_of(g)), g.k / (4 * kSpan));
      g.batch == 1 && slices > 1 && strips < 2 * slices)
    return multiply_in_slices(context, g, slices);
  if (few_count == 1 && g.k <= kShortRow && many_count > 1) return multiply_short_rows(g, few, many);
  if (many_count == 1)
    return parallel_ranges(g.batch, 1, cost_of(g) + 4.0 * g.batch, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        real& out = static_cast<real*>(g.c)[i];
        out = dot(view_of(g.a, i).data, view_of(g.b, i).data, g.k) + (bias ? *bias : 0) + (g.accumulate ? out : 0);
      }
    });
  // Several groups of few rows take turns at a block of the many, while it is in the first-level cache.
  const int64_t block = height < few_count ? greater(kCached / (kMany * g.k), 1) : strips;
  parallel_for(g.batch * strips, cost_of(g), [&](int64_t begin, int64_t end) {
    for (int64_t left = end - begin, batch = begin / strips, strip = begin % strips; left > 0;) {
      const int64_t taken = lesser(lesser(block, left), strips - strip), at = strip * kMany;
      real* c = static_cast<real*>(g.c) + batch * g.m * g.n;
      for (int64_t first = 0; first < few_count; first += height)
        multiply_block<kMostFew>(
            g, lesser(height, few_count - first),
            {view_of(few, batch).from(first, 0), view_of(many, batch).from(at, 0),
             lesser(taken * kMany, many_count - at), c + (few_rows ? first * g.n + at : at * g.n + first),
             bias ? bias + (few_rows ? at : first) : nullptr});
      left -= taken;
      if ((strip += taken) == strips) strip = 0, ++batch;
    }
  });
}

}  // namespace pydl::cpu::PYDL_COPY
