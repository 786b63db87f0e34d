// The transforms of Winograd's F(7 - n, n): 7 - n outputs of a filter of n taps from six products, by evaluating
// polynomials at 0, a, -a, b, -b and infinity. With a and b either side of 1, they round far less than at 1 and 2.
//   y = combine<7 - n>(scaled(evaluate<n>(filter)) * spread(input))
// Since this is a trilinear form, the filter's gradient is combine<n>(scaled(evaluate<7 - n>(dy) * spread(input))).
#pragma once

#include "cpu/simd/vec.h"

namespace pydl::cpu::PYDL_COPY::transforms {

inline constexpr int kPoints = 6;
inline constexpr double kA = 0.6875, kB = 1.5, kA2 = kA * kA, kB2 = kB * kB;

// Each takes the coefficients of the product of (x - p) over the other points.
struct Spread {
  static constexpr int kFrom = kPoints, kTo = kPoints;
  static PYDL_INLINE void apply(const Vec (&d)[kFrom], Vec (&out)[kTo]) {
    const Vec even_a = fma(Vec(-kB2), d[2], d[4]), odd_a = fma(Vec(-kB2), d[1], d[3]);
    const Vec even_b = fma(Vec(-kA2), d[2], d[4]), odd_b = fma(Vec(-kA2), d[1], d[3]);
    out[0] = fma(Vec(-kA2), fma(Vec(-kB2), d[0], d[2]), even_a);
    out[1] = even_a + Vec(kA) * odd_a;
    out[2] = even_a - Vec(kA) * odd_a;
    out[3] = even_b + Vec(kB) * odd_b;
    out[4] = even_b - Vec(kB) * odd_b;
    out[5] = fma(Vec(-kA2), odd_a, fma(Vec(-kB2), d[3], d[5]));
  }
};

// Divides by the product of the differences to the other points.
PYDL_INLINE Vec scaled(Vec v, int point) {
  constexpr double kAtA = 1 / (2 * kA2 * (kA2 - kB2)), kAtB = 1 / (2 * kB2 * (kB2 - kA2));
  return point == 5 ? v : v * Vec(point == 0 ? 1 / (kA2 * kB2) : point <= 2 ? kAtA : kAtB);
}

// The values of a polynomial with 2 to 5 coefficients.
template <int kCount, bool kScaled>
struct Evaluate {
  static constexpr int kFrom = kCount, kTo = kPoints;

  // c[kFirst] + c[kFirst + 2] * square + ...
  template <int kFirst>
  static PYDL_INLINE Vec alternate(const Vec (&c)[kFrom], Vec square) {
    if constexpr (kFirst + 2 < kCount) return fma(square, alternate<kFirst + 2>(c, square), c[kFirst]);
    return c[kFirst];
  }

  static PYDL_INLINE void apply(const Vec (&c)[kFrom], Vec (&out)[kTo]) {
    const Vec even_a = alternate<0>(c, Vec(kA2)), odd_a = alternate<1>(c, Vec(kA2));
    const Vec even_b = alternate<0>(c, Vec(kB2)), odd_b = alternate<1>(c, Vec(kB2));
    out[0] = c[0];
    out[1] = even_a + Vec(kA) * odd_a;
    out[2] = even_a - Vec(kA) * odd_a;
    out[3] = even_b + Vec(kB) * odd_b;
    out[4] = even_b - Vec(kB) * odd_b;
    out[5] = c[kCount - 1];
#pragma GCC unroll 6
    for (int i = 0; i < kPoints; ++i)
      if (kScaled) out[i] = scaled(out[i], i);
  }
};

// The transpose of Evaluate.
template <int kCount, bool kScaled>
struct Combine {
  static constexpr int kFrom = kPoints, kTo = kCount;
  static PYDL_INLINE void apply(const Vec (&products)[kFrom], Vec (&out)[kTo]) {
    constexpr double kOfA[] = {1, kA, kA2, kA2 * kA, kA2 * kA2}, kOfB[] = {1, kB, kB2, kB2 * kB, kB2 * kB2};
    Vec m[kPoints];
#pragma GCC unroll 6
    for (int i = 0; i < kPoints; ++i) m[i] = kScaled ? scaled(products[i], i) : products[i];
    const Vec at_a[] = {m[1] + m[2], m[1] - m[2]}, at_b[] = {m[3] + m[4], m[3] - m[4]};
    out[0] = m[0] + at_a[0] + at_b[0];
#pragma GCC unroll 4
    for (int i = 1; i < kCount; ++i)
      out[i] = fma(Vec(kOfA[i]), at_a[i % 2],
                   i + 1 < kCount ? Vec(kOfB[i]) * at_b[i % 2] : fma(Vec(kOfB[i]), at_b[i % 2], m[5]));
  }
};

// Applies a transform along both axes of a square that load(i, j) gives, and passes the results to store(i, j, v).
template <class Transform, class Load, class Store>
PYDL_INLINE void transform_square(const Load& load, const Store& store) {
  constexpr int kFrom = Transform::kFrom, kTo = Transform::kTo;
  Vec half[kFrom][kTo], in[kFrom], out[kTo];
#pragma GCC unroll 6
  for (int i = 0; i < kFrom; ++i) {
#pragma GCC unroll 6
    for (int j = 0; j < kFrom; ++j) in[j] = load(i, j);
    Transform::apply(in, half[i]);
  }
#pragma GCC unroll 6
  for (int j = 0; j < kTo; ++j) {
#pragma GCC unroll 6
    for (int i = 0; i < kFrom; ++i) in[i] = half[i][j];
    Transform::apply(in, out);
#pragma GCC unroll 6
    for (int i = 0; i < kTo; ++i) store(i, j, out[i]);
  }
}

}  // namespace pydl::cpu::PYDL_COPY::transforms
