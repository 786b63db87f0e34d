// The functions that the shared formulas call, on vectors. In float32 the common ones are minimax polynomials,
// good to a few ulp over the whole range; the rest, and float64, go lane by lane to the C library.
// A lane's result never depends on the other lanes.
#pragma once

#include <cmath>

#include "cpu/simd/vec.h"

namespace pydl::cpu::PYDL_COPY {

inline constexpr real kInfinity = __builtin_inff();
inline constexpr real kNan = __builtin_nanf("");

PYDL_INLINE NativeBits to_bits(Vec v) { return (NativeBits)v.raw; }
PYDL_INLINE Vec from_bits(NativeBits bits) { return (Native)bits; }

PYDL_INLINE Vec abs(Vec x) { return from_bits(to_bits(x) & ~to_bits(Vec(-0.0))); }
// x, negated where `sign` has its sign bit set.
PYDL_INLINE Vec times_sign(Vec x, Vec sign) { return from_bits(to_bits(x) ^ (to_bits(sign) & to_bits(Vec(-0.0)))); }

PYDL_INLINE Vec sqrt(Vec x) {
#if defined(__AVX512F__)
  return Native(_mm512_sqrt_ps(x.raw));
#elif defined(__AVX2__)
  return Native(_mm256_sqrt_ps(x.raw));
#elif defined(__x86_64__)
  return kSingle ? (Native)_mm_sqrt_ps((__m128)x.raw) : (Native)_mm_sqrt_pd((__m128d)x.raw);
#else
  return kSingle ? (Native)vsqrtq_f32((float32x4_t)x.raw) : (Native)vsqrtq_f64((float64x2_t)x.raw);
#endif
}

PYDL_INLINE Vec rint(Vec x) {
#if defined(__AVX512F__)
  return Native(_mm512_roundscale_ps(x.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
#elif defined(__AVX2__)
  return Native(_mm256_round_ps(x.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
#elif defined(__x86_64__)
  const Vec whole(kSingle ? 0x1p23 : 0x1p52);  // from here on, numbers have no fraction
  return select(abs(x) < whole, times_sign(abs(x) + whole - whole, x), x);
#else
  return kSingle ? (Native)vrndnq_f32((float32x4_t)x.raw) : (Native)vrndnq_f64((float64x2_t)x.raw);
#endif
}

PYDL_INLINE Vec floor(Vec x) {
  const Vec nearest = rint(x);
  return select(nearest > x, nearest - Vec(1), nearest);
}
PYDL_INLINE Vec ceil(Vec x) { return -floor(-x); }
PYDL_INLINE Vec trunc(Vec x) { return times_sign(floor(abs(x)), x); }

namespace detail {

using Unary32 = float (*)(float);
using Unary64 = double (*)(double);

__attribute__((noinline)) inline Vec each_lane(Vec x, Unary32 f32, Unary64 f64) {
  for (int i = 0; i < kLanes; ++i) x.raw[i] = kSingle ? f32(x[i]) : f64(x[i]);
  return x;
}

__attribute__((noinline)) inline Vec each_lane(Vec x, Vec y, float (*f32)(float, float),
                                               double (*f64)(double, double)) {
  for (int i = 0; i < kLanes; ++i) x.raw[i] = kSingle ? f32(x[i], y[i]) : f64(x[i], y[i]);
  return x;
}

// The coefficients start with the constant term.
template <class... Rest>
PYDL_INLINE Vec polynomial(Vec x, double constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0)
    return Vec(constant);
  else
    return fma(polynomial(x, rest...), x, Vec(constant));
}

inline constexpr double kLn2 = 0.6931471805599453, kLog2E = 1.4426950408889634, kHalfPi = 1.5707963267948966;
inline constexpr double kLn2High = 0x1.62ep-1;  // short, so that its product with an exponent is exact
inline constexpr double kRounder = 0x1.8p23;    // adding it leaves the nearest integer in the low bits

// exp(x) = 2^exponent * (1 + fraction)
struct Exponential {
  Vec exponent, fraction;
  NativeBits integer;  // the exponent again
};

PYDL_INLINE Exponential exponential(Vec x) {
  const Vec shifted = fma(x, Vec(kLog2E), Vec(kRounder)), n = shifted - Vec(kRounder);
  const Vec r = fma(n, Vec(kLn2High - kLn2), fma(n, Vec(-kLn2High), x));
  const Vec tail = polynomial(r, 0.49999997, 0.166665465, 0.0416674353, 0.00836625881, 0.00138706458);
  return {n, fma(tail, r * r, r), to_bits(shifted) - to_bits(Vec(kRounder))};
}

// For -126 <= n <= 127.
PYDL_INLINE Vec power_of_two(NativeBits n) { return from_bits((n + 127) << 23); }

// x = 2^exponent * (1 + fraction), with 1 + fraction within a factor of sqrt(2) of 1. x is positive and finite.
struct Split {
  Vec exponent, fraction;
};

PYDL_INLINE Split split(Vec x) {
  const Mask denormal = x < Vec(0x1p-126);
  const NativeBits bits = to_bits(select(denormal, x * Vec(0x1p23), x));
  const NativeBits n = ((bits & 0x7fffffff) - to_bits(Vec(0.70710678))) >> 23;
  const Vec exponent = __builtin_convertvector(n, Native);
  return {select(denormal, exponent - Vec(23), exponent), from_bits(bits - (n << 23)) - Vec(1)};
}

// log(x) * scale, where `high` is log(2) * scale cut short.
PYDL_INLINE Vec logarithm(Vec x, double scale, double high) {
  const auto [n, f] = split(x);
  const Vec tail = polynomial(f, -0.5, 0.333333313, -0.250008225, 0.200012505, -0.166233167, 0.142012626, -0.131601483,
                              0.12764892, -0.0763854906);
  const Vec small = fma(tail * (f * f), Vec(scale), n * Vec(kLn2 * scale - high));
  const Vec result = fma(n, Vec(high), fma(f, Vec(scale), small));
  const Vec edge = select(x == Vec(0), Vec(-kInfinity), select(x < Vec(0), Vec(kNan), x));
  return select((x > Vec(0)) & (x < Vec(kInfinity)), result, edge);
}

// Doubles for half of the lanes, which fill one register.
typedef double Wide __attribute__((vector_size(kVectorBytes)));
using WideBits = decltype(Wide{} < Wide{});

// f(a, b, c) in double precision.
template <class F>
PYDL_INLINE Vec in_double(Vec a, Vec b, Vec c, const F& f) {
  typedef double All __attribute__((vector_size(kLanes * sizeof(double))));
  constexpr int kParts = sizeof(All) / sizeof(Wide);
  const All all[3] = {__builtin_convertvector(a.raw, All), __builtin_convertvector(b.raw, All),
                      __builtin_convertvector(c.raw, All)};
  Wide parts[3][kParts];
  __builtin_memcpy(parts, all, sizeof all);
  for (int i = 0; i < kParts; ++i) parts[0][i] = f(parts[0][i], parts[1][i], parts[2][i]);
  All result;
  __builtin_memcpy(&result, parts[0], sizeof result);
  return __builtin_convertvector(result, Native);
}

struct SineCosine {
  Vec sine, cosine;
};

inline constexpr double kLargestAngle = 1e6;

// For |x| <= kLargestAngle. The multiple of pi / 2 is taken off in double, which keeps the zeros accurate.
PYDL_INLINE SineCosine sine_cosine(Vec x) {
  const Vec shifted = fma(abs(x), Vec(0.6366197723675814), Vec(kRounder));
  const Vec r = in_double(abs(x), shifted - Vec(kRounder), x, [](Wide angle, Wide n, Wide) PYDL_LAMBDA {
    return angle - n * 0x1.921fb544p0 - n * 0x1.0b4611a626331p-34;
  });
  const Vec s = r * r;
  const Vec sine = fma(polynomial(s, -0.166666552, 0.00833218824, -0.00019517995), s * r, r);
  const Vec cosine = polynomial(s, 1, -0.5, 0.0416666456, -0.00138873013, 2.4430663e-05);
  const NativeBits quadrant = to_bits(shifted);
  const Mask odd = from_bits((quadrant & 1) << 30) > Vec(0);
  return {times_sign(times_sign(select(odd, cosine, sine), from_bits(quadrant << 30)), x),
          times_sign(select(odd, sine, cosine), from_bits((quadrant + 1) << 30))};
}

PYDL_INLINE Vec mend_large_angles(Vec result, Vec x, Unary32 f32, Unary64 f64) {
  const Mask large = abs(x) > Vec(kLargestAngle);
  return __builtin_expect(any(large), 0) ? select(large, each_lane(x, f32, f64), result) : result;
}

// atan(y / x) for y, x >= 0.
PYDL_INLINE Vec angle(Vec y, Vec x) {
  const Mask steep = y > x;
  const Vec t = select(steep, x, y) / select(steep, y, x), s = t * t;
  const Vec flat = fma(polynomial(s, -0.333331674, 0.199941471, -0.142142847, 0.106792226, -0.0758115426, 0.0435600914,
                                  -0.0165850837, 0.00297553698),
                       s * t, t);
  return select(steep, Vec(kHalfPi) - (flat - Vec(kHalfPi - static_cast<float>(kHalfPi))), flat);
}

// For sinh and cosh, which are finite a little further than exp is.
PYDL_INLINE Vec mend_overflow(Vec result, Vec magnitude) {
  const Mask large = magnitude > Vec(88);
  return __builtin_expect(any(large), 0) ? select(large, each_lane(magnitude, ::coshf, ::cosh), result) : result;
}

// (2^n * (1 + f))^y, by way of logarithms in double. The terms are paired, since latency is what limits it.
PYDL_INLINE Wide wide_power(Wide n, Wide f, Wide y) {
  const Wide t = f / (f + 2), s = t * t, ss = s * s;
  const Wide ratio = (1 + s * (1. / 3)) + ss * ((1. / 5 + s * (1. / 7)) + ss * (1. / 9 + s * (1. / 11)));
  const Wide z = y * n + (y * (2 * kLog2E) * t) * ratio;
  const Wide shifted = z + 0x1.8p52, r = (z - (shifted - 0x1.8p52)) * kLn2, rr = r * r;
  const Wide low = (1 + r) + rr * (1. / 2 + r * (1. / 6));
  const Wide high = (1. / 24 + r * (1. / 120)) + rr * (1. / 720 + r * (1. / 5040) + rr * (1. / 40320));
  const Wide result = (low + (rr * rr) * high) * (Wide)(((WideBits)shifted + 1023) << 52);
  return z > 200 ? __builtin_inf() - Wide{} : z < -200 ? Wide{} : result;
}

}  // namespace detail

PYDL_INLINE Vec exp(Vec x) {
  if constexpr (!kSingle) return detail::each_lane(x, ::expf, ::exp);
  const detail::Exponential e = detail::exponential(min(Vec(89), max(Vec(-104), x)));
#if defined(__AVX512F__)
  return Native(_mm512_scalef_ps((Vec(1) + e.fraction).raw, e.exponent.raw));
#else
  const NativeBits half = e.integer >> 1;  // two steps reach denormals and infinity
  return (Vec(1) + e.fraction) * detail::power_of_two(half) * detail::power_of_two(e.integer - half);
#endif
}

// A cheaper exp for x <= 0 or NaN, as in a softmax. Results below the normal numbers may be 0.
PYDL_INLINE Vec exp_nonpositive(Vec x) {
  using namespace detail;
  if constexpr (!kSingle) return exp(x);
  x = max(Vec(-88), x);
  constexpr double kBiased = kRounder + 127;  // leaves the bits of 2^n, short of a shift
  const Vec shifted = fma(x, Vec(kLog2E), Vec(kBiased)), n = shifted - Vec(kBiased);
  const Vec r = fma(n, Vec(kLn2High - kLn2), fma(n, Vec(-kLn2High), x));
  return polynomial(r, 1, 0.999999702, 0.499991477, 0.166676491, 0.0418981574, 0.00828961935) *
         from_bits(to_bits(shifted) << 23);
}

PYDL_INLINE Vec expm1(Vec x) {
  if constexpr (!kSingle) return detail::each_lane(x, ::expm1f, ::expm1);
  const detail::Exponential e = detail::exponential(min(Vec(89), max(Vec(-20), x)));
  const Vec half = detail::power_of_two(e.integer - 1);  // the whole power could overflow
  return select(abs(x) < Vec(0x1p-30), x, Vec(2) * fma(half, e.fraction, half - Vec(0.5)));
}

PYDL_INLINE Vec tanh(Vec x) {
  if constexpr (!kSingle) return detail::each_lane(x, ::tanhf, ::tanh);
  const detail::Exponential e = detail::exponential(min(Vec(20), Vec(2) * abs(x)));
  const Vec power = detail::power_of_two(e.integer), t = fma(power, e.fraction, power - Vec(1));
  return times_sign(t / (t + Vec(2)), x);
}

PYDL_INLINE Vec log(Vec x) {
  return kSingle ? detail::logarithm(x, 1, detail::kLn2High) : detail::each_lane(x, ::logf, ::log);
}
PYDL_INLINE Vec log2(Vec x) {
  return kSingle ? detail::logarithm(x, detail::kLog2E, 1) : detail::each_lane(x, ::log2f, ::log2);
}
PYDL_INLINE Vec log10(Vec x) {
  return kSingle ? detail::logarithm(x, 0.4342944819032518, 0x1.344p-2) : detail::each_lane(x, ::log10f, ::log10);
}

PYDL_INLINE Vec log1p(Vec x) {
  if constexpr (!kSingle) return detail::each_lane(x, ::log1pf, ::log1p);
  const Vec sum = Vec(1) + x, lost = (x - (sum - Vec(1))) / sum;
  return select(sum == Vec(1), x, log(sum) + select(lost == lost, lost, Vec(0)));
}

PYDL_INLINE Vec erf(Vec x) {
  if constexpr (!kSingle) return detail::each_lane(x, ::erff, ::erf);
  const Vec a = min(Vec(4), abs(x));
  const Vec near = detail::polynomial(a * a, 0.128379166, -0.376126289, 0.112836182, -0.026855126, 0.00519073382,
                                      -0.000803076138, 7.92036808e-05);
  const detail::Exponential far =
      detail::exponential(a * detail::polynomial(a, -1.12869716, -0.634958327, -0.106549017, 0.024025403,
                                                 -0.00376459584, 0.000352313131, -1.41316605e-05));
  const Vec power = detail::power_of_two(far.integer);
  return times_sign(select(a >= Vec(1), Vec(1) - fma(power, far.fraction, power), fma(near, a, a)), x);
}

PYDL_INLINE Vec sin(Vec x) {
  if constexpr (!kSingle) return detail::each_lane(x, ::sinf, ::sin);
  return detail::mend_large_angles(detail::sine_cosine(x).sine, x, ::sinf, ::sin);
}
PYDL_INLINE Vec cos(Vec x) {
  if constexpr (!kSingle) return detail::each_lane(x, ::cosf, ::cos);
  return detail::mend_large_angles(detail::sine_cosine(x).cosine, x, ::cosf, ::cos);
}
PYDL_INLINE Vec tan(Vec x) {
  if constexpr (!kSingle) return detail::each_lane(x, ::tanf, ::tan);
  const auto [sine, cosine] = detail::sine_cosine(x);
  return detail::mend_large_angles(sine / cosine, x, ::tanf, ::tan);
}

PYDL_INLINE Vec pow(Vec x, Vec y) {
  if constexpr (!kSingle) return detail::each_lane(x, y, ::powf, ::pow);
  const auto [n, f] = detail::split(abs(x));
  Vec result = detail::in_double(n, f, y, detail::wide_power);
  if (!any(~((x > Vec(0)) & (x < Vec(kInfinity)) & (abs(y) < Vec(kInfinity))))) return result;
  result = select(x == Vec(0), select(y > Vec(0), Vec(0), select(y < Vec(0), Vec(kInfinity), Vec(1))), result);
  const Mask whole = rint(y) == y, odd = whole & (rint(y * Vec(0.5)) * Vec(2) != y);
  result = select((x < Vec(0)) & ~whole, Vec(kNan), select(odd, times_sign(result, x), result));
  const Mask special = ~((abs(x) < Vec(kInfinity)) & (abs(y) < Vec(kInfinity)));
  return __builtin_expect(any(special), 0) ? select(special, detail::each_lane(x, y, ::powf, ::pow), result) : result;
}

PYDL_INLINE Vec atan(Vec x) {
  return kSingle ? times_sign(detail::angle(abs(x), Vec(1)), x) : detail::each_lane(x, ::atanf, ::atan);
}
PYDL_INLINE Vec asin(Vec x) {
  if constexpr (!kSingle) return detail::each_lane(x, ::asinf, ::asin);
  return times_sign(detail::angle(abs(x), sqrt((Vec(1) - x) * (Vec(1) + x))), x);
}
PYDL_INLINE Vec acos(Vec x) {
  if constexpr (!kSingle) return detail::each_lane(x, ::acosf, ::acos);
  const Vec acute = detail::angle(sqrt((Vec(1) - x) * (Vec(1) + x)), abs(x));
  return select(x < Vec(0), Vec(2 * detail::kHalfPi) - acute, acute);
}

PYDL_INLINE Vec sinh(Vec x) {
  if constexpr (!kSingle) return detail::each_lane(x, ::sinhf, ::sinh);
  const Vec a = abs(x), t = expm1(a), half = Vec(0.5) * (t + t / (t + Vec(1)));
  return times_sign(detail::mend_overflow(half, a), x);
}
PYDL_INLINE Vec cosh(Vec x) {
  if constexpr (!kSingle) return detail::each_lane(x, ::coshf, ::cosh);
  const Vec a = abs(x), e = exp(a);
  return detail::mend_overflow(fma(Vec(0.5), e, Vec(0.5) / e), a);
}

// Exact: the quotient is off by less than one, and double holds its product with the divisor.
PYDL_INLINE Vec fmod(Vec x, Vec y) {
  using detail::Wide;
  if constexpr (!kSingle) return detail::each_lane(x, y, ::fmodf, ::fmod);
  const Vec quotient = rint(abs(x / y));
  const Vec rest = detail::in_double(abs(x), quotient, abs(y), [](Wide a, Wide q, Wide b) PYDL_LAMBDA {
    const Wide r = a - q * b;
    return r < 0 ? r + b : r;
  });
  const Vec result = times_sign(rest, x);
  const Mask special = ~((quotient < Vec(0x1p22)) & (abs(y) < Vec(kInfinity)));
  return __builtin_expect(any(special), 0) ? select(special, detail::each_lane(x, y, ::fmodf, ::fmod), result) : result;
}

}  // namespace pydl::cpu::PYDL_COPY
