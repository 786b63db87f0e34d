// The product within a recurrent step: a panel of 32 outputs by 32 depths of the weights, times 8 rows of the batch.
//
// Tensor cores take float16 at twice the rate of TF32, and it has as many digits in half the bytes. It lacks only the
// range, so each run of 32 depths of either operand is first scaled by a power of two. With kSplit a number is the
// sum of two float16 and three of the four products are made, which is as accurate as float32.
//
// Lane 4 * g + t holds depths 4 * t + (0 to 3) and the four that lie 16 further on, of row g of the batch and of
// outputs 4 * g + (0 to 3) of the weights. It gets the sums of those outputs for rows 2 * t and 2 * t + 1.
#pragma once

#include "cuda/ptx_math.cuh"
#include "cuda/recurrent_plan.h"

namespace pydl::cuda::recurrent {

__device__ __forceinline__ int lane_g() { return threadIdx.x % kWarpSize / 4; }
__device__ __forceinline__ int lane_t() { return threadIdx.x % 4; }
__device__ __forceinline__ int lane_depth(int i) { return i / 4 * 16 + 4 * lane_t() + i % 4; }
__device__ __forceinline__ int lane_output(int i) { return 4 * lane_g() + i; }
__device__ __forceinline__ int lane_row(int i) { return 2 * lane_t() + i; }

// A lane's eight numbers are (high + low) * scale.
struct Halves {
  uint32_t high[4], low[4];
  float scale;
};

__device__ __forceinline__ Halves to_halves(const float (&values)[8]) {
  const auto pair = [&](int i) { return fmaxf(fabsf(values[i]), fabsf(values[i + 1])); };
  float largest = fmaxf(fmaxf(pair(0), pair(2)), fmaxf(pair(4), pair(6)));
#pragma unroll
  for (int mask = 1; mask < 4; mask *= 2) largest = fmaxf(largest, __shfl_xor_sync(kFullWarp, largest, mask));
  // The largest lands between 2^14 and 2^15. The floor keeps both factors normal.
  const uint32_t exponent = (__float_as_uint(fmaxf(largest, 0x1p-112f)) & 0x7f800000) - (14 << 23);
  const float factor = __uint_as_float((254u << 23) - exponent);
  Halves halves;
  halves.scale = __uint_as_float(exponent);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float first = values[2 * i] * factor, second = values[2 * i + 1] * factor;
    halves.high[i] = ptx::to_half_pair(first, second);
    const float2 rounded = ptx::from_half_pair(halves.high[i]);
    halves.low[i] = ptx::to_half_pair(first - rounded.x, second - rounded.y);
  }
  return halves;
}

// Eight rows of the batch at a panel's depths.
struct Rows {
  Halves halves;
  float scales[2];  // of the two rows whose sums the lane gets

  Rows() = default;
  __device__ __forceinline__ Rows(const float4& near, const float4& far)
      : halves(to_halves({near.x, near.y, near.z, near.w, far.x, far.y, far.z, far.w})) {
#pragma unroll
    for (int i = 0; i < 2; ++i) scales[i] = __shfl_sync(kFullWarp, halves.scale, 4 * lane_row(i));
  }
};

// For the near depths if k is 0, and the far ones if it is 1.
__device__ __forceinline__ void add_product(float (&sums)[4], const uint4& weights, const uint32_t (&rows)[4], int k) {
  ptx::mma_half(sums, weights, make_uint2(rows[2 * k], rows[2 * k + 1]));
}

template <bool kSplit>
struct Panel {
  uint4 fragments[1 + kSplit][2][2][kWarpSize];  // [high or low][pair of the lane's outputs][near or far depths]
  float4 scales[kPanel / 4];

  __device__ __forceinline__ void fill(const Halves (&outputs)[4]) {
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      const Halves &top = outputs[2 * pair], &bottom = outputs[2 * pair + 1];
#pragma unroll
      for (int k = 0; k < 4; k += 2) {
        fragments[0][pair][k / 2][lane] = make_uint4(top.high[k], bottom.high[k], top.high[k + 1], bottom.high[k + 1]);
        if constexpr (kSplit)
          fragments[1][pair][k / 2][lane] = make_uint4(top.low[k], bottom.low[k], top.low[k + 1], bottom.low[k + 1]);
      }
    }
    if (lane_t() == 0)
      scales[lane_g()] = make_float4(outputs[0].scale, outputs[1].scale, outputs[2].scale, outputs[3].scale);
  }

  // Adds to sums [kCount][row][output]. Tensor cores round towards zero, so they make no sum longer than the panel.
  template <int kCount>
  __device__ __forceinline__ void multiply(const Rows (&rows)[kCount], float (&sums)[kCount][2][4]) const {
    const int lane = threadIdx.x % kWarpSize;
    const float4 four = scales[lane_g()];
    const float output_scales[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      float parts[kCount][4] = {};
      const uint4 high[] = {fragments[0][pair][0][lane], fragments[0][pair][1][lane]};
      if constexpr (kSplit) {
#pragma unroll
        for (int k = 0; k < 2; ++k) {
          const uint4 low = fragments[1][pair][k][lane];
#pragma unroll
          for (int n = 0; n < kCount; ++n) {
            add_product(parts[n], low, rows[n].halves.high, k);
            add_product(parts[n], high[k], rows[n].halves.low, k);
          }
        }
        // The low part of an infinity is NaN, which this drops. The product of the high parts then says it all.
#pragma unroll
        for (int i = 0; i < 4 * kCount; ++i) parts[i / 4][i % 4] = fmaxf(parts[i / 4][i % 4], -0x1p40f);
      }
#pragma unroll
      for (int i = 0; i < 2 * kCount; ++i)
        add_product(parts[i % kCount], high[i / kCount], rows[i % kCount].halves.high, i / kCount);
#pragma unroll
      for (int n = 0; n < kCount; ++n)
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int row = i % 2, output = 2 * pair + i / 2;
          sums[n][row][output] += parts[n][i] * output_scales[output] * rows[n].scales[row];
        }
    }
  }
};

}  // namespace pydl::cuda::recurrent
