// Contracts of word2vec and of the classifier on bags of rows. Each call is a stretch of stochastic gradient descent on
// two tables. Its workers share them without locks, so only one CPU thread gives the same bits every time.
#pragma once

#include "kernels/fault.h"
#include "kernels/sampling.h"

namespace pydl {

// Skip-gram takes a step for at most this many words of a context. More would overshoot together.
inline constexpr int kTurn = 10;
// The tables' width is a multiple of this, so that rows are whole cache lines and whole vectors.
inline constexpr int64_t kRowGrain = 16;
// Output rows are scored and changed this many at a time: a word and its usual five negatives.
inline constexpr int kGroup = 6;

struct Descent {
  RowTable input, output;  // of one width. A column that is zero in both stays so.
  float lr_start, lr_end;  // the rate changes linearly over the call
  void* totals;            // [2], zeros on entry: gets the sum of the losses, and how many they are

  PYDL_INLINE float lr(int64_t done, int64_t count) const {
    return lr_start + (lr_end - lr_start) * (static_cast<float>(done) / static_cast<float>(count));
  }
};

namespace formula {

// Number `index` of the SplitMix64 stream (Steele et al., 2014): far cheaper than Philox, and good enough for sampling.
PYDL_INLINE uint64_t split_mix(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15u;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
  return bits ^ bits >> 31;
}

}  // namespace formula

// A span of positions goes round and round a few sets of negatives, so that their rows are mostly in the cache and not
// in another core's. Even a rare word is still drawn more often than it occurs. Both are powers of two.
inline constexpr int64_t kNoiseSpan = 128, kNoiseSets = 16;

// One slot of Walker's alias table: its own row with probability threshold / 2^32, and otherwise `alias`.
struct alignas(8) NoiseSlot {
  uint32_t threshold;
  int32_t alias;
};

// How many workers may train at once before a word's input or output row must take shorter steps. Steps that were
// computed from the same stale row add up, and a frequent word's would overshoot.
struct alignas(8) Tolerance {
  float input, output;
};

// Negative sampling at each position of `text` that has a context. The outputs of a position are its word and
// `negatives` drawn ones, less those that equal it. Its inputs are the context's rows (skip-gram) or their mean (CBOW,
// where each row takes the mean's whole step). Each input has a loss: the sum of formula::contrast over the outputs.
// On several threads, the CPU trains copies of the first rows that have little tolerance, and adds a part of their
// change. There is one step for each turn of inputs and group of outputs, in that order. Each turn has other negatives.
struct TrainWords {
  Descent descent;      // both tables have a row for each word
  const int32_t* text;  // [count]; an id that the tables lack ends a sentence
  int64_t count;
  bool cbow;
  int32_t window, negatives;
  const NoiseSlot* noise;       // [rows]
  const Tolerance* tolerances;  // [rows]
  uint64_t seed;

  // The `size` words from `first` on, not counting the one at `centre`.
  struct Context {
    int64_t first, centre;
    int size;

    PYDL_INLINE int64_t operator[](int i) const { return first + i + (first + i >= centre); }
    PYDL_INLINE Context turn(int t) const {
      return {first + t * kTurn, centre, static_cast<int>(lesser(kTurn, size - t * kTurn))};
    }
  };

  // Each worker trains on rows that lack the others' latest steps, so a short text or a small vocabulary gets few.
  PYDL_INLINE int workers(int64_t most) const {
    constexpr int64_t kTextEach = 512, kRowsEach = 8;
    return static_cast<int>(greater(1, lesser(most, lesser(count / kTextEach, descent.input.rows / kRowsEach))));
  }
  PYDL_INLINE int groups() const { return negatives / kGroup + 1; }
  PYDL_INLINE int turns(int size) const { return cbow ? size > 0 : (size + kTurn - 1) / kTurn; }
  PYDL_INLINE uint64_t bits(int64_t at, int turn, int draw) const {
    return formula::split_mix(seed + turn, static_cast<uint64_t>(at) * (negatives + 1) + draw);
  }
  static PYDL_INLINE int32_t below(uint64_t bits, int64_t limit) {
    return static_cast<int32_t>((bits >> 32) * static_cast<uint32_t>(limit) >> 32);
  }

  // It reaches equally far to both sides, from 1 to `window` words, but stays in the sentence.
  PYDL_INLINE Context context(int64_t at) const {
    if (!descent.input.has(text[at])) return {at, at, 0};
    const int64_t reach = 1 + below(bits(at, 0, 0), window);
    int64_t first = at, last = at;
    for (const int64_t limit = greater(at - reach, 0); first > limit && descent.input.has(text[first - 1]);) --first;
    for (const int64_t limit = lesser(at + reach, count - 1); last < limit && descent.input.has(text[last + 1]);)
      ++last;
    return {first, at, static_cast<int>(last - first)};
  }

  // Negative `k` of a turn, from 1. Those of the first turn are shared within the span.
  PYDL_INLINE int32_t negative(int64_t at, int turn, int k) const {
    const uint64_t random = bits(turn ? at : (at & -kNoiseSpan) + (at & (kNoiseSets - 1)), turn, k);
    const int32_t own = below(random, descent.output.rows);
    const NoiseSlot slot = noise[own];
    return slot.alias + (own - slot.alias) * (static_cast<uint32_t>(random) < slot.threshold);
  }

  // Output `k` of a position, or -1 for none. drawn() is asked for the negative if there is one.
  template <class Drawn>
  PYDL_INLINE int32_t output(int64_t at, int k, const Drawn& drawn) const {
    if (k == 0) return text[at];
    if (k > negatives) return -1;
    const int32_t id = drawn();
    return id == text[at] ? -1 : id;
  }

  // The factor of a row's gradient. `share` is 1 / the number of workers.
  static PYDL_INLINE float rate(float lr, float tolerance, float share) {
    return -lr * (tolerance * share < 1 ? tolerance * share : 1);
  }
};

// Lists of ids, laid end to end.
struct Lists {
  const int32_t* ids;      // [size]
  const int64_t* offsets;  // one more than there are lists
  int64_t size;
};

// One step for each text in `order`. Its scores are the products of the output rows with the mean of its bag's input
// rows. With softmax its loss is the mean of its labels' cross-entropies. With `one_vs_all` it is the sum of
// formula::contrast over all outputs, where its own labels are the targets. A text with an empty bag is left out, and
// with softmax one without labels. A device may skip the step of a text whose loss is next to nothing.
struct TrainBags {
  Descent descent;
  int64_t texts;
  Lists bags, labels;    // [texts] each; a text's labels are distinct
  const int64_t* order;  // [count]
  int64_t count;
  const void* row_rates;  // one for each input row, which multiplies its steps
  bool one_vs_all;
  int64_t at_once;  // the most texts whose steps may be computed without each other's

  struct Flaw {
    Fault fault;
    int64_t value, limit;
  };

  struct Text {
    const int32_t *ids, *labels;
    int64_t size, label_count;  // `size` is 0 if the text is left out
    Flaw flaw;
  };

  // Checks all but the bag's ids, which are many.
  PYDL_INLINE Text text(int64_t turn) const {
    const int64_t t = order[turn];
    if (t < 0 || t >= texts) return {nullptr, nullptr, 0, 0, {Fault::Index, t, texts}};
    for (int i = 0; i < 2; ++i) {
      const Lists lists = i ? labels : bags;
      const int64_t begin = lists.offsets[t], end = lists.offsets[t + 1];
      if (begin < 0 || end < begin || end > lists.size)
        return {nullptr, nullptr, 0, 0, {Fault::Offset, begin < 0 ? begin : end, lists.size}};
    }
    const int32_t* own = labels.ids + labels.offsets[t];
    const int64_t label_count = labels.offsets[t + 1] - labels.offsets[t];
    for (int64_t i = 0; i < label_count; ++i)
      if (!descent.output.has(own[i])) return {nullptr, nullptr, 0, 0, {Fault::Label, own[i], descent.output.rows}};
    const int64_t size = label_count || one_vs_all ? bags.offsets[t + 1] - bags.offsets[t] : 0;
    return {bags.ids + bags.offsets[t], own, size, label_count, {Fault::None, 0, 0}};
  }

  // With `one_vs_all`, the factor of the wrong labels' slopes, given their sum. Hundreds of untrained sigmoids all push
  // the same way, and would overshoot.
  template <class T>
  static PYDL_INLINE T restraint(const Text& text, T sum) {
    const auto most = static_cast<T>(1 + text.label_count);
    return sum > most ? most / sum : T(1);
  }
};

}  // namespace pydl
