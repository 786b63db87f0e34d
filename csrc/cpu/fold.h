// Reductions along rows and down columns, for the kernels that are built on them.
#pragma once

#include "cpu/simd/math.h"

namespace pydl::cpu::PYDL_COPY {

// A fold has an `identity`, a `merge` of two partial results, and a `Total` for any number of them.
template <class Fold>
struct PlainTotal {
  Vec result;

  static PYDL_INLINE PlainTotal empty() { return {Fold::identity()}; }
  PYDL_INLINE void add(Vec v) { result = Fold::merge(result, v); }
  PYDL_INLINE Vec value() const { return result; }
};

// Keeps the rounding error of every addition (Knuth's two-sum), so that the error does not grow with their number.
struct ExactTotal {
  Vec high, low;

  static PYDL_INLINE ExactTotal empty() { return {Vec(0), Vec(0)}; }
  PYDL_INLINE void add(Vec v) {
    const Vec sum = high + v, taken = sum - high;
    low += (high - (sum - taken)) + (v - taken);
    high = sum;
  }
  // An infinite sum makes `low` NaN.
  PYDL_INLINE Vec value() const { return select(low == low, high + low, high); }
};

struct Sum {
  using Total = ExactTotal;
  static PYDL_INLINE Vec identity() { return Vec(0); }
  static PYDL_INLINE Vec merge(Vec a, Vec b) { return a + b; }
};

// The fold of all lanes, in every lane.
template <class Fold>
PYDL_INLINE Vec fold_lanes(Vec v) {
  return across(v, [](Vec a, Vec b) PYDL_LAMBDA { return Fold::merge(a, b); });
}

// The fold of term(i, n) over the vectors of a row (see for_vectors), in every lane.
template <class Fold, class Term>
PYDL_INLINE Vec fold_row(int64_t count, const Term& term) {
  constexpr int64_t kStep = 4 * kLanes, kBlock = 16 * kStep;
  constexpr int64_t kFull = kLanes;
  Vec result = Fold::identity();
  int64_t i = 0;
  if (count >= kStep) {
    auto total = Fold::Total::empty();
    while (i + kStep <= count) {
      Vec partial[4] = {result, result, result, result};
      for (const int64_t end = lesser(count, i + kBlock); i + kStep <= end; i += kStep)
#pragma GCC unroll 4
        for (int k = 0; k < 4; ++k) partial[k] = Fold::merge(partial[k], term(i + k * kLanes, kFull));
      total.add(Fold::merge(Fold::merge(partial[0], partial[1]), Fold::merge(partial[2], partial[3])));
    }
    result = total.value();
  }
  for (; i + kLanes <= count; i += kLanes) result = Fold::merge(result, term(i, kFull));
  if (i < count) result = Fold::merge(result, select(Mask::first(count - i), term(i, count - i), Fold::identity()));
  return fold_lanes<Fold>(result);
}

template <int kCount>
struct Terms {
  Vec of[kCount];
};

// fold_columns reads this many rows side by side: few enough for the prefetchers to follow.
inline constexpr int64_t kRowsAtOnce = 8;

// Folds terms(row, column, n) -> Terms<kCount> over the rows [begin, end) into totals [vectors of width, kCount].
template <class Fold, int kCount, class Term>
PYDL_INLINE void fold_columns(typename Fold::Total* totals, int64_t begin, int64_t end, int64_t width,
                              const Term& terms) {
  for (int64_t row = begin; row < end; row += kRowsAtOnce) {
    const int64_t rows = lesser(kRowsAtOnce, end - row);
    for_vectors(width, [&](int64_t column, int64_t n) PYDL_LAMBDA {
      Terms<kCount> partial = terms(row, column, n);
      const auto take = [&](int64_t r) PYDL_LAMBDA {
        const Terms<kCount> next = terms(row + r, column, n);
        for (int k = 0; k < kCount; ++k) partial.of[k] = Fold::merge(partial.of[k], next.of[k]);
      };
      if (rows == kRowsAtOnce) {
#pragma GCC unroll 8
        for (int64_t r = 1; r < kRowsAtOnce; ++r) take(r);
      } else {
#pragma GCC unroll 1
        for (int64_t r = 1; r < rows; ++r) take(r);
      }
      for (int k = 0; k < kCount; ++k)
        totals[static_cast<uint64_t>(column) / kLanes * kCount + k].add(
            n == kLanes ? partial.of[k] : select(Mask::first(n), partial.of[k], Fold::identity()));
    });
  }
}

}  // namespace pydl::cpu::PYDL_COPY
