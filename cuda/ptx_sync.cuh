// Inline PTX for threads that wait for each other. Each instruction has a body for the emulator and one for the card.
#pragma once

#include "cuda/device.cuh"

namespace pydl::cuda::ptx {

// Relaxed accesses to global memory. They go past the multiprocessor's cache and may meet each other. Each word is
// atomic by itself, and they order nothing else.
template <int kOffset>
__device__ __forceinline__ void load_relaxed_if(uint32_t wanted, uint4& words, const uint32_t* from) {
#ifdef PYDL_EMULATED
  if (wanted) words = __ldcg(reinterpret_cast<const uint4*>(from + kOffset));
#else
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4 + %6]; }"
               : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w)
               : "l"(from), "r"(wanted), "n"(4 * kOffset));
#endif
}

template <class Words>  // uint32_t or uint4
__device__ __forceinline__ void store_relaxed(Words* to, Words words) {
#ifdef PYDL_EMULATED
  atomicExch(to, words);
#else
  if constexpr (sizeof words == 4)
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(words));
  else
    asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words.x), "r"(words.y),
                 "r"(words.z), "r"(words.w));
#endif
}

// 1 if the last bit of any word is not that of `tag`. Left to itself, the compiler takes ten instructions.
__device__ __forceinline__ uint32_t last_bit_differs(const uint4& words, uint32_t tag) {
#ifdef PYDL_EMULATED
  return ((words.x ^ tag) | (words.y ^ tag) | (words.z ^ tag) | (words.w ^ tag)) & 1;
#else
  uint32_t differs;
  asm("{ .reg .b32 a, b; lop3.b32 a, %1, %2, %5, 0x7e; lop3.b32 b, %3, %4, %5, 0x7e; lop3.b32 %0, a, b, 1, 0xa8; }"
      : "=r"(differs)
      : "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(tag));
  return differs;
#endif
}

// Belongs in every loop that polls memory. The emulator runs other threads until test() holds; a card just spins.
template <class Test>
__device__ __forceinline__ void yield_until([[maybe_unused]] const Test& test) {
#ifdef PYDL_EMULATED
  ::emulator::wait_until(test);
#endif
}

// __syncthreads for a block whose warps reach it in different code.
__device__ __forceinline__ void sync_roles() {
#ifdef PYDL_EMULATED
  __syncthreads();
#else
  asm volatile("barrier.sync 1;" ::: "memory");
#endif
}

}  // namespace pydl::cuda::ptx
