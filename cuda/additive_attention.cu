// The scores of additive attention. Backward computes the slope of each tanh twice, for the query's gradient and for
// the key's, and so needs no atomic adds.
#include "cuda/divisor.cuh"
#include "cuda/fast_exp.cuh"
#include "cuda/threads.cuh"
#include "kernels/attention.h"

namespace pydl::cuda {
namespace {

struct Divisors {
  WideDivisor queries, keys;
};

// `span` threads make one score.
template <int kWidth>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    scores_kernel(const AdditiveScores a, const Divisors by, int span) {
  using Run = Pack<kWidth>;
  const AdditiveInput& in = a.input;
  const int64_t index = thread_index() >> (__ffs(span) - 1), row = by.keys.divide(index);
  const int64_t batch = by.queries.divide(row), key = index + (batch - row) * in.keys;
  const int64_t width = batch < in.batch ? in.width : 0;
  const int lane = threadIdx.x & (span - 1);
  float sum = 0;
#pragma unroll 2
  for (int64_t h = lane * kWidth; h < width; h += span * kWidth) {
    const Run x = Run::load(in.query, row * width + h), y = Run::load(in.key, key * width + h);
    const Run weight = Run::load(in.weight, h);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sum += weight[i] * tanhf(x[i] + y[i]);
  }
  for (int mask = 1; mask < span; mask *= 2) sum += exchange(sum, mask);
  if (width && lane == 0) static_cast<float*>(a.scores)[index] = sum;
}

// In half the instructions that tanh itself takes.
__device__ __forceinline__ float tanh_slope(float x) {
  const float small = fast_exp(-2 * fabsf(x));
  return 4 * small * ptx::reciprocal((1 + small) * (1 + small));
}

// A thread for kWidth features of a query or a key. An item's keys follow its queries, which read the same memory.
template <int kWidth>
struct GradientBody {
  using Run = Pack<kWidth>;

  AdditiveScoresBackward a;
  WideDivisor runs, rows;  // of a row, and of an item

  __device__ __forceinline__ void operator()(int64_t index) const {
    const int64_t h = runs.peel(index) * kWidth, row = rows.peel(index);
    if (row < a.input.queries)
      differentiate<true>(index, row, h);
    else
      differentiate<false>(index, row - a.input.queries, h);
  }

  template <bool kQuery>
  __device__ __forceinline__ void differentiate(int64_t batch, int64_t row, int64_t h) const {
    const AdditiveInput& in = a.input;
    const int64_t owns = kQuery ? in.queries : in.keys, others = kQuery ? in.keys : in.queries;
    const int64_t at = (batch * owns + row) * in.width + h;
    const float* partner = static_cast<const float*>(kQuery ? in.key : in.query) + batch * others * in.width + h;
    const float* dscore = static_cast<const float*>(a.dscores) + batch * owns * others + row * (kQuery ? others : 1);
    const Run x = Run::load(kQuery ? in.query : in.key, at), weight = Run::load(in.weight, h);
    Run slopes = Run::all(0), shares = Run::all(0);
#pragma unroll 4
    for (int64_t j = 0; j < others; ++j, partner += in.width, dscore += kQuery ? 1 : owns) {
      const Run y = Run::load(partner, 0);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        if constexpr (kQuery) {
          const float t = tanhf(x[i] + y[i]);
          slopes[i] += *dscore * (1 - t * t);
          shares[i] += *dscore * t;
        } else {
          slopes[i] += *dscore * tanh_slope(x[i] + y[i]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) slopes[i] *= weight[i];
    static_cast<Run*>(kQuery ? a.dquery : a.dkey)[at / kWidth] = slopes;
    if (kQuery) static_cast<Run*>(a.dweight)[at / kWidth] = shares;
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const AdditiveScores& a) {
  const AdditiveInput& in = a.input;
  const int span = power_of_two(ceil_div(in.width, 32), kWarpSize);
  const dim3 grid = blocks_for(context, in.batch * in.queries * in.keys, kThreads / span);
  with_width(in.width, {in.query, in.key, in.weight}, [&](auto width) {
    launch(context, scores_kernel<decltype(width)::value>, grid, kThreads, 0, a,
           Divisors{WideDivisor(in.queries), WideDivisor(in.keys)}, span);
  });
}

template <>
void Backend::run(const Context& context, const AdditiveScoresBackward& a) {
  const AdditiveInput& in = a.input;
  with_width(in.width, {in.query, in.key, in.weight, a.dquery, a.dkey, a.dweight}, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    const int64_t runs = in.width / kWidth, rows = in.queries + in.keys;
    launch_each(context, in.batch * rows * runs, GradientBody<kWidth>{a, WideDivisor(runs), WideDivisor(rows)});
  });
}

}  // namespace pydl::cuda
