// A 32-bit integer for each lane of a Vec: random bits, or positions.
#pragma once

#include "cpu/simd/vec.h"

namespace pydl::cpu::PYDL_COPY {

struct Words {
  typedef uint32_t Raw __attribute__((vector_size(4 * kLanes)));
  typedef int32_t Signed __attribute__((vector_size(4 * kLanes)));
  Raw raw;

  static PYDL_INLINE Words filled(uint32_t value) { return {value + Raw{}}; }
  static PYDL_INLINE Words counting_from(uint32_t first) {
    Raw ramp{};
    for (int i = 0; i < kLanes; ++i) ramp[i] = i;
    return {ramp + first};
  }

  // The first n lanes.
  PYDL_INLINE void store(int32_t* p, int64_t n) const {
    if constexpr (kSingle) {
      Vec same;
      __builtin_memcpy(&same, &raw, sizeof raw);
      same.store(reinterpret_cast<real*>(p), n);
    } else {
      for (int i = 0; i < n; ++i) p[i] = static_cast<int32_t>(raw[i]);
    }
  }

  // For values below 2^31.
  PYDL_INLINE Vec to_real() const { return __builtin_convertvector((Signed)raw, Native); }
};

PYDL_INLINE Words operator^(Words a, Words b) { return {a.raw ^ b.raw}; }
PYDL_INLINE Words operator^(Words a, uint32_t b) { return {a.raw ^ b}; }
PYDL_INLINE Words operator+(Words a, Words b) { return {a.raw + b.raw}; }
PYDL_INLINE Words operator>>(Words a, int shift) { return {a.raw >> shift}; }

PYDL_INLINE Words select(Mask mask, Words a, Words b) {
#if defined(__AVX512F__)
  return {(Words::Raw)_mm512_mask_blend_epi32(mask.raw, (__m512i)b.raw, (__m512i)a.raw)};
#elif defined(__AVX2__)
  return {(Words::Raw)select(mask, Vec((Native)a.raw), Vec((Native)b.raw)).raw};
#else
  const auto bits = __builtin_convertvector(mask.raw, Words::Raw);
  return {(a.raw & bits) | (b.raw & ~bits)};
#endif
}

// The two halves of each 64-bit product.
PYDL_INLINE void multiply_wide(Words a, uint32_t b, Words& high, Words& low) {
  using Raw = Words::Raw;
#if defined(__AVX512F__)
  const __m512i factor = _mm512_set1_epi64(b), even = _mm512_mul_epu32((__m512i)a.raw, factor);
  const __m512i odd = _mm512_mul_epu32(_mm512_shuffle_epi32((__m512i)a.raw, _MM_PERM_CDAB), factor);
  high.raw = (Raw)_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_CDAB);
  low.raw = (Raw)_mm512_mask_shuffle_epi32(even, 0xAAAA, odd, _MM_PERM_CDAB);
#elif defined(__AVX2__)
  const __m256i factor = _mm256_set1_epi64x(b), even = _mm256_mul_epu32((__m256i)a.raw, factor);
  const __m256i odd = _mm256_mul_epu32(_mm256_srli_epi64((__m256i)a.raw, 32), factor);
  high.raw = (Raw)_mm256_blend_epi32(_mm256_srli_epi64(even, 32), odd, 0xAA);
  low.raw = (Raw)_mm256_blend_epi32(even, _mm256_slli_epi64(odd, 32), 0xAA);
#else
  for (int i = 0; i < kLanes; ++i) high.raw[i] = static_cast<uint32_t>(static_cast<uint64_t>(a.raw[i]) * b >> 32);
  low.raw = Raw(a.raw * b);
#endif
}

}  // namespace pydl::cpu::PYDL_COPY
