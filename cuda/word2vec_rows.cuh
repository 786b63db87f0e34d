// How a warp reads and changes rows that all other warps read and change too. Loads go past the multiprocessor's cache,
// which would keep a stale row for long, and steps are atomic additions, so that none is lost.
#pragma once

#include "cuda/atomic.cuh"
#include "kernels/word2vec.h"

namespace pydl::cuda {

inline constexpr int kChunk = 4 * kWarpSize;  // the columns that a warp holds at once

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x) % kWarpSize; }

__device__ __forceinline__ float* row_of(const RowTable& table, int64_t id) {
  return static_cast<float*>(table.data) + id * table.width;
}

// A lane's four values of a chunk; zeros past the end of the row.
struct Piece : Pack<4> {
  // A lane's values are neighbours if one atomic can add all four. Otherwise those of neighbouring lanes are.
  __device__ __forceinline__ static bool packed() { return adds_four_at_once(); }
  __device__ __forceinline__ static int column(int chunk, int i) {
    return chunk + (packed() ? 4 * lane_index() + i : lane_index() + kWarpSize * i);
  }

  // Of a table's row. A `width` of 0 gives zeros.
  __device__ __forceinline__ static Piece fetch(const float* row, int chunk, int width) {
    Piece piece{};
    if (!packed()) {
      for (int i = 0; i < 4; ++i)
        if (column(chunk, i) < width) piece[i] = __ldcg(row + column(chunk, i));
    } else if (column(chunk, 0) < width) {
      const float4 four = __ldcg(reinterpret_cast<const float4*>(row + column(chunk, 0)));
      piece = {{{four.x, four.y, four.z, four.w}}};
    }
    return piece;
  }
  __device__ __forceinline__ void add_to(float* row, int chunk, int width, float rate) const {
    if (!packed()) {
      for (int i = 0; i < 4; ++i)
        if (column(chunk, i) < width) atomicAdd(row + column(chunk, i), rate * values[i]);
    } else if (column(chunk, 0) < width) {
      add_atomically(row + column(chunk, 0),
                     Pack<4>{{rate * values[0], rate * values[1], rate * values[2], rate * values[3]}});
    }
  }

  // Of a private vector of whole chunks, where each lane has places of its own.
  __device__ __forceinline__ static Piece recall(const float* vector, int chunk) {
    return {load(vector, chunk + 4 * lane_index())};
  }
  __device__ __forceinline__ void keep(float* vector, int chunk) const { store(vector, chunk + 4 * lane_index()); }

  __device__ __forceinline__ void add(float factor, const Piece& other) {
    for (int i = 0; i < 4; ++i) values[i] += factor * other[i];
  }
  __device__ __forceinline__ float dot(const Piece& other, float sum) const {
    for (int i = 0; i < 4; ++i) sum += values[i] * other[i];
    return sum;
  }
};

// Lane l gets the warp's sum of parts[l % kCount]. Each exchange halves what a lane holds, so that this takes about
// kCount of them and not five times as many.
template <int kCount>
__device__ __forceinline__ float sum_each(const float (&parts)[kCount], int from = kCount) {
  if constexpr (kCount == 1) {
    float sum = parts[0];
    for (int mask = from; mask < kWarpSize; mask *= 2) sum += __shfl_xor_sync(kFullWarp, sum, mask);
    return sum;
  } else {
    constexpr int kHalf = kCount / 2;
    const bool upper = lane_index() & kHalf;
    float halves[kHalf];
#pragma unroll
    for (int i = 0; i < kHalf; ++i)
      halves[i] = (upper ? parts[kHalf + i] : parts[i]) +
                  __shfl_xor_sync(kFullWarp, upper ? parts[i] : parts[kHalf + i], kHalf);
    return sum_each(halves, from);
  }
}

// Adds a warp's losses and their number, of which each lane has a part, to the totals.
__device__ __forceinline__ void add_totals(const Descent& descent, float loss, float count) {
  const float sum = sum_each<2>({loss, count});
  if (lane_index() < 2) atomicAdd(static_cast<float*>(descent.totals) + lane_index(), sum);
}

}  // namespace pydl::cuda
