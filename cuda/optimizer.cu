// Optimiser steps over many parameters in one launch. Each block works out its parameter's factors while its first
// loads are on their way, and the last one to have read the step count raises it.
#include "cuda/arrival.cuh"
#include "cuda/batch.cuh"
#include "kernels/optimizer.h"

namespace pydl::cuda {
namespace {

constexpr int kTile = 4 * kThreads, kMostTiles = 4;  // of a block

using Factors = formula::StepFactors<float>;

struct Step {
  OptimizerOptions options;
  const float* lr;
  unsigned* arrivals;
  int per_block;  // elements, in whole tiles
  Batch<OptimizerSlot, 56> batch;
};

template <int kWidth>
struct Elements {
  using Values = Pack<kWidth>;
  Values parameter, gradient, states[kOptimizerStates];

  __device__ __forceinline__ void load(const OptimizerSlot& slot, int64_t at) {
    parameter = Values::load(slot.parameter, at);
    gradient = Values::load(slot.gradient, at);
#pragma unroll
    for (int s = 0; s < kOptimizerStates; ++s) states[s] = Values::load(slot.state[s], at, 0);
  }

  template <OptimizerKind kind>
  __device__ __forceinline__ void update(const OptimizerSlot& slot, const Factors& factors, int64_t at) {
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      float state[kOptimizerStates];
#pragma unroll
      for (int s = 0; s < kOptimizerStates; ++s) state[s] = states[s][j];
      parameter[j] = formula::optimizer_update<kind>(factors, parameter[j], gradient[j], state);
#pragma unroll
      for (int s = 0; s < kOptimizerStates; ++s) states[s][j] = state[s];
    }
    parameter.store(slot.parameter, at);
#pragma unroll
    for (int s = 0; s < kOptimizerStates; ++s)
      if (slot.state[s]) states[s].store(slot.state[s], at);
  }
};

__device__ __forceinline__ bool has_packs(const OptimizerSlot& slot) {
  auto bits = reinterpret_cast<uintptr_t>(slot.parameter) | reinterpret_cast<uintptr_t>(slot.gradient);
#pragma unroll
  for (const void* state : slot.state) bits |= reinterpret_cast<uintptr_t>(state);
  return bits % sizeof(Pack<4>) == 0;
}

template <OptimizerKind kind>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) step_kernel(const __grid_constant__ Awaited<Step> given) {
  const Step& job = given.get();
  const int i = job.batch.find();
  const OptimizerSlot& slot = job.batch.items[i];
  const int64_t begin = int64_t{job.batch.block_in(i)} * job.per_block, end = lesser(begin + job.per_block, slot.count);
  const int64_t packed_end = has_packs(slot) ? end & ~int64_t{3} : begin;
  int64_t at = begin + 4 * threadIdx.x;
  Elements<4> four{};
  if (at < packed_end) four.load(slot, at);

  PYDL_SHARED(factors, Factors);
  float step = 0;
  if (threadIdx.x == 0) {
    if (slot.step) step = *slot.step + 1;
    factors = formula::step_factors<float>(kind, job.options, slot, job.lr ? *job.lr : job.options.lr, step);
  }
  __syncthreads();  // all threads read the factors
  const bool counts = threadIdx.x == 0 && slot.step &&
                      arrives_last(job.arrivals + i, job.batch.first_block[i + 1] - job.batch.first_block[i]);

  // Unrolled, because in a real loop nvcc stores the states' packs a float at a time.
#pragma unroll
  for (int tile = 0; tile < kMostTiles; ++tile, at += kTile) {
    if (at >= packed_end) break;
    if (tile > 0) four.load(slot, at);
    four.update<kind>(slot, factors, at);
  }
  for (at = packed_end + threadIdx.x; at < end; at += kThreads) {
    Elements<1> one;
    one.load(slot, at);
    one.update<kind>(slot, factors, at);
  }
  if (counts) *slot.step = step;
}

}  // namespace

template <>
void Backend::run(const Context& context, const OptimizerStep& step) {
  int64_t total = 0;
  for (int64_t i = 0; i < step.slot_count; ++i) total += step.slots[i].count;
  const int64_t tiles = lesser(ceil_div(total, 16 * resident_threads(context)), kMostTiles);
  Step job{step.options, step.lr, arrival_counters(context), static_cast<int>(tiles * kTile), {}};
  const auto blocks_of = [&](const OptimizerSlot& slot) { return ceil_div(slot.count, job.per_block); };
  for_batches(job.batch, step.slots, step.slot_count, blocks_of, [&](bool) {
    formula::with_constant(step.kind, [&](auto kind) {
      launch(context, step_kernel<decltype(kind)::value>, job.batch.blocks(), kThreads, 0, job);
    });
  });
}

}  // namespace pydl::cuda
