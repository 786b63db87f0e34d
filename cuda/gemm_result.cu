#include "cuda/gemm_result.cuh"
#include "cuda/threads.cuh"

namespace pydl::cuda::gemm {
namespace {

struct Parts {
  Plan plan;
  const float* parts;
  Result result;
};

// `sharers` neighbouring threads add up one element.
__global__ void __launch_bounds__(kThreads)
    add_parts_kernel(const __grid_constant__ Awaited<Parts> given, int sharers) {
  const auto& [plan, parts, result] = given.get();
  const int count = plan.batch * plan.m * plan.n;  // small, or the product would not have been split
  const int thread = blockIdx.x * kThreads + threadIdx.x, i = thread / sharers, first = thread % sharers;
  float sum = 0;
  if (i < count) {
#pragma unroll 8
    for (int part = first; part < plan.parts; part += sharers) sum += parts[part * count + i];
  }
  for (int mask = 1; mask < sharers; mask *= 2) sum += exchange(sum, mask);
  if (i < count && first == 0) result.store(i / plan.n / plan.m, i / plan.n % plan.m, i % plan.n, sum);
}

}  // namespace

void add_parts(const Context& context, const Plan& plan, const float* parts, const Result& result) {
  const int64_t count = plan.batch * plan.m * plan.n;
  const int sharers = power_of_two(lesser(plan.parts / 8, resident_threads(context) / 2 / count), kWarpSize);
  launch(context, add_parts_kernel, blocks_for(context, count * sharers, kThreads), kThreads, 0,
         Parts{plan, parts, result}, sharers);
}

}  // namespace pydl::cuda::gemm
