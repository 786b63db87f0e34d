// The scores of additive attention. Backward computes each tanh again, once for the query's gradient and once for
// the key's, and so needs no atomic adds.
#include "cuda/threads.cuh"
#include "kernels/attention.h"

namespace pydl::cuda {
namespace {

// `span` threads make one score.
__global__ void __launch_bounds__(kThreads) scores_kernel(const AdditiveScores a, int span) {
  const AdditiveInput& in = a.input;
  const int64_t index = thread_index() / span, row = index / in.keys;
  const bool exists = row < in.batch * in.queries;
  const float* query = static_cast<const float*>(in.query) + row * in.width;
  const float* key = static_cast<const float*>(in.key) + (row / in.queries * in.keys + index % in.keys) * in.width;
  float sum = 0;
  for (int64_t h = threadIdx.x % span; exists && h < in.width; h += span)
    sum += static_cast<const float*>(in.weight)[h] * tanhf(query[h] + key[h]);
  for (int mask = 1; mask < span; mask *= 2) sum += exchange(sum, mask);
  if (exists && threadIdx.x % span == 0) static_cast<float*>(a.scores)[index] = sum;
}

// The gradient of one feature of a query or a key. tanh(query + key) does not care which.
struct GradientBody {
  const float *own, *other, *weight, *dscores;
  int64_t owns, others, width;
  int64_t own_stride, other_stride;  // in dscores
  float *down, *dweight;             // the second may be null

  __device__ void operator()(int64_t i) const {
    const int64_t row = i / width, h = i % width, batch = row / owns;
    const float* partner = other + batch * others * width + h;
    const float* dscore = dscores + batch * owns * others + row % owns * own_stride;
    const float x = own[i];
    float slope = 0, share = 0;
    for (int64_t j = 0; j < others; ++j) {
      const float t = tanhf(x + partner[j * width]), g = dscore[j * other_stride];
      slope += g * (1 - t * t);
      share += g * t;
    }
    down[i] = slope * weight[h];
    if (dweight) dweight[i] = share;
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const AdditiveScores& a) {
  const AdditiveInput& in = a.input;
  const int span = power_of_two(ceil_div(in.width, 16), kWarpSize);
  launch(context, scores_kernel, blocks_for(context, in.batch * in.queries * in.keys, kThreads / span), kThreads, 0, a,
         span);
}

template <>
void Backend::run(const Context& context, const AdditiveScoresBackward& a) {
  const AdditiveInput& in = a.input;
  const auto *query = static_cast<const float*>(in.query), *key = static_cast<const float*>(in.key);
  const auto *weight = static_cast<const float*>(in.weight), *dscores = static_cast<const float*>(a.dscores);
  launch_each(context, in.batch * in.queries * in.width,
              GradientBody{query, key, weight, dscores, in.queries, in.keys, in.width, in.keys, 1,
                           static_cast<float*>(a.dquery), static_cast<float*>(a.dweight)});
  launch_each(context, in.batch * in.keys * in.width,
              GradientBody{key, query, weight, dscores, in.keys, in.queries, in.width, 1, in.keys,
                           static_cast<float*>(a.dkey), nullptr});
}

}  // namespace pydl::cuda
