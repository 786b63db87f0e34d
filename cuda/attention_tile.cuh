// Square tiles in shared memory that a product can read by rows or by columns, and the products of two of them.
#pragma once

#include "cuda/attention.cuh"
#include "cuda/gemm_plan.cuh"

namespace pydl::cuda::attention {

using gemm::kDepth;
using gemm::Method;

inline constexpr int kSide = 64;
inline constexpr int kTileSize = kSide * kSide;
inline constexpr int kBlockThreads = 128;  // four warps, each with a quarter of a product

// threadIdx.x, in a way that keeps the compiler from holding all the addresses made from it in registers through a
// long loop. The whole warp makes the call.
__device__ __forceinline__ unsigned fresh_thread() { return __shfl_xor_sync(kFullWarp, threadIdx.x, 0); }

// A tile is two of these side by side.
using Half = gemm::Tile<gemm::Order::DepthInner, kSide>;

__device__ __forceinline__ int tile_offset(int row, int column) {
  return (column & kDepth) * kSide + Half::offset(row, column & (kDepth - 1));
}

// A tile as an operand whose depth runs along its rows.
struct Plain : Half {
  static __device__ __forceinline__ int start(int depth) { return depth / kDepth * Half::kSize; }
};

// The same, with the depth down its columns.
struct Transposed : gemm::Tile<gemm::Order::RowInner, kSide> {
  static __device__ __forceinline__ int start(int depth) { return depth * kDepth; }

  template <int kGroups>
  static __device__ __forceinline__ void read(float (&values)[4][4], const float* tile, int first, int group,
                                              int depth) {
    read_four(values, tile, first + row_of<kGroups>(group, 0), depth);
  }
  template <int kGroups>
  static __device__ __forceinline__ void read(float (&values)[8][4], const float* tile, int first, int group,
                                              int depth) {
    read_four(values, tile, first + row_of<kGroups>(group, 0), depth);
    read_four(values + 4, tile, first + row_of<kGroups>(group, 4), depth);
  }

 private:
  static __device__ __forceinline__ void read_four(float (*values)[4], const float* tile, int column, int depth) {
#pragma unroll
    for (int d = 0; d < 4; ++d) {
      const float4 v = *reinterpret_cast<const float4*>(tile + tile_offset(depth + d, column));
      values[0][d] = v.x, values[1][d] = v.y, values[2][d] = v.z, values[3][d] = v.w;
    }
  }
};

// A tile that remembers which part of global memory it holds, so that what stays the same is copied once.
// The whole block makes every call.
class Buffer {
 public:
  __device__ __forceinline__ explicit Buffer(float* tile) : tile(tile) {}

  // Starts to copy the square at (`row`, `column`), with zeros past the ends. Nobody may still be reading the tile.
  __device__ __forceinline__ void want(const Rows& rows, int row, int column) {
    const float* corner = rows.data + row * rows.stride + column;
    const int height = min(kSide, rows.count - row), width = min(kSide, rows.width - column);
    if (corner == corner_ && height == height_ && width == width_) return;
    corner_ = corner, height_ = height, width_ = width;
    if (reinterpret_cast<uintptr_t>(corner) % sizeof(float4) == 0 && (rows.stride | width) % 4 == 0)
      copy<float4>(rows.stride, width);
    else
      copy<float>(rows.stride, width);
  }

  // For a tile that is about to be overwritten.
  __device__ __forceinline__ void forget() { corner_ = nullptr; }

  float* const tile;

 private:
  template <class Unit>
  __device__ __forceinline__ void copy(int64_t stride, int width) const {
    constexpr int kUnit = sizeof(Unit) / sizeof(float), kPerRow = kSide / kUnit;
    const unsigned thread = fresh_thread();
    const int column = thread % kPerRow * kUnit;
    if (column >= round_up(width, kDepth)) return;  // no product reads that half
#pragma unroll 2
    for (int row = thread / kPerRow; row < kSide; row += kBlockThreads / kPerRow)
      ptx::copy_async<Unit>(tile + tile_offset(row, column), corner_ + row * stride + column,
                            row < height_ && column < width);
  }

  const float* corner_ = nullptr;
  int height_ = 0, width_ = 0;
};

// Waits until every thread sees the tiles that were wanted, and all other writes to shared memory.
__device__ __forceinline__ void await_tiles() {
  ptx::commit_copies();
  ptx::wait_copies<0>();
  __syncthreads();
}

// Calls put(address, value) for a tile's elements in global memory, with neighbouring threads on neighbouring columns.
template <class Put>
__device__ __forceinline__ void write_tile(const float* tile, float* to, int64_t stride, int rows, int columns,
                                           Put put) {
  __syncthreads();  // the tile is stored
  const unsigned thread = fresh_thread();
  const int column = thread % kSide;
#pragma unroll 2
  for (int row = thread / kSide; row < rows && column < columns; row += kBlockThreads / kSide)
    put(to + row * stride + column, tile[tile_offset(row, column)]);
  __syncthreads();  // any tile may be overwritten
}

// Sums [rows, columns] of products a [rows, depth] * b [columns, depth]^T, in the registers of the block.
template <Method kMethod, class A, class B>
class Product {
 public:
  __device__ __forceinline__ Product() : index_(fresh_thread() / kWarpSize), warp_(first_row(), first_column()) {
    warp_.clear();
  }

  // Warps that lie wholly past `rows` or `columns` do nothing. The operands hold zeros from `depth` on.
  __device__ __forceinline__ void add(const float* a, const float* b, int rows, int columns, int depth) {
    if (first_row() >= rows || first_column() >= columns) return;
#pragma unroll 1
    for (int d = 0; d < min(depth, kSide); d += kDepth)
      warp_.template add<kMethod>(a + A::start(d), b + B::start(d), min(kDepth, depth - d));
  }

  // Calls visit(n, row, column, sum) for this thread's sums, numbered from 0 to kSums.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
    int n = 0;
    warp_.for_each(kMethod, [&](int row, int column, float sum) { visit(n++, row, column, sum); });
  }

  __device__ __forceinline__ void store(float* tile) const {
    for_each([&](int, int row, int column, float sum) { tile[tile_offset(row, column)] = sum; });
  }

  static constexpr int kSums = kTileSize / kBlockThreads;

 private:
  __device__ __forceinline__ int first_row() const { return (index_ & 1) * (kSide / 2); }
  __device__ __forceinline__ int first_column() const { return (index_ >> 1 & 1) * (kSide / 2); }

  int index_;  // of the warp
  gemm::WarpProduct<A, B, 4> warp_;
};

}  // namespace pydl::cuda::attention
