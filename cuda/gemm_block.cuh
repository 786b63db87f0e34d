// The matrix product on warps, for every card.
//
// A block makes one square tile of the result. Tiles of the operands pass through a ring of stages in shared memory,
// two being copied while one is multiplied. The warps of a team share out the tile. The smallest tile is for
// products that are over too soon to fill the card: there each warp is a team of its own, and the teams share out the
// depth. The method is chosen at run time, so a problem has only one kernel for each size of tile.
#pragma once

#include "cuda/gemm_result.cuh"
#include "cuda/threads.cuh"

namespace pydl::cuda::gemm {

template <auto kConstant>
struct Constant {
  static constexpr auto kValue = kConstant;
};

template <class Source>
struct BlockProblem {
  Plan plan;
  Source a;
  MatrixSource b;
  Result result;
};

// A finished tile in shared memory, permuted as the operands' tiles are.
template <int kExtent>
__device__ __forceinline__ int result_offset(int row, int column) {
  return row * kExtent + (column ^ ((row ^ row >> 2) & 7) << 2);
}

// Writes the sum of the teams' tiles at (`first_row`, `first_column`), neighbouring threads on neighbouring columns.
template <int kExtent, int kWidth>
__device__ __forceinline__ void store_tiles(const float* tiles, int teams, const Plan& plan, const Result& result,
                                            int batch, int first_row, int first_column) {
  constexpr int kPerRow = kExtent / kWidth;
  const int rows = min(kExtent, plan.m - first_row), c = threadIdx.x % kPerRow * kWidth, column = first_column + c;
  if (column >= plan.n) return;
  Pack<kWidth> bias;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) bias[i] = result.bias_of(batch, 0, column + i);
#pragma unroll 4
  for (int r = threadIdx.x / kPerRow; r < rows; r += blockDim.x / kPerRow) {
    float* to = result.row(batch, first_row + r) + column * result.column_stride;
    Pack<kWidth> sum = Pack<kWidth>::load(tiles, result_offset<kExtent>(r, c));
    const auto add = [&](const Pack<kWidth>& more) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sum[i] += more[i];
    };
    for (int team = 1; team < teams; ++team)
      add(Pack<kWidth>::load(tiles, result_offset<kExtent>(team * kExtent + r, c)));
    add(bias);
    if (result.accumulate) add(Pack<kWidth>::load(to, 0));
    sum.store(to, 0);
  }
}

template <int kExtent, Order kOrderA, Order kOrderB, class Source>
__global__ void __launch_bounds__(kExtent == 64 ? 128 : 256, kExtent == 64 ? 3 : 1)
    multiply_tiles(const __grid_constant__ Awaited<BlockProblem<Source>> given) {
  using TileA = Tile<kOrderA, kExtent>;
  using TileB = Tile<kOrderB, kExtent>;
  constexpr bool kLoneWarps = kExtent == kWarpColumns;
  constexpr int kStageSize = TileA::kSize + TileB::kSize, kTeamSize = team_size(kExtent);
  constexpr int kWarpRows = kLoneWarps ? kExtent : kExtent / 2;
  const BlockProblem<Source>& problem = given.get();
  const Plan& plan = problem.plan;
  const int teams = kLoneWarps ? plan.teams : 1, team = kLoneWarps ? threadIdx.x / kTeamSize : 0;
  float* const shared = dynamic_shared<float>();
  const auto stage = [&](int index) { return shared + (index * teams + team) * kStageSize; };

  const int first_column = blockIdx.x % plan.column_tiles * kExtent;
  const int first_row = blockIdx.x / plan.column_tiles % plan.row_tiles * kExtent;
  const int batch = blockIdx.x / plan.column_tiles / plan.row_tiles;
  const int part_start = blockIdx.y * plan.part_depth, end_depth = min(plan.k, part_start + plan.part_depth);
  const int first_depth = part_start + team * kDepth, step = teams * kDepth, lead = (plan.stages - 1) * step;

  const int warp = threadIdx.x % kTeamSize / kWarpSize;
  const int warp_row = warp % 2 * kWarpRows, warp_column = warp / 2 * kWarpColumns;
  const bool has_work = first_row + warp_row < plan.m && first_column + warp_column < plan.n;
  WarpProduct<TileA, TileB, kWarpRows / 8> product(warp_row, warp_column);

  const auto sum_over_depth = [&](auto method) __attribute__((always_inline)) {
    Fetcher<TileA, kTeamSize, Source> fetcher_a(problem.a, batch, first_row);
    Fetcher<TileB, kTeamSize, MatrixSource> fetcher_b(problem.b, batch, first_column);
    product.clear();
    int filling = 0;
#pragma unroll 1
    for (int depth = first_depth - lead; depth < end_depth; depth += step) {
      if (depth >= first_depth) {
        ptx::wait_copies<1>();
        // This step's stage has arrived from the whole team, and none of it still reads the last step's.
        kLoneWarps ? __syncwarp() : __syncthreads();
      }
      if (depth + lead < end_depth) {
        fetcher_a.fetch(stage(filling), depth + lead);
        fetcher_b.fetch(stage(filling) + TileA::kSize, depth + lead);
      }
      ptx::commit_copies();  // even if there are none, to keep the count that the wait relies on
      filling = filling + 1 == plan.stages ? 0 : filling + 1;
      const float* oldest = stage(filling);
      if (depth >= first_depth && has_work)
        product.template add<decltype(method)::kValue>(oldest, oldest + TileA::kSize, min(kDepth, end_depth - depth));
    }
  };

  Method method = plan.method;
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
  if (method == Method::Bf16) {
    sum_over_depth(Constant<Method::Bf16>{});
  } else if (method == Method::Tf32) {
    sum_over_depth(Constant<Method::Tf32>{});
  } else if (method == Method::SplitTf32) {
    sum_over_depth(Constant<Method::SplitTf32>{});
    // Splitting turns an infinite operand into NaN; FMA finds what the result should be.
    if (__syncthreads_or(product.has_nan())) method = Method::Fma;
  }
#endif
  if (method == Method::Fma) sum_over_depth(Constant<Method::Fma>{});
  __syncthreads();  // the sums are about to overwrite the stages

  if (has_work)
    product.for_each(method, [&](int row, int column, float sum) {
      shared[result_offset<kExtent>(team * kExtent + row, column)] = sum;
    });
  __syncthreads();  // threads store sums that other warps made
  const int result_batch = blockIdx.y * plan.batch + batch;
  if (problem.result.column_run == 4)
    store_tiles<kExtent, 4>(shared, teams, plan, problem.result, result_batch, first_row, first_column);
  else
    store_tiles<kExtent, 1>(shared, teams, plan, problem.result, result_batch, first_row, first_column);
}

// The result's bias must be by column.
template <Order kOrderA, Order kOrderB, class Source>
void multiply_on_warps(const Context& context, const Plan& plan, const Source& a, const MatrixSource& b,
                       const Result& result) {
  const auto kernel = plan.width == 32   ? multiply_tiles<32, kOrderA, kOrderB, Source>
                      : plan.width == 64 ? multiply_tiles<64, kOrderA, kOrderB, Source>
                                         : multiply_tiles<128, kOrderA, kOrderB, Source>;
  const dim3 grid(plan.batch * plan.row_tiles * plan.column_tiles, plan.parts);
  const int64_t stages_used = lesser(plan.stages, ceil_div(plan.part_depth, plan.teams * kDepth));
  const size_t floats = plan.teams * plan.width * greater(plan.width, stages_used * 2 * kDepth);
  launch(context, kernel, grid, plan.teams * team_size(plan.width), floats * sizeof(float),
         BlockProblem<Source>{plan, a, b, result});
}

}  // namespace pydl::cuda::gemm
