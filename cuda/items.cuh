// Runs a contract that carries its own kernel (docs/internals.md) on the GPU, where a team is a warp.
#pragma once

#include "cuda/threads.cuh"

namespace pydl::cuda {

struct Team {
  static constexpr int kSize = kWarpSize;

  __device__ __forceinline__ static int member() { return threadIdx.x % kWarpSize; }
  __device__ __forceinline__ static void sync() { __syncwarp(); }
  template <class T>
  __device__ __forceinline__ static T sum(T value) {
    for (int mask = 1; mask < kWarpSize; mask *= 2) value += exchange(value, mask);
    return value;
  }
  template <class T>
  __device__ __forceinline__ static void add(T* to, T value) {
    atomicAdd(to, value);
  }
};

template <class T, class Contract>
__global__ void __launch_bounds__(kThreads) items_kernel(const __grid_constant__ Awaited<Contract> given) {
  const Contract& contract = given.get();
  const int64_t item = thread_index() / kWarpSize;
  if (item < contract.items()) contract.template work<T>(item, Team{});
}

template <class T, class Contract>
void run_items(const Context& context, const Contract& contract) {
  launch(context, items_kernel<T, Contract>, blocks_for(context, contract.items(), kThreads / kWarpSize), kThreads, 0,
         contract);
}

}  // namespace pydl::cuda
