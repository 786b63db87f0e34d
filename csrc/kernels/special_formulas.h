// The error and gamma functions and their kin, for both devices. The polynomials are minimax fits for float32; float64
// goes to the C library, or takes more terms of a series.
#pragma once

#include "kernels/elementwise_formulas.h"

namespace pydl::formula {

// These have overloads for vectors in cpu/simd/map_math.h.
PYDL_INLINE float first_lane(float x) { return x; }
PYDL_INLINE bool any(bool condition) { return condition; }
PYDL_INLINE float at_most(float x, float limit) { return x > limit ? limit : x; }  // a NaN stays

template <class T>
inline constexpr bool kDouble = sizeof(first_lane(T{})) == 8;

// A parameter, which is the same in all lanes.
template <class T>
PYDL_INLINE int whole_number(T parameter) {
  return static_cast<int>(first_lane(parameter));
}

// For a power of at least 1.
template <class T>
PYDL_INLINE T whole_power(T x, int power) {
  T result = x;
  for (; power > 1; --power) result = result * x;
  return result;
}

template <class T>
PYDL_INLINE T series(T, double constant) {
  return T(constant);
}

// The coefficients start with the constant term. Taking them in pairs halves the chain of dependent operations.
template <class T, class... Rest>
PYDL_INLINE T series(T x, double constant, double linear, Rest... rest) {
  const T low = T(constant) + T(linear) * x;
  if constexpr (sizeof...(rest) == 0)
    return low;
  else
    return low + (x * x) * series(x, rest...);
}

// log(1 + x) for 0 <= x <= 1.
template <class T>
PYDL_INLINE T log1p_fraction(T x) {
  if constexpr (kDouble<T>) return log1p(x);
  return x + (x * x) * series(x, -0.499999315, 0.333304763, -0.249582484, 0.196937606, -0.153509095, 0.106732912,
                              -0.0575954467, 0.0201690476, -0.00331081054);
}

// log(1 + exp(x)) for x <= 0.
template <class T>
PYDL_INLINE T log1p_exp(T x) {
  return log1p_fraction(exp(x));
}

template <class T>
PYDL_INLINE T normal_cdf(T x) {
  if constexpr (kDouble<T>) return T(0.5) + T(0.5) * erf(x * T(0.70710678118654752));
  const T tail = exp2(series(at_most(abs(x), T(12)), -1, -1.15110517, -0.459208518, -0.0524952412, 0.00706209894,
                             -0.000135940194, -0.000186588892, 3.9463237e-05, -2.84203384e-06));
  return select(x > T(0), T(1) - tail, tail);
}

template <class T>
PYDL_INLINE T erf_complement(T x) {
  if constexpr (kDouble<T>) {
    return erfc(x);
  } else {
    // `high` has at most 12 bits, so its square is exact, and a^2 = high^2 + rest.
    const T a = at_most(abs(x), T(10.2)), high = rint(a * T(256)) * T(1. / 256), rest = (a - high) * (a + high);
    const T u = T(1) / (T(1) + T(0.5) * a), w = T(0.5) * a * u;
    const T scaled = T(1) + w * series(w, -1.25675571, 0.486377507, 0.213174552, -0.109039456, -0.0562309399,
                                       -0.0835725814, 0.111943409, -0.0112594897, -0.012572214);
    const T tail = u * scaled * series(rest, 1, -1, 0.5, -1. / 6, 1. / 24) * exp(-high * high);
    return select(x < T(0), T(2) - tail, tail);
  }
}

template <class T>
PYDL_INLINE T erf_inverse(T x) {
  const T a = abs(x), w = -log((T(1) - a) * (T(1) + a));
  T y = a * series(w, 0.886226892, 0.23201482, 0.011542799, -0.0023213157, -0.000141725453, 5.32618214e-05,
                   8.87924045e-07, -1.33833998e-06, 1.50447732e-07, -5.55166713e-09);
  if (any(w > T(5))) {
    const T root = sqrt(w);
    const T ratio = series(T(1) / root - T(0.3125), 0.948011398, -0.181381151, 0.19581902, 0.816685915, 2.87552857,
                           9.97732162, -45.6983299, -262.172394, 391.253143, 3114.91943);
    y = select(w > T(5), a * root * ratio, y);
  }
  if constexpr (kDouble<T>)
    for (int step = 0; step < 2; ++step) {  // of Newton's method
      const T error = select(a > T(0.5), T(1) - a - erfc(y), erf(y) - a);
      y = select(a == T(1), y, y - error * exp(y * y) * T(0.88622692545275801));
    }
  return times_sign(y, x);
}

// pi times the way from the nearest integer to x. Its sine is accurate near the zeros, unlike that of pi * x.
template <class T>
PYDL_INLINE T angle_past_integer(T x) {
  return T(kPi) * (x - rint(x));
}

template <class T>
PYDL_INLINE T sinc(T x) {
  const T ratio = sin(angle_past_integer(x)) / (T(kPi) * x), half = rint(x) * T(0.5);
  return select(x == T(0), T(1), select(rint(half) == half, ratio, -ratio));
}

template <class T>
PYDL_INLINE T log_gamma(T x) {
  if constexpr (kDouble<T>) {
    return lgamma(x);
  } else {
    const T a = abs(x), log_a = log(a);
    // log(t!) for t up to 7, with its zeros at 0 and 1 as exact factors. Stirling's series shares the division.
    const auto small = a<T(1), large = a> T(8);
    const T t = select(small, a, a - T(1));
    const T above = series(t, 0.577215672, 0.689164698, 0.209844723, 0.0145367663, 5.43874594e-05);
    const T below = series(t, 1, 1.6188314, 0.782108426, 0.120940678, 0.00430553453);
    const T ratio = select(large, T(1), above) / select(large, a, below);
    const T stirling =
        (a - T(0.5)) * (log_a - T(1)) + (T(0.41893853320467274) + ratio * series(ratio * ratio, 1. / 12, -1. / 360));
    const T y = select(large, stirling, t * (t - T(1)) * ratio - select(small, log_a, T(0)));
    if (!any(x < T(0))) return y;
    const T reflected = -log(abs(sin(angle_past_integer(x))) * T(1 / kPi)) - log_a - y;
    return select(x < T(0), select(rint(x) == x, T(INFINITY), reflected), y);
  }
}

// How far the series below moves its argument before the Bernoulli numbers take over.
template <class T>
inline constexpr int kShift = kDouble<T> ? 10 : 4;

// The sum of (x + k)^-s over k >= 0, less the integral from k = kShift on: by Euler and Maclaurin, for x >= 0.
template <class T>
PYDL_INLINE T zeta_less_integral(int s, T x) {
  // B(2j) / (2j)!
  constexpr double kWeights[] = {
      1. / 12, -1. / 720, 1. / 30240, -1. / 1209600, 1. / 47900160, -691. / 1307674368000., 1. / 74724249600.};
  const T r = T(1) / (x + T(kShift<T>));
  T nested(0);
  for (int j = kDouble<T> ? 6 : 3; j >= 0; --j)
    nested = T(kWeights[j]) + nested * (r * r) * T((s + 2 * j + 1) * (s + 2 * j + 2));
  T sum = whole_power(r, s) * (T(0.5) + T(s) * r * nested);
  for (int k = kShift<T> - 1; k > 0; --k) sum = sum + whole_power(T(1) / (x + T(k)), s);
  return sum + whole_power(T(1) / x, s);
}

// Hurwitz's, for s >= 2 and x >= 0.
template <class T>
PYDL_INLINE T zeta(int s, T x) {
  return zeta_less_integral(s, x) + whole_power(T(1) / (x + T(kShift<T>)), s - 1) / T(s - 1);
}

template <class T>
PYDL_INLINE T digamma(T x) {
  const T z = select(x < T(0), T(1) - x, x), y = log(z + T(kShift<T>)) - zeta_less_integral(1, z);
  if (!any(x < T(0))) return y;
  return select(x < T(0), select(rint(x) == x, T(NAN), y - T(kPi) / tan(angle_past_integer(x))), y);
}

template <class T>
PYDL_INLINE T trigamma(T x) {
  const T y = zeta(2, select(x < T(0), T(1) - x, x));
  if (!any(x < T(0))) return y;
  const T cosecant = T(kPi) / sin(angle_past_integer(x));
  return select(x < T(0), cosecant * cosecant - y, y);
}

}  // namespace pydl::formula
