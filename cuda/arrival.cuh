// Lets the last of several blocks finish their common work, which saves a second launch. Nobody waits for anybody.
#pragma once

#include "cuda/device.cuh"
#include "cuda/runtime/counters.h"

namespace pydl::cuda {

// Whether this is the last of the `expected` calls on one of `arrival_counters`, which it then sets to zero again.
// It says only that the others have made the reads whose values they used before their calls.
__device__ __forceinline__ bool arrives_last(unsigned* counter, unsigned expected) {
#ifdef PYDL_EMULATED
  __threadfence();
  return ::emulator::atomic_update(counter, [=](unsigned old) { return (old + 1) % expected; }) == expected - 1;
#else
  return atomicInc(counter, expected - 1) == expected - 1;
#endif
}

// The same for all the threads of a one-dimensional block. The last block also sees what the others wrote before.
__device__ __forceinline__ bool block_arrives_last(unsigned* counter, unsigned expected) {
  __syncthreads();  // thread 0 vouches for the writes of the whole block
  bool last = false;
  if (threadIdx.x == 0) {
#ifdef PYDL_EMULATED
    last = arrives_last(counter, expected);
#else
    unsigned before;
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(expected - 1) : "memory");
    last = before == expected - 1;
#endif
  }
  return __syncthreads_or(last);
}

}  // namespace pydl::cuda
