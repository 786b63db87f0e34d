// Optimiser steps over many parameters at once. Their pointers travel in the kernels' arguments, which a graph
// records, so nothing is copied from the host. One small launch counts the step and works out each parameter's
// factors; a second updates them all.
#include "cuda/threads.cuh"
#include "kernels/optimizer.h"

namespace pydl::cuda {
namespace {

constexpr int kSlots = 48;  // a kernel's arguments may take 4 KB
constexpr int kBlockElements = 4 * kThreads;

using Factors = formula::StepFactors<float>;

struct Batch {
  OptimizerSlot slots[kSlots];
  int first_block[kSlots + 1];
  bool aligned[kSlots];
  int count;
};

struct Prepare {
  Batch batch;
  OptimizerKind kind;
  OptimizerOptions options;
  const float* lr;
  Factors* factors;

  __device__ void operator()(int64_t i) const {
    const OptimizerSlot& slot = batch.slots[i];
    const double step = slot.step ? * slot.step += 1 : 0;
    factors[i] = formula::step_factors<float>(kind, options, slot, lr ? *lr : options.lr, step);
  }
};

template <OptimizerKind kind, int kWidth>
__device__ __forceinline__ void update(const OptimizerSlot& slot, const Factors& factors, int64_t at) {
  using Values = Pack<kWidth>;
  Values parameter = Values::load(slot.parameter, at), states[kOptimizerStates];
  const Values gradient = Values::load(slot.gradient, at);
#pragma unroll
  for (int s = 0; s < kOptimizerStates; ++s) states[s] = Values::load(slot.state[s], at, 0);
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

template <OptimizerKind kind>
__global__ void __launch_bounds__(kThreads)
    update_kernel(const __grid_constant__ Batch batch, const Factors* all_factors) {
  const int block = blockIdx.x;
  int i = 0;
  for (int end = batch.count; end - i > 1;) {
    const int middle = (i + end) / 2;
    if (batch.first_block[middle] <= block)
      i = middle;
    else
      end = middle;
  }
  const OptimizerSlot& slot = batch.slots[i];
  const Factors factors = all_factors[i];
  const int64_t begin = int64_t{block - batch.first_block[i]} * kBlockElements;
  if (batch.aligned[i] && begin + kBlockElements <= slot.count)
    return update<kind, 4>(slot, factors, begin + 4 * threadIdx.x);
  const int64_t end = lesser(begin + kBlockElements, slot.count);
  for (int64_t at = begin + threadIdx.x; at < end; at += kThreads) update<kind, 1>(slot, factors, at);
}

Batch batch_of(const OptimizerSlot* slots, int64_t count) {
  Batch batch{};
  batch.count = static_cast<int>(count);
  for (int i = 0; i < batch.count; ++i) {
    const OptimizerSlot& slot = batch.slots[i] = slots[i];
    batch.first_block[i + 1] = batch.first_block[i] + static_cast<int>(ceil_div(slot.count, kBlockElements));
    batch.aligned[i] = is_aligned(slot.parameter) && is_aligned(slot.gradient);
    for (const void* state : slot.state) batch.aligned[i] &= is_aligned(state);
  }
  return batch;
}

}  // namespace

template <>
void Backend::run(const Context& context, const OptimizerStep& step) {
  const Scratch factors(context, kSlots * sizeof(Factors));
  for (int64_t done = 0; done < step.slot_count; done += kSlots) {
    const Batch batch = batch_of(step.slots + done, lesser(kSlots, step.slot_count - done));
    launch_each(context, batch.count, Prepare{batch, step.kind, step.options, step.lr, factors.as<Factors>()});
    formula::with_constant(step.kind, [&](auto kind) {
      launch(context, update_kernel<decltype(kind)::value>, batch.first_block[batch.count], kThreads, 0, batch,
             factors.as<const Factors>());
    });
  }
}

}  // namespace pydl::cuda
