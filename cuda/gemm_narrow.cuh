// A batch of products with so few columns that a tile would be mostly empty, as in a depthwise convolution. A thread
// makes a few rows of one column straight from global memory. Its neighbours have the next columns and batches, which
// is the order of channels in an image.
#pragma once

#include "cuda/gemm_result.cuh"
#include "cuda/threads.cuh"

namespace pydl::cuda::gemm {

template <Order kOrder, class Source>
struct NarrowProduct {
  Plan plan;
  Source a;
  MatrixSource b;  // in the same order as a
  Result result;
  WideDivisor columns, batches, row_tiles;

  __device__ __forceinline__ void operator()(int64_t index) const {
    const int column = columns.peel(index), batch = batches.peel(index);
    const int first_row = row_tiles.peel(index) * kNarrowRows, part = index;
    const auto find_row = [&](const auto& source, int row) {
      if constexpr (kOrder == Order::DepthInner)
        return source.line(batch, row);
      else
        return source.place(row);
    };
    const auto find_depth = [&](const auto& source, int k) {
      if constexpr (kOrder == Order::DepthInner)
        return source.place(k);
      else
        return source.line(batch, k);
    };
    const auto read = [](const auto& source, auto row, auto depth) {
      bool valid;
      const float* at;
      if constexpr (kOrder == Order::DepthInner)
        at = source.at(row, depth, valid);
      else
        at = source.at(depth, row, valid);
      return valid ? *at : 0.0f;
    };

    decltype(find_row(a, 0)) rows[kNarrowRows];
#pragma unroll
    for (int i = 0; i < kNarrowRows; ++i) rows[i] = find_row(a, first_row + i);
    float sums[kNarrowRows] = {};
    const int first_depth = part * plan.part_depth, end_depth = min(plan.k, first_depth + plan.part_depth);
#pragma unroll 3
    for (int k = first_depth; k < end_depth; ++k) {
      const auto depth = find_depth(a, k);
      const float factor = read(b, find_row(b, column), find_depth(b, k));
#pragma unroll
      for (int i = 0; i < kNarrowRows; ++i) sums[i] += read(a, rows[i], depth) * factor;
    }
#pragma unroll
    for (int i = 0; i < kNarrowRows; ++i)
      if (first_row + i < plan.m) result.store(part * plan.batch + batch, first_row + i, column, sums[i]);
  }
};

template <Order kOrder, class Source>
void multiply_narrow(const Context& context, const Plan& plan, const Source& a, const MatrixSource& b,
                     const Result& result) {
  launch_each(context, int64_t{plan.parts} * plan.row_tiles * plan.batch * plan.n,
              NarrowProduct<kOrder, Source>{plan, a, b, result, WideDivisor(plan.n), WideDivisor(plan.batch),
                                            WideDivisor(plan.row_tiles)});
}

}  // namespace pydl::cuda::gemm
