// Inline PTX for quick arithmetic. Each instruction has a body for the emulator and one for the card.
#pragma once

#include "cuda/ptx.cuh"

namespace pydl::cuda::ptx {

// Both are within two units in the last place, and take denormal numbers for zero.
__device__ __forceinline__ float exp2(float x) {
#ifdef PYDL_EMULATED
  x = exp2f(x);
#else
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
#endif
  return x;
}

__device__ __forceinline__ float reciprocal(float x) {
#ifdef PYDL_EMULATED
  x = 1 / x;
#else
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
#endif
  return x;
}

// The rest needs sm_80. This tells whether code is compiled for such a card.
__device__ __forceinline__ constexpr bool has_half() {
#if defined(PYDL_EMULATED) || __CUDA_ARCH__ >= 800
  return true;
#else
  return false;
#endif
}

// Rounds two numbers to float16, ties to even, and packs them.
__device__ __forceinline__ uint32_t to_half_pair([[maybe_unused]] float low, [[maybe_unused]] float high) {
  uint32_t bits = 0;
#if defined(PYDL_EMULATED)
  const auto round = [](float x) -> uint32_t {
    const float size = fabsf(x);
    const uint32_t sign = __float_as_uint(x) >> 31 << 15, exact = __float_as_uint(size);
    if (x != x) return 0x7fff;
    if (size >= 65520) return sign | 0x7c00;
    if (size < 0x1p-14f) return sign | static_cast<uint32_t>(rintf(size * 0x1p24f));
    return sign | (exact - (112 << 23) + 0xfff + (exact >> 13 & 1)) >> 13;
  };
  bits = round(high) << 16 | round(low);
#elif __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
#endif
  return bits;
}

__device__ __forceinline__ float2 from_half_pair(uint32_t bits) {
#if defined(PYDL_EMULATED)
  const auto widen = [](uint32_t half) {
    const uint32_t size = half & 0x7fff, bias = size >= 0x7c00 ? 224 : 112;
    const float value = size < 0x400 ? size * 0x1p-24f : __uint_as_float((size << 13) + (bias << 23));
    return half & 0x8000 ? -value : value;
  };
  return make_float2(widen(bits), widen(bits >> 16));
#else
  float2 pair;
  asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
      : "=f"(pair.x), "=f"(pair.y)
      : "r"(bits));
  return pair;
#endif
}

// mma_bf16 for float16.
__device__ __forceinline__ void mma_half([[maybe_unused]] float (&c)[4], [[maybe_unused]] const uint4& a,
                                         [[maybe_unused]] const uint2& b) {
#if defined(PYDL_EMULATED)
  for (const bool high : {false, true}) {  // TF32 holds every float16
    const auto one = [&](uint32_t bits) { return __float_as_uint(from_half_pair(high ? bits >> 16 : bits).x); };
    mma_tf32(c, {one(a.x), one(a.y), one(a.z), one(a.w)}, {one(b.x), one(b.y)});
  }
#elif __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#endif
}

}  // namespace pydl::cuda::ptx
