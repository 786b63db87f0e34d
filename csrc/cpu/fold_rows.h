// Reductions of a vector's worth of rows at once. Short rows then share the work across lanes, and whatever follows.
#pragma once

#include "cpu/fold.h"

namespace pydl::cpu::PYDL_COPY {

// NaN beats any number.
struct MaxOrNan {
  using Total = PlainTotal<MaxOrNan>;
  static PYDL_INLINE Vec identity() { return Vec(-__builtin_inf()); }
  static PYDL_INLINE Vec merge(Vec a, Vec b) { return select(b == b, max(b, a), b); }
};

// Lane r of the result is the fold of the lanes of parts[r].
template <class Fold, int kStep = kLanes / 2>
PYDL_INLINE Vec fold_each(Vec (&parts)[kLanes]) {
#pragma GCC unroll 8
  for (int i = 0; i < kStep; ++i)
    parts[i] = Fold::merge(shuffle<picks::Blocks<kStep, 0>>(parts[i], parts[i + kStep]),
                           shuffle<picks::Blocks<kStep, 1>>(parts[i], parts[i + kStep]));
  if constexpr (kStep > 1) return fold_each<Fold, kStep / 2>(parts);
  return parts[0];
}

// Lane r of the result is the fold of term(r, i, n) over the vectors of a row, for each r below count <= kLanes. The
// other lanes are positive, or repeat the last row.
template <class Fold, class Term>
PYDL_INLINE Vec fold_rows(int64_t count, int64_t length, const Term& term) {
  constexpr int kTogether = kLanes < 4 ? kLanes : 4;
  constexpr int64_t kLongestShort = 24 * kLanes;  // past it, one total for each row rounds too often
  if (length > kLongestShort) {
    Vec results(1);
#pragma GCC unroll 1
    for (int64_t r = 0; r < count; ++r)
      results.raw[r] = fold_row<Fold>(length, [&](int64_t i, int64_t n) PYDL_LAMBDA { return term(r, i, n); })[0];
    return results;
  }
  const int64_t whole = (length - 1) / kLanes * kLanes, rest = length - whole;
  Vec parts[kLanes];
  int64_t first = 0;
#pragma GCC unroll 1
  for (; first < count; first += kTogether) {
    int64_t rows[kTogether];
    Vec totals[kTogether];
    for (int k = 0; k < kTogether; ++k) {
      rows[k] = lesser(first + k, count - 1);
      totals[k] = select(Mask::first(rest), term(rows[k], whole, rest), Fold::identity());
    }
#pragma GCC unroll 1
    for (int64_t i = 0; i < whole; i += kLanes)
      for (int k = 0; k < kTogether; ++k) totals[k] = Fold::merge(totals[k], term(rows[k], i, int64_t{kLanes}));
    for (int k = 0; k < kTogether; ++k) parts[first + k] = totals[k];
  }
  for (; first < kLanes; ++first) parts[first] = Vec(1);
  return fold_each<Fold>(parts);
}

// A sum of squares that overflowed or came close to vanishing is taken again, of values scaled by this.
PYDL_INLINE Vec norm_scale(Vec squares) {
  const double up = kSingle ? 0x1p90 : 0x1p600;
  const Vec small(kSingle ? 0x1p-80 : 0x1p-800);
  return select(squares < small, Vec(up), select(squares == Vec(__builtin_inf()), Vec(1 / up), Vec(1)));
}

// The same for the 2-norm of value(r, i, n).
template <class Value>
PYDL_INLINE Vec norm_rows(int64_t count, int64_t length, const Value& value) {
  alignas(Vec) real scales[kLanes];
  Vec(1).store(scales);
  for (bool scaled = false;; scaled = true) {
    const Vec squares = fold_rows<Sum>(count, length, [&](int64_t r, int64_t i, int64_t n) PYDL_LAMBDA {
      const Vec v = value(r, i, n) * Vec(scales[r]);
      return v * v;
    });
    if (scaled) return sqrt(squares) / Vec::load(scales);
    const Vec scale = norm_scale(squares);
    if (!any(scale != Vec(1))) return sqrt(squares);
    scale.store(scales);
  }
}

}  // namespace pydl::cpu::PYDL_COPY
