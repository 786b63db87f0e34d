// Contracts of the losses that pick one of several classes, but for cross-entropy with labels (softmax.h).
#pragma once

#include "kernels/scalar_math.h"

namespace pydl {

// `count` > 0 samples, each with a label and a score for each class. The scores lie in a strided array
// [count / inner, classes, inner]. A label that is neither ignored nor in [0, classes) is a Fault::Label.
struct Samples {
  int64_t count, classes, inner;
  int64_t outer_stride, class_stride, inner_stride;
  const int64_t* labels;  // [count]
  const void* weights;    // [classes], or null for ones
  bool ignores;           // whether there is an `ignore_index`
  int64_t ignore_index;

  PYDL_INLINE bool is_ignored(int64_t label) const { return label == ignore_index && ignores; }
  PYDL_INLINE bool has(int64_t label) const { return static_cast<uint64_t>(label) < static_cast<uint64_t>(classes); }

  template <class T>
  PYDL_INLINE T weight(int64_t label) const {
    return weights ? static_cast<const T*>(weights)[label] : T(1);
  }

  // Calls visit(sample, the offset of its first score) for first, first + step, ... below `last`.
  template <class Visit>
  PYDL_INLINE void each(int64_t first, int64_t last, int64_t step, const Visit& visit) const {
    for (int64_t sample = first, outer = 0, place = first; sample < last; sample += step, place += step) {
      if (place >= inner) outer += place / inner, place %= inner;
      visit(sample, outer * outer_stride + place * inner_stride);
    }
  }
};

// With t its label, an ignored sample's loss is 0 and any other's is weights[t] times
//   power 0:      -scores[t]
//   power 1, 2:   the sum over c != t of max(0, margin - scores[t] + scores[c]) ^ power / classes.
struct LabelLoss {
  Samples samples;
  const void* scores;
  int power;
  double margin;
  void* losses;  // [count], or null if their sum is wanted
  void* total;
  // If not null, it gets the samples' number, or for power 0 the sum of their weights, or 1 if that is 0. The total is
  // divided by it.
  void* divisor;

  // The sum of the hinges of the classes first, first + step, ..., for the sample whose scores start at `own`.
  template <class Sum, class T>
  PYDL_INLINE Sum hinges(const T* own, int64_t label, int64_t first, int64_t step) const {
    const T lead = static_cast<T>(margin) - own[label * samples.class_stride];
    Sum sum = 0;
    for (int64_t c = first; c < samples.classes; c += step) {
      const T excess = lead + own[c * samples.class_stride], hinge = T(0) > excess ? T(0) : excess;
      sum += c == label ? T(0) : power == 2 ? hinge * hinge : hinge;
    }
    return sum;
  }

  template <class T>
  PYDL_INLINE void finish(double loss, double weight) const {
    if (weight == 0 || !divisor) weight = 1;
    if (divisor) *static_cast<T*>(divisor) = static_cast<T>(weight);
    *static_cast<T*>(total) = static_cast<T>(loss / weight);
  }
};

// The gradient of LabelLoss with power 0. `dscores` is laid out as `samples` says, and holds zeros on entry.
struct PickedLossBackward {
  static constexpr int64_t kItem = 128;  // samples

  Samples samples;
  const void* dloss;
  int64_t dloss_stride;  // 0 or 1
  const void* divisor;   // null for 1
  void* dscores;

  PYDL_INLINE int64_t items() const { return ceil_div(samples.count, kItem); }

  template <class T, class Team>
  PYDL_INLINE void work(int64_t item, Team team) const {
    const T by = divisor ? *static_cast<const T*>(divisor) : T(1);
    const int64_t first = item * kItem, last = lesser(first + kItem, samples.count);
    samples.each(first + team.member(), last, Team::kSize, [&](int64_t sample, int64_t at) {
      const int64_t label = samples.labels[sample];
      if (samples.is_ignored(label) || !samples.has(label)) return;
      const T grad = static_cast<const T*>(dloss)[sample * dloss_stride] / by;
      static_cast<T*>(dscores)[at + label * samples.class_stride] = -grad * samples.weight<T>(label);
    });
  }
};

// out[i] = the sum of formula::soft_loss over the i-th `length` > 0 of `count` > 0 elements. The last piece may be
// short.
struct SoftLoss {
  int64_t count, length;
  const void *logs, *shares;
  void* out;

  PYDL_INLINE int64_t items() const { return ceil_div(count, length); }
};

namespace formula {

// A class that is ruled out and not wanted costs nothing.
template <class T>
PYDL_INLINE T soft_loss(T log, T share) {
  return select((log == T(-INFINITY)) & (share == T(0)), T(0), -log * share);
}

}  // namespace formula
}  // namespace pydl
