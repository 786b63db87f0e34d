// The transforms of Winograd's F(p + 1 - n, n): p + 1 - n outputs of a filter of n taps from p products, by evaluating
// polynomials at 0, infinity and two or three pairs of points, a and -a.
//   y = combine<p + 1 - n>(scaled(evaluate<n>(filter)) * spread(input))
// Since this is a trilinear form, the filter's gradient is combine<n>(scaled(evaluate<p + 1 - n>(dy) * spread(input))).
#pragma once

#include "cpu/simd/prefetch.h"
#include "cpu/simd/vec.h"

namespace pydl::cpu::PYDL_COPY {

// One matrix, or line, for each point.
struct Matrices {
  real* data;
  int64_t stride;

  // Room for `size` values in each: an odd number of cache lines, or all would fall into the same few sets.
  static PYDL_INLINE int64_t stride_for(int64_t size) { return (ceil_div(size, kLine) | 1) * kLine; }

  PYDL_INLINE real* operator[](int64_t position) const { return data + position * stride; }
  PYDL_INLINE Matrices from(int64_t offset) const { return {data + offset, stride}; }
};

namespace transforms {

// The points are in the order 0, a, -a, b, -b, ..., infinity.
template <int kPoints>
struct Constants {
  static constexpr int kPairs = kPoints / 2 - 1;

  constexpr Constants() {
    // With two pairs either side of 1, the transforms round far less than at 1 and 2.
    constexpr double kOfTwo[] = {0.6875, 1.5, 0}, kOfThree[] = {0.5, 1, 2};
    for (int pair = 0; pair < kPairs; ++pair) {
      powers[pair][0] = 1;
      for (int i = 1; i < kPoints; ++i) powers[pair][i] = powers[pair][i - 1] * (kPairs == 2 ? kOfTwo : kOfThree)[pair];
    }
    scales[0] = scales[kPoints - 1] = 1;
    for (int pair = 0; pair < kPairs; ++pair) {
      const double square = powers[pair][2];
      double product = 2 * square;
      others[pair][0] = 1;
      for (int other = 0; other < kPairs; ++other) {
        if (other == pair) continue;
        product *= square - powers[other][2];
        for (int i = kPairs - 1; i >= 0; --i)
          others[pair][i] = (i ? others[pair][i - 1] : 0) - powers[other][2] * others[pair][i];
      }
      scales[0] /= -square;
      scales[2 * pair + 1] = scales[2 * pair + 2] = 1 / product;
    }
  }

  double powers[kPairs][kPoints] = {};
  double others[kPairs][kPairs] = {};  // the product of (x² - b²) over the other pairs, as a polynomial in x²
  double scales[kPoints] = {};         // one over the product of the differences to the other points
};

template <int kPoints>
inline constexpr Constants<kPoints> kConstants;

// Each point takes the coefficients of the product of (x - b) over the other points.
template <int kPoints>
struct Spread {
  static constexpr int kFrom = kPoints, kTo = kPoints, kPairs = kPoints / 2 - 1;

  static PYDL_INLINE Vec without(int pair, const Vec* d) {
    Vec sum = d[2 * kPairs - 2];
#pragma GCC unroll 2
    for (int i = 0; i < kPairs - 1; ++i) sum = fma(Vec(kConstants<kPoints>.others[pair][i]), d[2 * i], sum);
    return sum;
  }

  static PYDL_INLINE void apply(const Vec (&d)[kFrom], Vec (&out)[kTo]) {
#pragma GCC unroll 3
    for (int pair = 0; pair < kPairs; ++pair) {
      const Vec even = without(pair, d + 2), odd = without(pair, d + 1), a(kConstants<kPoints>.powers[pair][1]);
      out[2 * pair + 1] = even + a * odd;
      out[2 * pair + 2] = even - a * odd;
      if (pair > 0) continue;
      const Vec square(-kConstants<kPoints>.powers[0][2]);
      out[0] = fma(square, without(0, d), even);
      out[kPoints - 1] = fma(square, odd, without(0, d + 3));
    }
  }
};

// The values of a polynomial with kCount coefficients.
template <int kPoints, int kCount, bool kScaled>
struct Evaluate {
  static constexpr int kFrom = kCount, kTo = kPoints;

  // c[kFirst] + c[kFirst + 2] * square + ...
  template <int kFirst>
  static PYDL_INLINE Vec alternate(const Vec (&c)[kFrom], Vec square) {
    if constexpr (kFirst + 2 < kCount) return fma(square, alternate<kFirst + 2>(c, square), c[kFirst]);
    return c[kFirst];
  }

  static PYDL_INLINE void apply(const Vec (&c)[kFrom], Vec (&out)[kTo]) {
    out[0] = c[0], out[kPoints - 1] = c[kCount - 1];
#pragma GCC unroll 3
    for (int pair = 0; pair < kPoints / 2 - 1; ++pair) {
      const Vec a(kConstants<kPoints>.powers[pair][1]), square(kConstants<kPoints>.powers[pair][2]);
      const Vec even = alternate<0>(c, square), odd = alternate<1>(c, square);
      out[2 * pair + 1] = even + a * odd;
      out[2 * pair + 2] = even - a * odd;
    }
#pragma GCC unroll 8
    for (int i = 0; i < kPoints; ++i)
      if (kScaled) out[i] *= Vec(kConstants<kPoints>.scales[i]);
  }
};

// The transpose of Evaluate.
template <int kPoints, int kCount, bool kScaled>
struct Combine {
  static constexpr int kFrom = kPoints, kTo = kCount;

  static PYDL_INLINE void apply(const Vec (&products)[kFrom], Vec (&out)[kTo]) {
    Vec m[kPoints];
#pragma GCC unroll 8
    for (int i = 0; i < kPoints; ++i) m[i] = kScaled ? products[i] * Vec(kConstants<kPoints>.scales[i]) : products[i];
    out[0] = m[0], out[kCount - 1] = m[kPoints - 1];
#pragma GCC unroll 3
    for (int pair = 0; pair < kPoints / 2 - 1; ++pair) {
      const Vec both[] = {m[2 * pair + 1] + m[2 * pair + 2], m[2 * pair + 1] - m[2 * pair + 2]};
#pragma GCC unroll 8
      for (int i = 0; i < kCount; ++i) {
        const Vec term = Vec(kConstants<kPoints>.powers[pair][i]) * both[i % 2];
        out[i] = pair == 0 && i > 0 && i < kCount - 1 ? term : out[i] + term;
      }
    }
  }
};

// Calls body<taps, side>(), for 2 to kPoints - 1 taps. float64 has no use for these transforms, so it compiles none.
template <int kPoints, int kTaps = 2, class Body>
PYDL_INLINE void with_sizes(int64_t taps, const Body& body) {
  if constexpr (kSingle && kTaps < kPoints) {
    if (taps != kTaps) return with_sizes<kPoints, kTaps + 1>(taps, body);
    body.template operator()<kTaps, kPoints + 1 - kTaps>();
  }
}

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

}  // namespace transforms
}  // namespace pydl::cpu::PYDL_COPY
