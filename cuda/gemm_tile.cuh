// One operand's tile of a matrix product in shared memory: how it gets there, and how warps read it.
//
// A tile is kExtent rows (of m, or of n) by kDepth, and keeps the order that the operand has in global memory, so
// that it can be copied 16 bytes at a time. Reads are 16 bytes too, in either order, because a product does not care
// which rows a lane gets, nor in what order it walks the depth.
//
// The operand is read through a Source, a batch of 2-D arrays whose inner axis is the contiguous one:
//   Line line(int batch, int outer)
//   Place place(int inner)
//   const float* at(Line, Place, bool& valid)   an element; unless valid, it counts as zero and is not read
//   bool vectors                                4 elements from any multiple of 4 are contiguous and aligned
#pragma once

#include "cuda/ptx.cuh"

namespace pydl::cuda::gemm {

inline constexpr int kDepth = 32;

// Which axis of an operand is contiguous.
enum class Order { DepthInner, RowInner };

template <Order kOrder, int kExtent>
struct Tile {
  static constexpr bool kDepthInner = kOrder == Order::DepthInner;
  static constexpr int kLineLength = kDepthInner ? kDepth : kExtent;
  static constexpr int kLines = kDepthInner ? kExtent : kDepth;
  static constexpr int kSize = kExtent * kDepth;

  // Lines permute their groups of 4 elements so that the lanes of a read use different banks.
  static __device__ __forceinline__ int offset(int outer, int inner) {
    const int flip = kDepthInner ? (outer & 1) << 4 | (outer & 6) << 1 : (outer & 12) << 1;
    return outer * kLineLength + (inner ^ flip);
  }

  // When kGroups groups of lanes share out some rows, this is row number `index` of `group`.
  template <int kGroups>
  static __device__ __forceinline__ int row_of(int group, int index) {
    return kDepthInner ? index * kGroups + group : (index / 4 * kGroups + group) * 4 + index % 4;
  }

  // Reads the group's kRows rows, counted from `first_row`, at the 4 depths from `depth`.
  template <int kGroups, int kRows>
  static __device__ __forceinline__ void read(float (&values)[kRows][4], const float* tile, int first_row, int group,
                                              int depth) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if constexpr (kDepthInner) {
        const float4 v = *reinterpret_cast<const float4*>(tile + offset(first_row + row_of<kGroups>(group, i), depth));
        values[i][0] = v.x, values[i][1] = v.y, values[i][2] = v.z, values[i][3] = v.w;
      } else {
        const int r = i / 4 * 4, d = i % 4;
        const float4 v =
            *reinterpret_cast<const float4*>(tile + offset(depth + d, first_row + row_of<kGroups>(group, r)));
        values[r][d] = v.x, values[r + 1][d] = v.y, values[r + 2][d] = v.z, values[r + 3][d] = v.w;
      }
    }
  }
};

// A thread's share, among kThreads neighbours, of copying the tiles that begin at one row of a source.
template <class Tile, int kThreads, class Source>
class Fetcher {
 public:
  __device__ __forceinline__ Fetcher(const Source& source, int batch, int first_row)
      : source_(source), batch_(batch), first_row_(first_row) {
    if constexpr (Tile::kDepthInner) find_lines(first_row);
  }

  // Starts to copy the tile at `depth`.
  __device__ __forceinline__ void fetch(float* tile, int depth) {
    if constexpr (!Tile::kDepthInner) find_lines(depth);
    const int first_inner = Tile::kDepthInner ? depth : first_row_, slot = threadIdx.x % kPerLine;
    if (source_.vectors) return copy<float4>(tile, first_inner, slot * 4);
#pragma unroll 1
    for (int inner = slot; inner < Tile::kLineLength; inner += kPerLine) copy<float>(tile, first_inner, inner);
  }

 private:
  static constexpr int kPerLine = Tile::kLineLength / 4;  // threads
  static constexpr int kLineStep = kThreads / kPerLine, kLines = Tile::kLines / kLineStep;

  static __device__ __forceinline__ int outer(int i) { return threadIdx.x % kThreads / kPerLine + i * kLineStep; }

  __device__ __forceinline__ void find_lines(int first_outer) {
#pragma unroll
    for (int i = 0; i < kLines; ++i) lines_[i] = source_.line(batch_, first_outer + outer(i));
  }

  template <class Unit>
  __device__ __forceinline__ void copy(float* tile, int first_inner, int inner) const {
    const auto place = source_.place(first_inner + inner);
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
      bool valid;
      const float* from = source_.at(lines_[i], place, valid);
      ptx::copy_async<Unit>(tile + Tile::offset(outer(i), inner), from, valid);
    }
  }

  const Source& source_;
  int batch_, first_row_;
  typename Source::Line lines_[kLines];
};

inline bool is_vector_aligned(const void* data, int64_t multiples) {
  return reinterpret_cast<uintptr_t>(data) % sizeof(float4) == 0 && multiples % 4 == 0;
}

// The Source of plain matrices.
struct MatrixSource {
  const float* data;
  int outers, inners;
  int64_t outer_stride, batch_stride;
  bool vectors;

  MatrixSource(const void* data, int64_t outers, int64_t inners, int64_t outer_stride, int64_t batch_stride)
      : data(static_cast<const float*>(data)),
        outers(static_cast<int>(outers)),
        inners(static_cast<int>(inners)),
        outer_stride(outer_stride),
        batch_stride(batch_stride),
        vectors(is_vector_aligned(data, inners | outer_stride | batch_stride)) {}

  struct Line {
    const float* start;
    int length;
  };

  __device__ __forceinline__ Line line(int batch, int outer) const {
    return {data + batch * batch_stride + outer * outer_stride, outer < outers ? inners : 0};
  }
  __device__ __forceinline__ int place(int inner) const { return inner; }
  __device__ __forceinline__ const float* at(Line line, int inner, bool& valid) const {
    valid = inner < line.length;
    return line.start + inner;
  }
};

}  // namespace pydl::cuda::gemm
