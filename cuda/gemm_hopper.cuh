// The matrix product on Hopper's warpgroups.
//
// A block stays on its multiprocessor and takes tile after tile of 128 rows. Its first warpgroup only copies: the
// operand a from any Source (gemm_stream.cuh), and b from its planes (gemm_planes.cuh) through the copy engine. The
// other two have 64 rows each and take turns on the tensor cores, so that one splits its next numbers while the
// other's products run. Stages pass between the three through barriers in shared memory.
#pragma once

#include "cuda/backend.h"
#include "cuda/gemm_planes.cuh"
#include "cuda/gemm_result.cuh"
#include "cuda/gemm_stream.cuh"

namespace pydl::cuda::gemm::hopper {

inline constexpr int kBlockThreads = 3 * ptx::kWarpgroupSize, kMultiplyingWarps = 8;
inline constexpr int kTileAlignment = 1024;

// One tile of one part.
struct Task {
  int batch, first_row, first_column, first_depth, end_depth;
  int result_batch;

  // Tasks that run at the same time share operands: they go down a band of a few tiles' width. Blocks 2i and 2i + 1
  // of a paired plan get the same columns.
  __device__ __forceinline__ Task(const Plan& plan, int index) {
    constexpr int kBand = 8;
    const int tiles = plan.row_tiles * plan.column_tiles, within = index % tiles, together = plan.paired;
    const int band = within / (kBand * plan.row_tiles), in_band = within % (kBand * plan.row_tiles) >> together;
    const int band_width = min(kBand, plan.column_tiles - band * kBand);
    first_row = ((in_band / band_width << together) + (index & together)) * kGroupTileRows;
    first_column = (band * kBand + in_band % band_width) * plan.width;
    result_batch = index / tiles;
    batch = result_batch % plan.batch;
    first_depth = result_batch / plan.batch * plan.part_depth;
    end_depth = min(plan.k, first_depth + plan.part_depth);
  }

  static __host__ __device__ int count(const Plan& plan) {
    return plan.parts * plan.batch * plan.row_tiles * plan.column_tiles;
  }
};

__host__ __device__ inline int stage_floats(const Plan& plan) {
  return (kGroupTileRows + plan.width * (plan.is_split() ? 2 : 1)) * kDepth;
}

struct Barriers {
  ptx::Barrier full[kMostStages], empty[kMostStages];
  ptx::Barrier turn[2];  // of each multiplying warpgroup to start products
};

static_assert(sizeof(Barriers) + kTileAlignment <= kGroupSpareBytes);

// A warpgroup's place in the ring of stages. Each holds a's tile, and then one for each plane of b.
struct Ring {
  float* stages;
  Barriers* barriers;
  int stage = 0, parity = 0;

  __device__ __forceinline__ float* a(const Plan& plan) const { return stages + stage * stage_floats(plan); }
  __device__ __forceinline__ float* b(const Plan& plan) const { return a(plan) + kGroupTileRows * kDepth; }
  __device__ __forceinline__ ptx::Barrier& full() const { return barriers->full[stage]; }
  __device__ __forceinline__ ptx::Barrier& empty() const { return barriers->empty[stage]; }

  __device__ __forceinline__ void advance(const Plan& plan) {
    if (++stage == plan.stages) stage = 0, parity ^= 1;
  }
};

template <class Source>
struct Problem {
  ptx::TensorMap a_map, b_map;
  int a_batches;  // in a_map, where one serves all; 0 if a is gathered
  Plan plan;
  Source a;
  Planes b;
  Result result;
};

// Has the copy engine fetch its share of a stage.
template <Order kOrder, class Source>
__device__ __forceinline__ void copy_boxes(const Problem<Source>& problem, const Task& task, int depth,
                                           const Ring& ring) {
  using Tile = StreamTile<kOrder>;
  const Plan& plan = problem.plan;
  const Planes& b = problem.b;
  ring.full().arrive_expecting((stage_floats(plan) - (problem.a_batches ? 0 : Tile::kSize)) * sizeof(float));
#pragma unroll 1
  for (int plane = 0; plane < b.count(); ++plane) {
    const int own = plan.paired ? blockIdx.x % 2 * plan.width / 2 : 0;
    const int z = plane * b.batches + (b.batches > 1 ? task.batch : 0);
    float* to = ring.b(plan) + (plane * plan.width + own) * kDepth;
    if (plan.paired)
      ptx::copy_box_to_pair(to, problem.b_map, depth, task.first_column + own, z, ring.full());
    else
      ptx::copy_box(to, problem.b_map, depth, task.first_column, z, ring.full());
  }
  if (!problem.a_batches) return;
#pragma unroll
  for (int box = 0; box < Tile::kBoxes; ++box)
    ptx::copy_box(ring.a(plan) + box * Tile::kBoxSize, problem.a_map,
                  Tile::kDepthInner ? depth : task.first_row + box * kBoxLine,
                  Tile::kDepthInner ? task.first_row : depth, problem.a_batches > 1 ? task.batch : 0, ring.full());
}

template <Order kOrder, class Source>
__device__ __forceinline__ void copy_operands(const Problem<Source>& problem, Ring ring) {
  const Plan& plan = problem.plan;
  if (problem.a_batches && threadIdx.x) return;
  for (int index = blockIdx.x; index < Task::count(plan); index += gridDim.x) {
    const Task task(plan, index);
    StreamFetcher<kOrder, Source> fetcher(problem.a, task.batch, task.first_row);
#pragma unroll 1
    for (int depth = task.first_depth; depth < task.end_depth; depth += kDepth, ring.advance(plan)) {
      ring.empty().wait(ring.parity ^ 1);
      if (threadIdx.x == 0) copy_boxes<kOrder>(problem, task, depth, ring);
      if (problem.a_batches) continue;
      fetcher.fetch(ring.a(plan), depth);
      ring.full().arrive_after_copies();
    }
  }
}

// A multiplying warpgroup's 64 rows of a tile. sums[4 * j + 2 * r + c] is the lane's row r, at column 8 * j + 2 * t +
// c.
template <int kWidth, Order kOrder>
class GroupProduct {
 public:
  __device__ __forceinline__ GroupProduct(const Plan& plan, Ring ring)
      : plan_(plan), ring_(ring), warp_(threadIdx.x / kWarpSize - 4), turn_parity_(warp_ < 4) {}

  template <bool kSplit>
  __device__ __forceinline__ void sum(const Task& task) {
#pragma unroll
    for (float& sum : sums_) sum = 0;
    read_stage();
#pragma unroll 1
    for (int left = task.end_depth - task.first_depth; left > 0; left -= kDepth) {
      if constexpr (kSplit)
        add_split(left > kDepth);
      else
        add_rounded(left > kDepth);
    }
  }

  // Splitting turns an infinite operand into NaN. Sums that are not finite are made again in plain arithmetic.
  template <class Source>
  __device__ __forceinline__ void repair(const Task& task, const Source& a, const Planes& b) {
    float spoilt = 0;
#pragma unroll
    for (const float sum : sums_) spoilt = fmaf(sum, 0.0f, spoilt);
    if (spoilt == 0) return;
#pragma unroll 1
    for (int i = 0; i < kSums; ++i) {
      // Rotating the sums keeps them in registers, which an index would not.
      float sum = sums_[0];
      const int row = row_of(task, i / 2 % 2), column = column_of(task, i / 4) + i % 2;
      if (sum * 0 != 0 && row < plan_.m && column < plan_.n) sum = plain_sum(task, a, b, row, column);
#pragma unroll
      for (int j = 1; j < kSums; ++j) sums_[j - 1] = sums_[j];
      sums_[kSums - 1] = sum;
    }
  }

  __device__ __forceinline__ void store(const Task& task, const Result& result) {
    const int rows[] = {row_of(task, 0), row_of(task, 1)}, column = column_of(task, 0), left = plan_.n - column;
    const bool valid[] = {rows[0] < plan_.m, rows[1] < plan_.m};
    const int64_t stride = result.column_stride;
    float* const to[] = {result.row(task.result_batch, rows[0]) + column * stride,
                         result.row(task.result_batch, rows[1]) + column * stride};
    const auto for_each = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kSums; ++i) {
        const int r = i / 2 % 2, c = i / 4 * 8 + i % 2;
        if (valid[r] && c < left) visit(i, r, c);
      }
    };
    if (result.bias.data && result.bias.by_row) {
      const float bias[] = {valid[0] ? result.bias_of(task.batch, rows[0], 0) : 0,
                            valid[1] ? result.bias_of(task.batch, rows[1], 0) : 0};
#pragma unroll
      for (int i = 0; i < kSums; ++i) sums_[i] += bias[i / 2 % 2];
    } else if (result.bias.data) {
      const float* bias = result.bias.data + task.batch * result.bias.batch_stride + column;
      for_each([&](int i, int r, int c) {
        if (r == 0) sums_[i] += bias[c], sums_[i | 2] += bias[c];
      });
    }
    // Only this thread touches the element, but an atomic add does not make it wait for the old value.
    const auto put = [&](auto* at, auto value) { result.accumulate ? ptx::add_to(at, value) : void(*at = value); };
    if (result.column_run > 1) {
      for_each([&](int i, int r, int c) {
        if (i % 2 == 0) put(reinterpret_cast<float2*>(to[r] + c), float2{sums_[i], sums_[i | 1]});
      });
    } else if (!Tile::kDepthInner && result.row_run > 1) {
      for_each([&](int i, int r, int c) {
        if (r == 0) put(reinterpret_cast<float2*>(to[0] + c * stride), float2{sums_[i], sums_[i | 2]});
      });
    } else {
      for_each([&](int i, int r, int c) { put(to[r] + c * stride, sums_[i]); });
    }
  }

 private:
  using Tile = StreamTile<kOrder>;
  using Fragments = uint32_t[kSteps][4];
  static constexpr int kSums = kWidth / 2, kProductWidth = kWidth < 128 ? kWidth : 128;

  __device__ __forceinline__ int row_of(const Task& task, int second) const {
    return task.first_row + Tile::row_of(warp_, second);
  }
  static __device__ __forceinline__ int column_of(const Task& task, int eighth) {
    return task.first_column + 8 * eighth + threadIdx.x % 4 * 2;
  }

  // Starts to add a whole stage of one plane to `sums`, which the first product overwrites unless `add`.
  __device__ __forceinline__ void start(float (&sums)[kSums], const Fragments& a, int plane, bool add) const {
    const uint64_t b = ptx::describe_tile(ring_.b(plan_) + plane * kWidth * kDepth);
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
#pragma unroll
      for (int column = 0; column < kWidth; column += kProductWidth)
        ptx::multiply_async<kProductWidth>(sums + column / 2, a[step], b + 8 * column + 2 * step, add || step);
  }

  __device__ __forceinline__ void take_turn() {
    ring_.barriers->turn[warp_ / 4].wait(turn_parity_);
    turn_parity_ ^= 1;
    ptx::begin_products();
  }

  __device__ __forceinline__ void read_stage() {
    ring_.full().wait(ring_.parity);
    Tile::read(values_, ring_.a(plan_), warp_);
  }

  // Lets the other warpgroup queue its products behind these, and gives their stage back once they are done. If there
  // is `more`, the next stage is read meanwhile.
  __device__ __forceinline__ void finish_turn(float (&sums)[kSums], bool more) {
    const int lane = threadIdx.x % kWarpSize;
    ptx::commit_products();
    if (lane == 0) ring_.barriers->turn[warp_ / 4 ^ 1].arrive();
    ptx::Barrier& empty = ring_.empty();
    ring_.advance(plan_);
    if (more) read_stage();
    ptx::wait_products<0>(sums);
    if (plan_.paired) {
      if (lane < 2) empty.arrive_in(lane);
    } else if (lane == 0) {
      empty.arrive();
    }
  }

  __device__ __forceinline__ void add_rounded(bool more) {
    Fragments a;
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) a[i / 4][i % 4] = ptx::settled(tf32::nudged(values_[i / 4][i % 4]));
    take_turn();
    start(sums_, a, 0, true);
    finish_turn(sums_, more);
  }

  // Tensor cores round towards zero, which a long sum would pile up, so they make only one stage's, small terms first.
  __device__ __forceinline__ void add_split(bool more) {
    Fragments high, low;
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      high[i / 4][i % 4] = ptx::settled(tf32::high_part(values_[i / 4][i % 4]));
      low[i / 4][i % 4] = ptx::settled(__float_as_uint(tf32::low_part(values_[i / 4][i % 4])));
    }
    float part[kSums];
    take_turn();
    start(part, low, 0, false);
    start(part, high, 1, true);
    start(part, high, 0, true);
    finish_turn(part, more);
#pragma unroll
    for (int i = 0; i < kSums; ++i) sums_[i] += part[i];
  }

  template <class Source>
  static __device__ __forceinline__ float plain_sum(const Task& task, const Source& a, const Planes& b, int row,
                                                    int column) {
    float sum = 0;
#pragma unroll 1
    for (int k = task.first_depth; k < task.end_depth && sum == sum; ++k) {
      bool valid;
      const float* x =
          a.at(a.line(task.batch, Tile::kDepthInner ? row : k), a.place(Tile::kDepthInner ? k : row), valid);
      sum += (valid ? *x : 0.0f) * b.load(task.batch, column, k);
    }
    return sum;
  }

  const Plan& plan_;
  Ring ring_;
  int warp_, turn_parity_;
  float values_[kSteps][4];  // of the stage that is next
  float sums_[kSums];
};

template <int kWidth, Order kOrder, class Source>
__device__ __forceinline__ void make_sums(const Plan& plan, const Source& a, const Planes& b, const Result& result,
                                          Ring ring) {
  GroupProduct<kWidth, kOrder> product(plan, ring);
  for (int index = blockIdx.x; index < Task::count(plan); index += gridDim.x) {
    const Task task(plan, index);
    if (kWidth == 256 || !plan.is_split()) {
      product.template sum<false>(task);
    } else if constexpr (kWidth < 256) {
      product.template sum<true>(task);
      product.repair(task, a, b);
    }
    product.store(task, result);
  }
}

template <int kWidth, Order kOrder, class Source>
__global__ void __launch_bounds__(kBlockThreads, 1)
    multiply_stream([[maybe_unused]] const __grid_constant__ Awaited<Problem<Source>> given,
                    [[maybe_unused]] const bool paired, [[maybe_unused]] const bool gathers) {
#if defined(PYDL_EMULATED) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
  char* shared = dynamic_shared<char>();
  const int padding = -(ptx::shared_address(shared) + sizeof(Barriers)) % kTileAlignment;
  const Ring ring{reinterpret_cast<float*>(shared + sizeof(Barriers) + padding), reinterpret_cast<Barriers*>(shared)};
  if (threadIdx.x < kMostStages) {
    ring.barriers->full[threadIdx.x].init(1 + gathers * ptx::kWarpgroupSize);
    ring.barriers->empty[threadIdx.x].init(kMultiplyingWarps << paired);
    if (threadIdx.x < 2) ring.barriers->turn[threadIdx.x].init(kMultiplyingWarps / 2);
    ptx::publish_barriers();
  }
  if (paired)
    ptx::sync_cluster();  // the other block's barriers are ready too
  else
    __syncthreads();

  const Problem<Source>& problem = given.get();
  if (threadIdx.x < ptx::kWarpgroupSize) {
    ptx::shrink_registers<88>();
    copy_operands<kOrder>(problem, ring);
  } else {
    ptx::grow_registers<208>();
    make_sums<kWidth, kOrder>(problem.plan, problem.a, problem.b, problem.result, ring);
  }
  if (paired) ptx::sync_cluster();  // the other block may still arrive at this one's barriers
#endif
}

template <Order kOrder, class Source>
void multiply(const Context& context, const Plan& plan, const Source& a, const Planes& b, const Result& result) {
  const auto kernel = plan.width == 32    ? multiply_stream<32, kOrder, Source>
                      : plan.width == 64  ? multiply_stream<64, kOrder, Source>
                      : plan.width == 128 ? multiply_stream<128, kOrder, Source>
                                          : multiply_stream<256, kOrder, Source>;
  const unsigned blocks = lesser(Task::count(plan), properties(context.device.index).multiprocessors);
  const size_t shared_bytes = kGroupSpareBytes + plan.stages * stage_floats(plan) * sizeof(float);
  const ptx::TensorMap b_map =
      map_matrices(context, b.as_source(), b.count() * b.batches, plan.width >> plan.paired, !plan.is_split());
  Problem<Source> problem{{}, b_map, 0, plan, a, b, result};
  if constexpr (std::is_same_v<Source, MatrixSource>) {
    if (is_mappable(a)) {
      problem.a_batches = a.batch_stride ? plan.batch : 1;
      problem.a_map = map_matrices(context, a, problem.a_batches, StreamTile<kOrder>::kLines, !plan.is_split());
    }
  }
  launch(context, kernel, Grid{blocks, 1 + plan.paired}, kBlockThreads, shared_bytes, problem, plan.paired,
         !problem.a_batches);
}

}  // namespace pydl::cuda::gemm::hopper
