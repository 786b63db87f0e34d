// One SIMD register of `real`, for whichever instruction set this copy is compiled for.
#pragma once

#include <utility>

#include "cpu/backend.h"

#if defined(__x86_64__)
// GCC 12 mistakes the deliberately undefined operands of these intrinsics for uninitialised ones.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#if defined(__AVX2__)
#include <immintrin.h>
#else
#include <emmintrin.h>
#endif
#pragma GCC diagnostic pop
#else
#include <arm_neon.h>
#endif

// Follows the parameters of a lambda that must be inlined, so that its vectors stay in registers.
#define PYDL_LAMBDA __attribute__((always_inline))

namespace pydl::cpu::PYDL_COPY {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__x86_64__)
inline constexpr int kVectorBytes = 16, kRegisters = 16;
#else
inline constexpr int kVectorBytes = 16, kRegisters = 32;
#endif
inline constexpr int kLanes = kVectorBytes / sizeof(real);
inline constexpr int64_t kLine = 64 / sizeof(real);  // elements in a cache line
inline constexpr bool kSingle = sizeof(real) == 4;

typedef real Native __attribute__((vector_size(kVectorBytes)));
typedef real UnalignedNative __attribute__((vector_size(kVectorBytes), aligned(sizeof(real)), may_alias));
using NativeBits = decltype(Native{} < Native{});  // signed integers as wide as `real`

// A condition for each lane.
struct Mask {
#if defined(__AVX512F__)
  __mmask16 raw;
  static PYDL_INLINE Mask first(int64_t n) { return {static_cast<__mmask16>((1u << n) - 1)}; }
#else
  NativeBits raw;
  static PYDL_INLINE Mask first(int64_t n) {
    using Lane = std::conditional_t<kSingle, int32_t, int64_t>;
    static constexpr Lane kRamp[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
    Mask mask;
    __builtin_memcpy(&mask.raw, kRamp + 8 - n, kVectorBytes);
    return mask;
  }
#endif
};

#if defined(__AVX512F__)
PYDL_INLINE Mask operator&(Mask a, Mask b) { return {_kand_mask16(a.raw, b.raw)}; }
PYDL_INLINE Mask operator|(Mask a, Mask b) { return {_kor_mask16(a.raw, b.raw)}; }
PYDL_INLINE Mask operator~(Mask a) { return {_knot_mask16(a.raw)}; }
#else
PYDL_INLINE Mask operator&(Mask a, Mask b) { return {a.raw & b.raw}; }
PYDL_INLINE Mask operator|(Mask a, Mask b) { return {a.raw | b.raw}; }
PYDL_INLINE Mask operator~(Mask a) { return {~a.raw}; }
#endif

PYDL_INLINE bool any(Mask mask) {
#if defined(__AVX512F__)
  return mask.raw != 0;
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)mask.raw) != 0;
#elif defined(__x86_64__)
  return _mm_movemask_ps((__m128)mask.raw) != 0;
#else
  return vmaxvq_u32((uint32x4_t)mask.raw) != 0;
#endif
}

struct Vec {
  Native raw;

  Vec() = default;
  PYDL_INLINE Vec(Native value) : raw(value) {}
  // Subtracting zero is the one way to broadcast that keeps -0 and costs nothing.
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  PYDL_INLINE explicit Vec(Number value) : raw(static_cast<real>(value) - Native{}) {}

  static PYDL_INLINE Vec load(const real* p) { return Native(*reinterpret_cast<const UnalignedNative*>(p)); }
  PYDL_INLINE void store(real* p) const { *reinterpret_cast<UnalignedNative*>(p) = raw; }

  // The first n lanes, 0 <= n <= kLanes. The others load as zero, and their memory is not touched.
  static PYDL_INLINE Vec load(const real* p, int64_t n) {
    if (__builtin_constant_p(n) && n == kLanes) return load(p);
#if defined(__AVX512F__)
    return Native(_mm512_maskz_loadu_ps(Mask::first(n).raw, p));
#elif defined(__AVX2__)
    return Native(_mm256_maskload_ps(p, (__m256i)Mask::first(n).raw));
#else
    if (n == kLanes) return load(p);
    Native value{};
    for (int i = 0; i < kLanes - 1; ++i)
      if (i < n) value[i] = p[i];
    return value;
#endif
  }
  PYDL_INLINE void store(real* p, int64_t n) const {
    if (__builtin_constant_p(n) && n == kLanes) return store(p);
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(p, Mask::first(n).raw, raw);
#elif defined(__AVX2__)
    // AVX2's masked store takes tens of cycles on AMD.
    if (n == kLanes) return store(p);
    __m128 part = _mm256_castps256_ps128(raw);
    if (n & 4) _mm_storeu_ps(p, part), part = _mm256_extractf128_ps(raw, 1), p += 4;
    if (n & 2) _mm_storeu_si64(p, _mm_castps_si128(part)), part = _mm_movehl_ps(part, part), p += 2;
    if (n & 1) _mm_store_ss(p, part);
#else
    if (n == kLanes) return store(p);
    for (int i = 0; i < kLanes - 1; ++i)
      if (i < n) p[i] = raw[i];
#endif
  }

  PYDL_INLINE real operator[](int lane) const { return raw[lane]; }
};

PYDL_INLINE Vec operator+(Vec a, Vec b) { return a.raw + b.raw; }
PYDL_INLINE Vec operator-(Vec a, Vec b) { return a.raw - b.raw; }
PYDL_INLINE Vec operator*(Vec a, Vec b) { return a.raw * b.raw; }
PYDL_INLINE Vec operator/(Vec a, Vec b) { return a.raw / b.raw; }
PYDL_INLINE Vec operator-(Vec a) { return -a.raw; }
PYDL_INLINE Vec& operator+=(Vec& a, Vec b) { return a = a + b; }
PYDL_INLINE Vec& operator-=(Vec& a, Vec b) { return a = a - b; }
PYDL_INLINE Vec& operator*=(Vec& a, Vec b) { return a = a * b; }

// a * b + c, rounded once where the instruction set can.
PYDL_INLINE Vec fma(Vec a, Vec b, Vec c) {
#if defined(__AVX512F__)
  return Native(_mm512_fmadd_ps(a.raw, b.raw, c.raw));
#elif defined(__AVX2__)
  return Native(_mm256_fmadd_ps(a.raw, b.raw, c.raw));
#elif defined(__x86_64__)
  return a.raw * b.raw + c.raw;
#else
  if constexpr (kSingle) return (Native)vfmaq_f32((float32x4_t)c.raw, (float32x4_t)a.raw, (float32x4_t)b.raw);
  return (Native)vfmaq_f64((float64x2_t)c.raw, (float64x2_t)a.raw, (float64x2_t)b.raw);
#endif
}

#if defined(__AVX512F__)
PYDL_INLINE Mask operator<(Vec a, Vec b) { return {_mm512_cmp_ps_mask(a.raw, b.raw, _CMP_LT_OQ)}; }
PYDL_INLINE Mask operator<=(Vec a, Vec b) { return {_mm512_cmp_ps_mask(a.raw, b.raw, _CMP_LE_OQ)}; }
PYDL_INLINE Mask operator==(Vec a, Vec b) { return {_mm512_cmp_ps_mask(a.raw, b.raw, _CMP_EQ_OQ)}; }
PYDL_INLINE Mask operator!=(Vec a, Vec b) { return {_mm512_cmp_ps_mask(a.raw, b.raw, _CMP_NEQ_UQ)}; }
PYDL_INLINE Vec select(Mask mask, Vec a, Vec b) { return Native(_mm512_mask_blend_ps(mask.raw, b.raw, a.raw)); }
#else
PYDL_INLINE Mask operator<(Vec a, Vec b) { return {a.raw < b.raw}; }
PYDL_INLINE Mask operator<=(Vec a, Vec b) { return {a.raw <= b.raw}; }
PYDL_INLINE Mask operator==(Vec a, Vec b) { return {a.raw == b.raw}; }
PYDL_INLINE Mask operator!=(Vec a, Vec b) { return {a.raw != b.raw}; }
PYDL_INLINE Vec select(Mask mask, Vec a, Vec b) {
#if defined(__AVX2__)
  return Native(_mm256_blendv_ps(b.raw, a.raw, (__m256)mask.raw));
#else
  return (Native)((mask.raw & (NativeBits)a.raw) | (~mask.raw & (NativeBits)b.raw));
#endif
}
#endif
PYDL_INLINE Mask operator>(Vec a, Vec b) { return b < a; }
PYDL_INLINE Mask operator>=(Vec a, Vec b) { return b <= a; }

// The larger and the smaller value; b if either is NaN.
PYDL_INLINE Vec max(Vec a, Vec b) {
#if defined(__AVX512F__)
  return Native(_mm512_max_ps(a.raw, b.raw));
#elif defined(__AVX2__)
  return Native(_mm256_max_ps(a.raw, b.raw));
#elif defined(__x86_64__)
  if constexpr (kSingle) return (Native)_mm_max_ps((__m128)a.raw, (__m128)b.raw);
  return (Native)_mm_max_pd((__m128d)a.raw, (__m128d)b.raw);
#else
  return select(a > b, a, b);
#endif
}
PYDL_INLINE Vec min(Vec a, Vec b) {
#if defined(__AVX512F__)
  return Native(_mm512_min_ps(a.raw, b.raw));
#elif defined(__AVX2__)
  return Native(_mm256_min_ps(a.raw, b.raw));
#elif defined(__x86_64__)
  if constexpr (kSingle) return (Native)_mm_min_ps((__m128)a.raw, (__m128)b.raw);
  return (Native)_mm_min_pd((__m128d)a.raw, (__m128d)b.raw);
#else
  return select(a < b, a, b);
#endif
}

// Lane i of the result is lane Pick::at(i) of a and b laid end to end.
template <class Pick, int... kIndex>
PYDL_INLINE Vec shuffle(Vec a, Vec b, std::integer_sequence<int, kIndex...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a.raw, b.raw, Pick::at(kIndex)...);
#else
  constexpr NativeBits kPicks{Pick::at(kIndex)...};
  return __builtin_shuffle(a.raw, b.raw, kPicks);
#endif
}
template <class Pick>
PYDL_INLINE Vec shuffle(Vec a, Vec b) {
  return shuffle<Pick>(a, b, std::make_integer_sequence<int, kLanes>{});
}

namespace picks {
template <int kStep>
struct Partner {
  static constexpr int at(int i) { return i ^ kStep; }
};
// Interleaves the lower or upper pairs of each group of four lanes.
template <int kUpper>
struct Zip {
  static constexpr int at(int i) { return (i & ~3) + 2 * kUpper + (i >> 1 & 1) + (i & 1) * kLanes; }
};
// Interleaves the even or odd blocks of kStep lanes.
template <int kStep, int kOdd>
struct Blocks {
  static constexpr int at(int i) { return (i & ~kStep) + kOdd * kStep + (i & kStep ? kLanes : 0); }
};
// The even lanes of the first vector, then the odd lanes of the one that starts at lane kSecond.
template <int kSecond>
struct EvenThenOdd {
  static constexpr int at(int i) { return 2 * i < kLanes ? 2 * i : 2 * i - kLanes + 1 + kSecond; }
};
struct Alternate {
  static constexpr int at(int i) { return i + (i & 1) * kLanes; }
};
}  // namespace picks

// The even lanes of a, then the odd lanes of b.
PYDL_INLINE Vec even_then_odd(Vec a, Vec b) {
  if constexpr (kLanes != 8) return shuffle<picks::EvenThenOdd<kLanes>>(a, b);
  const Vec mixed = shuffle<picks::Alternate>(a, b);  // AVX2 can permute only one vector at a time
  return shuffle<picks::EvenThenOdd<0>>(mixed, mixed);
}

// Every lane of the result is `op` over all lanes.
template <int kStep = kLanes / 2, class Op>
PYDL_INLINE Vec across(Vec v, const Op& op) {
  v = op(v, shuffle<picks::Partner<kStep>>(v, v));
  if constexpr (kStep > 1) return across<kStep / 2>(v, op);
  return v;
}
PYDL_INLINE Vec sum_across(Vec v) {
  return across(v, [](Vec a, Vec b) PYDL_LAMBDA { return a + b; });
}
PYDL_INLINE real reduce_sum(Vec v) { return sum_across(v)[0]; }

template <int kStep>
PYDL_INLINE void transpose_blocks(Vec (&rows)[kLanes]) {
  if constexpr (kStep < kLanes) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      if (i & kStep) continue;
      const Vec a = rows[i], b = rows[i | kStep];
      rows[i] = shuffle<picks::Blocks<kStep, 0>>(a, b);
      rows[i | kStep] = shuffle<picks::Blocks<kStep, 1>>(a, b);
    }
    transpose_blocks<2 * kStep>(rows);
  }
}

template <int kCount>
PYDL_INLINE void transpose(Vec (&rows)[kCount]) {
  if constexpr (kCount < 4) {
    transpose_blocks<1>(rows);
  } else {
    using Low = picks::Zip<0 * kCount>;
    using High = picks::Zip<kCount / kLanes>;
#pragma GCC unroll 4
    for (int i = 0; i < kLanes; i += 4) {
      const Vec a = shuffle<Low>(rows[i], rows[i + 2]), b = shuffle<High>(rows[i], rows[i + 2]);
      const Vec c = shuffle<Low>(rows[i + 1], rows[i + 3]), d = shuffle<High>(rows[i + 1], rows[i + 3]);
      rows[i] = shuffle<Low>(a, c), rows[i + 1] = shuffle<High>(a, c);
      rows[i + 2] = shuffle<Low>(b, d), rows[i + 3] = shuffle<High>(b, d);
    }
    transpose_blocks<4>(rows);
  }
}

// Calls body(i, n) for the vectors of [0, count): n is the constant kLanes for all but a last, partial one.
template <class Body>
PYDL_INLINE void for_vectors(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, int64_t{kLanes});
  if (i < count) body(i, count - i);
}

}  // namespace pydl::cpu::PYDL_COPY
