// The operand a of a warpgroup product: how its tiles reach shared memory, and from there the registers.
//
// A tile keeps the order that the operand has in global memory. wgmma could read only one of the two orders from
// shared memory, but takes registers however they were filled, and the numbers can be split on their way.
#pragma once

#include "cuda/gemm_plan.cuh"
#include "cuda/ptx_hopper.cuh"

namespace pydl::cuda::gemm {

inline constexpr int kBoxLine = 32;
inline constexpr int kSteps = kDepth / 8;  // products in a stage

template <Order kOrder>
struct StreamTile {
  static constexpr bool kDepthInner = kOrder == Order::DepthInner;
  static constexpr int kLineLength = kDepthInner ? kDepth : kGroupTileRows;
  static constexpr int kLines = kDepthInner ? kGroupTileRows : kDepth;
  static constexpr int kSize = kGroupTileRows * kDepth;

  // A tile is made of boxes whose lines have 32 elements, in the copy engine's swizzle (ptx::describe_tile).
  static constexpr int kBoxes = kLineLength / kBoxLine, kBoxSize = kSize / kBoxes;

  static __device__ __forceinline__ int offset(int outer, int inner) {
    return inner / kBoxLine * kBoxSize + outer * kBoxLine + (inner % kBoxLine ^ (outer & 7) << 2);
  }

  // The first (0) or second (1) of the two rows that a lane of the `warp`th multiplying warp has. They are shared out
  // so that the lanes of a read use different banks.
  static __device__ __forceinline__ int row_of(int warp, int second) {
    const int g = threadIdx.x % kWarpSize / 4;
    if constexpr (kDepthInner) return 16 * warp + g + 8 * second;
    return warp / 2 * 32 + (g & 2) * 8 + warp % 2 * 8 + (g & 4) + g % 2 * 2 + second;
  }

  // The lane's share of each step, in the order of ptx::multiply_async.
  static __device__ __forceinline__ void read(float (&values)[kSteps][4], const float* tile, int warp) {
    const int t = threadIdx.x % 4, row = row_of(warp, 0);
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      float* pair = &values[i / 2][i % 2 * 2];
      if constexpr (kDepthInner) {
        const float* from = tile + offset(row, 4 * i + t);
        pair[0] = from[0], pair[1] = from[8 * kBoxLine];
      } else {
        const float2 both = *reinterpret_cast<const float2*>(tile + offset(t + i % 2 * 4, row) + i / 2 * 8 * kBoxLine);
        pair[0] = both.x, pair[1] = both.y;
      }
    }
  }
};

// A thread's share of copying the tiles that begin at one row of a Source (gemm_tile.cuh). The block's first
// warpgroup does it. What does not change with the depth is found once.
template <Order kOrder, class Source>
class StreamFetcher {
 public:
  __device__ __forceinline__ StreamFetcher(const Source& source, int batch, int first_row)
      : source_(source), batch_(batch), first_row_(first_row) {
    if constexpr (Tile::kDepthInner)
      find_lines(first_row);
    else
      find_places(first_row);
  }

  __device__ __forceinline__ void fetch(float* tile, int depth) {
    if (!source_.vectors) return fetch_singly(tile, depth);
    if constexpr (Tile::kDepthInner)
      find_places(depth);
    else
      find_lines(depth);
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
#pragma unroll
      for (int j = 0; j < kPlaces; ++j) {
        bool valid;
        const float* from = source_.at(lines_[i], places_[j], valid);
        ptx::copy_async<float4>(tile + Tile::offset(outer(i), inner(j)), from, valid);
      }
    }
  }

 private:
  using Tile = StreamTile<kOrder>;
  static constexpr int kPerLine = 8;  // threads, which copy 128 bytes together
  static constexpr int kLineStep = ptx::kWarpgroupSize / kPerLine, kLines = Tile::kLines / kLineStep;
  static constexpr int kPlaces = Tile::kLineLength / (4 * kPerLine);

  static __device__ __forceinline__ int outer(int i) { return threadIdx.x / kPerLine + i * kLineStep; }
  static __device__ __forceinline__ int inner(int j) { return 4 * (threadIdx.x % kPerLine + j * kPerLine); }

  __device__ __forceinline__ void find_lines(int first) {
#pragma unroll
    for (int i = 0; i < kLines; ++i) lines_[i] = source_.line(batch_, first + outer(i));
  }
  __device__ __forceinline__ void find_places(int first) {
#pragma unroll
    for (int j = 0; j < kPlaces; ++j) places_[j] = source_.place(first + inner(j));
  }

  __device__ __forceinline__ void fetch_singly(float* tile, int depth) const {
    const int own = threadIdx.x % Tile::kLineLength, first_outer = Tile::kDepthInner ? first_row_ : depth;
    const auto place = source_.place((Tile::kDepthInner ? depth : first_row_) + own);
    constexpr int kStep = ptx::kWarpgroupSize / Tile::kLineLength;
#pragma unroll 8
    for (int i = 0; i < Tile::kLines / kStep; ++i) {
      const int line = threadIdx.x / Tile::kLineLength + i * kStep;
      bool valid;
      const float* from = source_.at(source_.line(batch_, first_outer + line), place, valid);
      ptx::copy_async<float>(tile + Tile::offset(line, own), from, valid);
    }
  }

  const Source& source_;
  int batch_, first_row_;
  typename Source::Line lines_[kLines];
  decltype(std::declval<Source>().place(0)) places_[kPlaces];
};

}  // namespace pydl::cuda::gemm
