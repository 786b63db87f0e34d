// What only the formulas of Map need on vectors, beside math.h.
#pragma once

#include "cpu/simd/math.h"

namespace pydl::cpu::PYDL_COPY {

PYDL_INLINE real first_lane(Vec x) { return x[0]; }
PYDL_INLINE Vec at_most(Vec x, Vec limit) { return min(limit, x); }

PYDL_INLINE Vec exp2(Vec x) {
  using namespace detail;
  if constexpr (!kSingle) return each_lane(x, ::exp2f, ::exp2);
  x = min(Vec(129), max(Vec(-151), x));
  const Vec shifted = x + Vec(kRounder), n = shifted - Vec(kRounder);
  const Vec y =
      polynomial(x - n, 1, 0.693147182, 0.240226477, 0.0555035956, 0.00961849932, 0.00133909716, 0.000153293324);
#if defined(__AVX512F__)
  return Native(_mm512_scalef_ps(y.raw, n.raw));
#else
  const NativeBits whole = to_bits(shifted) - to_bits(Vec(kRounder)), half = whole >> 1;
  return y * power_of_two(half) * power_of_two(whole - half);
#endif
}

#if defined(__AVX512F__)
// One step of Newton's method brings the estimate within an ulp. At 0 and infinity, where it gives NaN, none is needed.
PYDL_INLINE Vec reciprocal_root(Vec x) {
  const Vec estimate = Native(_mm512_rsqrt14_ps(x.raw));
  const Vec better = fma(fma(-x * estimate, estimate, Vec(1)), Vec(0.5) * estimate, estimate);
  return select(better == better, better, estimate);
}
#endif

// The formulas call these two only in float64.
PYDL_INLINE Vec erfc(Vec x) { return detail::each_lane(x, ::erfcf, ::erfc); }

PYDL_INLINE Vec lgamma(Vec x) {
  int sign;  // which plain lgamma would store in a variable that the threads share
  for (int i = 0; i < kLanes; ++i) x.raw[i] = static_cast<real>(::lgamma_r(x[i], &sign));
  return x;
}

}  // namespace pydl::cpu::PYDL_COPY
