// Adding a Pack to floats that other threads add to as well.
#pragma once

#include "cuda/threads.cuh"

namespace pydl::cuda {

// Whether one instruction adds a Pack<4>. If not, neighbouring threads should add to neighbouring floats.
__device__ __forceinline__ bool adds_four_at_once() {
#ifdef PYDL_EMULATED
  return ::emulator::architecture() >= 90;
#elif __CUDA_ARCH__ >= 900
  return true;
#else
  return false;
#endif
}

// `aligned` says whether `to` is aligned as the Pack is.
template <int kWidth>
__device__ __forceinline__ void add_atomically(float* to, const Pack<kWidth>& values,
                                               [[maybe_unused]] bool aligned = true) {
#if __CUDA_ARCH__ >= 900
  if constexpr (kWidth == 4)
    if (aligned)
      return void(atomicAdd(reinterpret_cast<float4*>(to), float4{values[0], values[1], values[2], values[3]}));
#endif
#pragma unroll
  for (int i = 0; i < kWidth; ++i) atomicAdd(to + i, values[i]);
}

}  // namespace pydl::cuda
