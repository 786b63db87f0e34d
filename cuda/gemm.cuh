// The kernel behind matrix products and convolutions: result [batch, m, n] = sum over k of a [m, k] * b [n, k].
//
// A block makes one square tile of the result. Tiles of the operands pass through a ring of stages in shared memory,
// two being copied while one is multiplied. The method is chosen at run time, so a problem has only two kernels, one
// for each size of tile. A product with too few tiles to fill the card is also split along k; the parts are added
// in a fixed order, so results repeat.
//
// The operands are Sources (gemm_tile.cuh). Where the result goes is up to a Layout:
//   int64_t offset(int batch, int row, int column)
#pragma once

#include "cuda/gemm_warp.cuh"

namespace pydl::cuda::gemm {

struct Sizes {
  int64_t batch, m, n, k;
};

struct Plan {
  int batch, m, n, k;
  Method method;
  int extent;  // of a tile
  int row_tiles, column_tiles, stages;
  int parts, part_depth;
};

// Raises if a size is too large for the kernel's 32-bit indices.
Plan make_plan(const Context& context, const Sizes& sizes);

template <class Layout>
struct Result {
  float* data;
  Layout layout;
  bool vectors;       // 4 columns from any multiple of 4 are contiguous and aligned
  const float* bias;  // by column; may be null
  int bias_batch_stride;
  bool accumulate;

  __device__ __forceinline__ float bias_of(int batch, int column) const {
    return bias ? __ldg(bias + batch * bias_batch_stride + column) : 0.0f;
  }

  __device__ __forceinline__ void store(int batch, int row, int column, float sum) const {
    float* to = data + layout.offset(batch, row, column);
    *to = sum + bias_of(batch, column) + (accumulate ? *to : 0.0f);
  }
};

template <auto kConstant>
struct Constant {
  static constexpr auto kValue = kConstant;
};

template <int kExtent>
inline constexpr int kThreads = 2 * kExtent;

// The finished tile in shared memory, permuted as the operands' tiles are.
template <int kExtent>
__device__ __forceinline__ int result_offset(int row, int column) {
  return row * kExtent + (column ^ ((row ^ row >> 2) & 7) << 2);
}

// Writes the tile at (`first_row`, `first_column`) with neighbouring threads on neighbouring columns.
template <int kExtent, class Layout>
__device__ __forceinline__ void store_tile(const float* tile, const Plan& plan, const Result<Layout>& result,
                                           float* parts, int batch, int first_row, int first_column) {
  const int rows = min(kExtent, plan.m - first_row);
  if (result.vectors && !parts) {
    constexpr int kPerRow = kExtent / 4;
    const int c = threadIdx.x % kPerRow * 4, column = first_column + c;
    if (column >= plan.n) return;
    const float4 bias = {result.bias_of(batch, column), result.bias_of(batch, column + 1),
                         result.bias_of(batch, column + 2), result.bias_of(batch, column + 3)};
#pragma unroll 4
    for (int r = threadIdx.x / kPerRow; r < rows; r += kThreads<kExtent> / kPerRow) {
      float4* to = reinterpret_cast<float4*>(result.data + result.layout.offset(batch, first_row + r, column));
      const float4 sum = *reinterpret_cast<const float4*>(tile + result_offset<kExtent>(r, c));
      const float4 old = result.accumulate ? *to : float4{};
      *to = {sum.x + bias.x + old.x, sum.y + bias.y + old.y, sum.z + bias.z + old.z, sum.w + bias.w + old.w};
    }
    return;
  }
  const int c = threadIdx.x % kExtent, column = first_column + c;
  if (column >= plan.n) return;
#pragma unroll 2
  for (int r = threadIdx.x / kExtent; r < rows; r += kThreads<kExtent> / kExtent) {
    const float sum = tile[result_offset<kExtent>(r, c)];
    if (parts)
      parts[((int64_t{blockIdx.y} * plan.batch + batch) * plan.m + first_row + r) * plan.n + column] = sum;
    else
      result.store(batch, first_row + r, column, sum);
  }
}

// `parts` [plan.parts, batch, m, n] takes the sums of a split product, and is otherwise null.
template <int kExtent, Order kOrderA, Order kOrderB, class SourceA, class SourceB, class Layout>
__global__ void __launch_bounds__(kThreads<kExtent>, kExtent == 64 ? 3 : 1)
    multiply_tiles(const Plan plan, const SourceA a, const SourceB b, const Result<Layout> result, float* parts) {
  using TileA = Tile<kOrderA, kExtent>;
  using TileB = Tile<kOrderB, kExtent>;
  constexpr int kStageSize = TileA::kSize + TileB::kSize;
  float* const shared = dynamic_shared<float>();

  const int first_column = blockIdx.x % plan.column_tiles * kExtent;
  const int first_row = blockIdx.x / plan.column_tiles % plan.row_tiles * kExtent;
  const int batch = blockIdx.x / plan.column_tiles / plan.row_tiles;
  const int first_depth = blockIdx.y * plan.part_depth, end_depth = min(plan.k, first_depth + plan.part_depth);
  const int lead = (plan.stages - 1) * kDepth;

  const int warp = threadIdx.x / kWarpSize;
  const int warp_row = warp % 2 * (kExtent / 2), warp_column = warp / 2 * kWarpColumns;
  const bool has_work = first_row + warp_row < plan.m && first_column + warp_column < plan.n;
  WarpProduct<TileA, TileB, kExtent / 16> product(warp_row, warp_column);

  const auto sum_over_depth = [&](auto method) __attribute__((always_inline)) {
    Fetcher<TileA, kThreads<kExtent>, SourceA> fetcher_a(a, batch, first_row);
    Fetcher<TileB, kThreads<kExtent>, SourceB> fetcher_b(b, batch, first_column);
    product.clear();
    int filling = 0;
#pragma unroll 1
    for (int depth = first_depth - lead; depth < end_depth; depth += kDepth) {
      if (depth >= first_depth) {
        ptx::wait_copies<1>();
        __syncthreads();  // this step's stage has arrived from all threads, and none still reads the last step's
      }
      if (depth + lead < end_depth) {
        fetcher_a.fetch(shared + filling * kStageSize, depth + lead);
        fetcher_b.fetch(shared + filling * kStageSize + TileA::kSize, depth + lead);
      }
      ptx::commit_copies();  // even if there are none, to keep the count that the wait relies on
      filling = filling + 1 == plan.stages ? 0 : filling + 1;
      const float* oldest = shared + filling * kStageSize;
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
    product.for_each(method,
                     [&](int row, int column, float sum) { shared[result_offset<kExtent>(row, column)] = sum; });
  __syncthreads();  // threads store sums that other warps made
  store_tile<kExtent>(shared, plan, result, parts, batch, first_row, first_column);
}

inline constexpr int kAddPartsThreads = 128;

template <class Layout>
__global__ void __launch_bounds__(kAddPartsThreads)
    add_parts(const Plan plan, const float* __restrict__ parts, const Result<Layout> result) {
  const int count = plan.batch * plan.m * plan.n;  // small, or the product would not have been split
  const int i = blockIdx.x * kAddPartsThreads + threadIdx.x;
  if (i >= count) return;
  float sum = 0;
#pragma unroll 8
  for (int part = 0; part < plan.parts; ++part) sum += parts[part * count + i];
  result.store(i / plan.n / plan.m, i / plan.n % plan.m, i % plan.n, sum);
}

// k may be 0, which leaves the bias.
template <Order kOrderA, Order kOrderB, class SourceA, class SourceB, class Layout>
void multiply(const Context& context, const Plan& plan, const SourceA& a, const SourceB& b,
              const Result<Layout>& result) {
  const auto launch_tiles = [&](float* parts) {
    const auto kernel = plan.extent == 64 ? multiply_tiles<64, kOrderA, kOrderB, SourceA, SourceB, Layout>
                                          : multiply_tiles<128, kOrderA, kOrderB, SourceA, SourceB, Layout>;
    const dim3 grid(plan.batch * plan.row_tiles * plan.column_tiles, plan.parts);
    const size_t shared_bytes = plan.stages * 2 * plan.extent * kDepth * sizeof(float);
    launch(context, kernel, grid, 2 * plan.extent, shared_bytes, plan, a, b, result, parts);
  };
  if (plan.parts == 1) return launch_tiles(nullptr);

  const int64_t count = plan.batch * plan.m * plan.n;
  const Scratch parts(context, plan.parts * count * sizeof(float));
  launch_tiles(parts.as<float>());
  launch(context, add_parts<Layout>, ceil_div(count, kAddPartsThreads), kAddPartsThreads, 0, plan, parts.as<float>(),
         result);
}

}  // namespace pydl::cuda::gemm
