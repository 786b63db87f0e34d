// What the two sets of kernels for dot-product attention share.
#pragma once

#include "cuda/threads.cuh"
#include "kernels/attention.h"

namespace pydl::cuda::attention {

using Quad = Pack<4>;

// Four neighbouring lanes share a row of the scores.
inline constexpr int kRowLanes = 4;

__device__ __forceinline__ float row_sum(float x) {
  x += exchange(x, 1);
  return x + exchange(x, 2);
}
__device__ __forceinline__ float row_max(float x) {
  x = fmaxf(x, exchange(x, 1));
  return fmaxf(x, exchange(x, 2));
}

// What an element of the mask adds to a score.
__device__ __forceinline__ float mask_term(uint8_t allowed) { return allowed ? 0 : -INFINITY; }
__device__ __forceinline__ float mask_term(float value) { return value; }

// The score of a dot product under a term of the mask, which hides even a NaN if it is -inf.
__device__ __forceinline__ float masked_score(float dot, float scale, float term) {
  return term == -INFINITY ? term : __fmaf_rn(dot, scale, term);
}

// One head's rows in global memory.
struct Rows {
  float* data;
  int64_t stride;
  int count, width;
};

// The queries of one head, and what they attend to.
struct Head {
  const AttentionInput& in;
  int batch, head, key_head;

  __device__ __forceinline__ Rows by_query(const Heads& array, int64_t width) const {
    return {array.at<float>(batch, head), array.row_stride, static_cast<int>(in.queries), static_cast<int>(width)};
  }
  __device__ __forceinline__ Rows by_key(const Heads& array, int64_t width) const {
    return {array.at<float>(batch, key_head), array.row_stride, static_cast<int>(in.keys), static_cast<int>(width)};
  }
  __device__ __forceinline__ int64_t row_index(int query) const {
    return (batch * in.heads + head) * in.queries + query;
  }
  __device__ __forceinline__ int64_t normaliser_offset(int query) const { return 2 * row_index(0) + query; }

  // Bit i says that dropout keeps the weight of key + i. `key` is a multiple of 4.
  __device__ __forceinline__ uint32_t kept(int query, int key) const {
    const uint64_t counter = in.ticket->offset + in.counter(batch, head, query, key >> 2);
    uint32_t words[4] = {static_cast<uint32_t>(counter), static_cast<uint32_t>(counter >> 32), 0, 0}, bits = 0;
    formula::philox(words, in.ticket->seed);
    const auto least = static_cast<uint32_t>(ceilf(static_cast<float>(in.dropout) / float{formula::kUnitScale}));
#pragma unroll
    for (int i = 0; i < 4; ++i) bits |= uint32_t{words[i] >> formula::kUnitShift >= least} << i;
    return bits;
  }
  // What dropout multiplies those weights by.
  __device__ __forceinline__ float boost() const { return __frcp_rn(static_cast<float>(1 - in.dropout)); }
};

// The kernels for any depth and any card. `means` [batch, heads, queries] are the dot products of out and dout.
void run_general(const Context& context, const Attention& a);
void run_general(const Context& context, const AttentionBackward& a, const float* means);

}  // namespace pydl::cuda::attention
