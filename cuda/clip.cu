// Gradient clipping: one launch finds the norm of many arrays, and one scales them, if it has to.
#include "cuda/arrival.cuh"
#include "cuda/batch.cuh"
#include "kernels/clip.h"

namespace pydl::cuda {
namespace {

constexpr int kLoads = 4, kTile = kLoads * 4 * kThreads;

struct Arrays {
  int64_t per_block;  // elements, in whole tiles
  Batch<Array, 96> batch;

  // Calls use(values, data, at) for the Packs that make up this block's elements.
  template <class Use>
  __device__ __forceinline__ void each(Use use) const {
    const int i = batch.find();
    void* data = batch.items[i].data;
    const int64_t begin = batch.block_in(i) * per_block, end = lesser(begin + per_block, batch.items[i].count);
    const int64_t packed_end = reinterpret_cast<uintptr_t>(data) % sizeof(Pack<4>) ? begin : end & ~int64_t{3};
    walk<4>(data, begin, packed_end, use);
    walk<1>(data, packed_end, end, use);
  }

  template <int kWidth, class Use>
  __device__ __forceinline__ static void walk(void* data, int64_t begin, int64_t end, Use use) {
    constexpr int kStep = kWidth * kThreads;
    for (int64_t at = begin + kWidth * threadIdx.x; at < end; at += kLoads * kStep) {
      Pack<kWidth> values[kLoads] = {};
#pragma unroll
      for (int i = 0; i < kLoads; ++i)
        if (at + i * kStep < end) values[i] = Pack<kWidth>::load(data, at + i * kStep);
#pragma unroll
      for (int i = 0; i < kLoads; ++i)
        if (at + i * kStep < end) use(values[i], data, at + i * kStep);
    }
  }
};

// Whole tiles, so many to a block that the arrays fill the device about `waves` times.
int64_t block_share(const Context& context, const Array* arrays, int64_t count, int waves) {
  int64_t total = 0;
  for (int64_t i = 0; i < count; ++i) total += arrays[i].count;
  return round_up(ceil_div(total, waves * resident_threads(context) / kThreads), kTile);
}

struct Norm {
  double* sums;  // of the blocks of all launches
  int64_t done;  // blocks in earlier launches
  unsigned* arrivals;
  float* norm;  // null but in the last launch
  Arrays arrays;
};

__global__ void __launch_bounds__(kThreads, kResidentBlocks) norm_kernel(const __grid_constant__ Awaited<Norm> given) {
  const Norm& job = given.get();
  const auto over_block = [](double value) {
    return combine_group(value, 1, kThreads, [](double a, double b) { return a + b; });
  };
  double sum = 0;
  job.arrays.each([&](const auto& pack, void*, int64_t) {
#pragma unroll
    for (const double value : pack.values) sum += value * value;
  });
  sum = over_block(sum);
  if (threadIdx.x == 0) job.sums[job.done + blockIdx.x] = sum;
  if (!job.norm || !block_arrives_last(job.arrivals, gridDim.x)) return;
  sum = 0;
#pragma unroll 8
  for (int64_t at = threadIdx.x; at < job.done + gridDim.x; at += kThreads) sum += job.sums[at];
  sum = over_block(sum);
  if (threadIdx.x == 0) *job.norm = static_cast<float>(sqrt(sum));
}

struct Scaling {
  const float* norm;
  float limit;
  Arrays arrays;
};

__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    scale_kernel(const __grid_constant__ Awaited<Scaling> given) {
  const Scaling& job = given.get();
  const float factor = formula::clip_factor(*job.norm, job.limit);
  if (factor == 1) return;
  job.arrays.each([&](auto pack, void* data, int64_t at) {
#pragma unroll
    for (float& value : pack.values) value *= factor;
    pack.store(data, at);
  });
}

}  // namespace

template <>
void Backend::run(const Context& context, const JointNorm& n) {
  const int64_t per_block = block_share(context, n.arrays, n.count, 2);
  const auto blocks_of = [&](const Array& array) { return ceil_div(array.count, per_block); };
  int64_t blocks = 0;
  for (int64_t i = 0; i < n.count; ++i) blocks += blocks_of(n.arrays[i]);
  const Scratch sums(context, blocks * sizeof(double));
  Norm job{sums.as<double>(), 0, arrival_counters(context), nullptr, {per_block, {}}};
  for_batches(job.arrays.batch, n.arrays, n.count, blocks_of, [&](bool last) {
    if (last) job.norm = static_cast<float*>(n.norm);
    launch(context, norm_kernel, job.arrays.batch.blocks(), kThreads, 0, job);
    job.done += job.arrays.batch.blocks();
  });
}

template <>
void Backend::run(const Context& context, const ClipToNorm& clip) {
  const int64_t per_block = block_share(context, clip.arrays, clip.count, 4);
  Scaling job{static_cast<const float*>(clip.norm), static_cast<float>(clip.limit), {per_block, {}}};
  for_batches(
      job.arrays.batch, clip.arrays, clip.count, [&](const Array& array) { return ceil_div(array.count, per_block); },
      [&](bool) { launch(context, scale_kernel, job.arrays.batch.blocks(), kThreads, 0, job); });
}

}  // namespace pydl::cuda
