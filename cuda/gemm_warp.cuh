// A warp's share of a matrix product: (8 * kRows) by 32 sums in registers, and four ways to add to them.
#pragma once

#include "cuda/gemm_tile.cuh"
#include "cuda/tf32.cuh"

namespace pydl::cuda::gemm {

enum class Method {
  Fma,
  SplitTf32,  // float32-accurate: each operand is a sum of two TF32 numbers, and three of the four products are made
  Tf32,
  Bf16,
};

inline constexpr int kWarpColumns = 32;

// Lane 4 * g + t has the rows of group g of 8. With FMA it has the columns of group t of 4. With tensor cores it
// reads those of group g of 8, and ends up with those of groups 2 * t and 2 * t + 1.
template <class TileA, class TileB, int kRows>
class WarpProduct {
 public:
  __device__ __forceinline__ WarpProduct(int first_row, int first_column)
      : first_row_(first_row), first_column_(first_column), g_(threadIdx.x % kWarpSize / 4), t_(threadIdx.x % 4) {}

  __device__ __forceinline__ void clear() {
    for_sums([&](int i, int j) { sums_[i][j] = 0; });
  }

  // Adds the product of two tiles, which hold zeros from `depths` on.
  template <Method kMethod>
  __device__ __forceinline__ void add(const float* a, const float* b, [[maybe_unused]] int depths) {
    if constexpr (kMethod == Method::Fma)
      add_with_fma(a, b, depths);
    else
      add_with_tensor_cores<kMethod>(a, b);
  }

  __device__ __forceinline__ bool has_nan() const {
    bool found = false;
    for_sums([&](int i, int j) { found |= sums_[i][j] != sums_[i][j]; });
    return found;
  }

  // Calls visit(row, column, sum) for this lane's sums, which `method` made.
  template <class Visit>
  __device__ __forceinline__ void for_each(Method method, Visit visit) const {
    for_sums([&](int i, int j) {
      const int column =
          method == Method::Fma ? TileB::template row_of<4>(t_, j) : TileB::template row_of<8>(2 * t_ + j % 2, j / 2);
      visit(first_row_ + TileA::template row_of<8>(g_, i), first_column_ + column, sums_[i][j]);
    });
  }

 private:
  template <class Visit>
  static __device__ __forceinline__ void for_sums(Visit visit) {
#pragma unroll
    for (int i = 0; i < kRows; ++i)
#pragma unroll
      for (int j = 0; j < 8; ++j) visit(i, j);
  }

  __device__ __forceinline__ void add_with_fma(const float* tile_a, const float* tile_b, int depths) {
#pragma unroll 1
    for (int depth = 0; depth < depths; depth += 4) {
      float a[kRows][4], b[8][4];
      TileA::template read<8>(a, tile_a, first_row_, g_, depth);
      TileB::template read<4>(b, tile_b, first_column_, t_, depth);
#pragma unroll
      for (int d = 0; d < 4; ++d) for_sums([&](int i, int j) { sums_[i][j] += a[i][d] * b[j][d]; });
    }
  }

  // One row of an operand at a lane's 4 depths, as the tensor cores take it.
  struct Rounded {
    uint32_t high[4], low[4];
  };

  template <Method kMethod>
  static __device__ __forceinline__ Rounded round(const float (&values)[4]) {
    Rounded rounded = {};
#pragma unroll
    for (int d = 0; d < 4; ++d) {
      if constexpr (kMethod == Method::Bf16) {
        if (d < 2) rounded.high[d] = ptx::to_bf16_pair(values[2 * d], values[2 * d + 1]);
      } else if constexpr (kMethod == Method::Tf32) {
        rounded.high[d] = tf32::nudged(values[d]);
      } else {
        // What is not finite makes `low` NaN, and the kernel then starts again with FMA.
        rounded.high[d] = tf32::high_part(values[d]);
        rounded.low[d] = __float_as_uint(tf32::low_part(values[d]));
      }
    }
    return rounded;
  }

  static __device__ __forceinline__ void add_tf32(float (&c)[4], const uint32_t (&top)[4], const uint32_t (&bottom)[4],
                                                  const uint32_t (&b)[4]) {
    ptx::mma_tf32(c, {top[0], bottom[0], top[1], bottom[1]}, {b[0], b[1]});
    ptx::mma_tf32(c, {top[2], bottom[2], top[3], bottom[3]}, {b[2], b[3]});
  }

  // Adds to the sums of rows i and i + 1 and columns j and j + 1.
  template <Method kMethod>
  __device__ __forceinline__ void add_fragment(int i, int j, const Rounded& top, const Rounded& bottom,
                                               const Rounded& b) {
    float c[4] = {sums_[i][j], sums_[i][j + 1], sums_[i + 1][j], sums_[i + 1][j + 1]};
    if constexpr (kMethod == Method::Bf16) {
      ptx::mma_bf16(c, {top.high[0], bottom.high[0], top.high[1], bottom.high[1]}, {b.high[0], b.high[1]});
    } else if constexpr (kMethod == Method::Tf32) {
      add_tf32(c, top.high, bottom.high, b.high);
    } else {
      // Tensor cores round towards zero, which a long sum would pile up, so they only make short ones.
      float part[4] = {};
      add_tf32(part, top.low, bottom.low, b.high);
      add_tf32(part, top.high, bottom.high, b.low);
      add_tf32(part, top.high, bottom.high, b.high);
#pragma unroll
      for (int e = 0; e < 4; ++e) c[e] += part[e];
    }
    sums_[i][j] = c[0], sums_[i][j + 1] = c[1], sums_[i + 1][j] = c[2], sums_[i + 1][j + 1] = c[3];
  }

  template <Method kMethod>
  __device__ __forceinline__ void add_with_tensor_cores(const float* tile_a, const float* tile_b) {
    [[maybe_unused]] constexpr int kUnroll =
        kMethod == Method::SplitTf32 || kRows == 4 ? 1 : 2;  // as far as the registers go
#pragma unroll kUnroll
    for (int depth = 0; depth < kDepth; depth += 16) {
      float a[kRows][4], b[4][4];
      TileA::template read<8>(a, tile_a, first_row_, g_, depth + 4 * t_);
      TileB::template read<8>(b, tile_b, first_column_, g_, depth + 4 * t_);
      Rounded columns[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) columns[j] = round<kMethod>(b[j]);
#pragma unroll
      for (int i = 0; i < kRows; i += 2) {
        const Rounded top = round<kMethod>(a[i]), bottom = round<kMethod>(a[i + 1]);
#pragma unroll
        for (int j = 0; j < 4; ++j) add_fragment<kMethod>(i, 2 * j, top, bottom, columns[j]);
      }
    }
  }

  int first_row_, first_column_, g_, t_;
  float sums_[kRows][8];
};

}  // namespace pydl::cuda::gemm
