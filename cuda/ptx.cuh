// All inline PTX. Each instruction has a body for the emulator and one for the card.
#pragma once

#include "cuda/device.cuh"

namespace pydl::cuda::ptx {

// Starts copying one `T` (float or float4) from global to shared memory, or zeros unless `valid`. `from` must be
// aligned either way, but is then not read. Cards before sm_80 copy at once.
template <class T>
__device__ __forceinline__ void copy_async(float* to, const float* from, bool valid) {
  [[maybe_unused]] const int bytes = valid ? sizeof(T) : 0;
#if defined(PYDL_EMULATED)
  if (::emulator::architecture() >= 80) return ::emulator::copy_async(to, from, sizeof(T), bytes);
#endif
#if __CUDA_ARCH__ >= 800
  const uint32_t shared = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  const size_t global = __cvta_generic_to_global(from);
  if constexpr (sizeof(T) == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(global), "r"(bytes) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared), "l"(global), "r"(bytes) : "memory");
#else
  *reinterpret_cast<T*>(to) = valid ? __ldg(reinterpret_cast<const T*>(from)) : T{};
#endif
}

// Closes the group of this thread's copies since the last one.
__device__ __forceinline__ void commit_copies() {
#if defined(PYDL_EMULATED)
  ::emulator::commit_copies();
#elif __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's latest kLeft groups. Other threads see the data only after a barrier.
template <int kLeft>
__device__ __forceinline__ void wait_copies() {
#if defined(PYDL_EMULATED)
  ::emulator::wait_copies(kLeft);
#elif __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kLeft) : "memory");
#endif
}

// The rest needs sm_80.

// Rounds two numbers to 7 bits of fraction, ties to even, and packs them.
__device__ __forceinline__ uint32_t to_bf16_pair([[maybe_unused]] float low, [[maybe_unused]] float high) {
  uint32_t bits = 0;
#if defined(PYDL_EMULATED)
  const auto round = [](float x) {
    const uint32_t exact = __float_as_uint(x);
    return x != x ? 0x7fff : (exact + 0x7fff + (exact >> 16 & 1)) >> 16;
  };
  bits = round(high) << 16 | round(low);
#elif __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
#endif
  return bits;
}

// A whole warp computes c [16, 8] += a [16, 8] * b [8, 8], ignoring the low 13 bits of a and b. Lane 4 * g + t has
//   a = (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4)
//   b = (t, g), (t + 4, g)
//   c = (g, 2 * t), (g, 2 * t + 1), (g + 8, 2 * t), (g + 8, 2 * t + 1)
__device__ __forceinline__ void mma_tf32(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
#if defined(PYDL_EMULATED)
  ::emulator::mma_tf32(c, a, b);
#elif __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#endif
}

// The same with a depth of 16: each register of a and b is a pair of neighbours along it.
__device__ __forceinline__ void mma_bf16(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
#if defined(PYDL_EMULATED)
  ::emulator::mma_bf16(c, a, b);
#elif __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#endif
}

}  // namespace pydl::cuda::ptx
