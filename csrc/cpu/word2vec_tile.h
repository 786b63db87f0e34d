// What word2vec and the bag classifier share: a few input rows meet a group of output rows in three small matrix
// products, one for the scores and one for each side's step. All rows stay where they are.
#pragma once

#include "cpu/simd/math.h"
#include "kernels/word2vec.h"

namespace pydl::cpu::PYDL_COPY {

// An input's scores with a group take this many places, of which the last get zeros.
inline constexpr int kSlots = 8;

struct InputRow {
  const real* values;
  real* stepped;  // gets `rate` times the gradient
  real rate;
};

struct OutputGroup {
  real* rows[kGroup];
  real rates[kGroup];
};

PYDL_INLINE real* row_of(const RowTable& table, int64_t id) {
  return static_cast<real*>(table.data) + id * table.width;
}

// Asks for a line in order to write it, which saves a second exchange with the core that wrote it last. On x86 the
// built-in would ask only to read it, and a CPU that lacks this instruction ignores it.
PYDL_INLINE void prefetch_line(const real* line) {
#if defined(__x86_64__)
  asm("prefetchw %0" : : "m"(*line));
#else
  __builtin_prefetch(line, 1);
#endif
}

// Lane l gets the sum of all lanes of parts[l].
template <int kCount = kLanes>
PYDL_INLINE Vec sum_each(const Vec* parts) {
  if constexpr (kCount == 1) {
    return parts[0];
  } else {
    constexpr int kHalf = kCount / 2;
    const Vec a = sum_each<kHalf>(parts), b = sum_each<kHalf>(parts + kHalf);
    return shuffle<picks::Blocks<kHalf, 0>>(a, b) + shuffle<picks::Blocks<kHalf, 1>>(a, b);
  }
}

template <int kInputs>
PYDL_INLINE void score_tile(const InputRow* inputs, const OutputGroup& group, int64_t width, real* scores,
                            int64_t pitch) {
  Vec parts[2 * kSlots];
#pragma GCC unroll 16
  for (Vec& part : parts) part = Vec(0);
  for (int64_t c = 0; c < width; c += kLanes) {
    Vec x[kInputs];
    for (int i = 0; i < kInputs; ++i) x[i] = Vec::load(inputs[i].values + c);
#pragma GCC unroll 6
    for (int k = 0; k < kGroup; ++k) {
      const Vec y = Vec::load(group.rows[k] + c);
      for (int i = 0; i < kInputs; ++i) parts[i * kSlots + k] = fma(x[i], y, parts[i * kSlots + k]);
    }
  }
#pragma GCC unroll 8
  for (int slot = 0; slot < kInputs * kSlots; slot += kLanes) {
    const Vec sums = sum_each(parts + slot);
    if (kLanes <= kSlots || pitch == kSlots) {
      sums.store(scores + slot / kSlots * pitch + slot % kSlots);
    } else {
      real both[2 * kSlots];
      sums.store(both);
      for (int i = 0; i < kInputs; ++i) __builtin_memcpy(scores + i * pitch, both + i * kSlots, sizeof both / 2);
    }
  }
}

// scores[i * pitch + k] = inputs[i] . group.rows[k]. There must be room for an even number of inputs.
PYDL_INLINE void score(const InputRow* inputs, int count, const OutputGroup& group, int64_t width, real* scores,
                       int64_t pitch) {
  int i = 0;
  for (; i + 2 <= count; i += 2) score_tile<2>(inputs + i, group, width, scores + i * pitch, pitch);
  if (i < count) score_tile<1>(inputs + i, group, width, scores + i * pitch, pitch);
}

// Steps both sides, given the loss's slopes in the scores. Meanwhile it asks for the rows of `upcoming`, a line at a
// time: all at once, they would be more than the cache can wait for.
PYDL_INLINE void descend(const InputRow* inputs, int count, const OutputGroup& group, int64_t width, const real* slopes,
                         int64_t pitch, const OutputGroup& upcoming) {
  for (int64_t c = 0; c < width; c += kLanes) {
    if (c % kLine == 0)
      for (const real* row : upcoming.rows) prefetch_line(row + c);
    Vec y[kGroup], dy[kGroup];
#pragma GCC unroll 6
    for (int k = 0; k < kGroup; ++k) y[k] = Vec::load(group.rows[k] + c), dy[k] = Vec(0);
    for (int i = 0; i < count; ++i) {
      const InputRow& input = inputs[i];
      const Vec x = Vec::load(input.values + c);
      Vec dx;
#pragma GCC unroll 6
      for (int k = 0; k < kGroup; ++k) {
        const Vec slope(slopes[i * pitch + k]);
        dx = k ? fma(slope, y[k], dx) : slope * y[k];
        dy[k] = fma(slope, x, dy[k]);
      }
      fma(Vec(input.rate), dx, Vec::load(input.stepped + c)).store(input.stepped + c);
    }
    // Read again, since a row may be in the group twice, and another thread may have changed it.
#pragma GCC unroll 6
    for (int k = 0; k < kGroup; ++k)
      fma(Vec(group.rates[k]), dy[k], Vec::load(group.rows[k] + c)).store(group.rows[k] + c);
  }
}

// Calls body(column, n) on strips of n vectors that cover a row. n is a constant, so a strip fits in registers.
template <class Body>
PYDL_INLINE void for_strips(int64_t width, const Body& body) {
  constexpr int kMost = 8;
  int64_t c = 0;
  for (; c + kMost * kLanes <= width; c += kMost * kLanes) body(c, std::integral_constant<int, kMost>{});
  [&]<int... kRest>(std::integer_sequence<int, kRest...>) PYDL_LAMBDA {
    (void)((c + (kRest + 1) * kLanes == width && (body(c, std::integral_constant<int, kRest + 1>{}), true)) || ...);
  }(std::make_integer_sequence<int, kMost - 1>{});
}

// mean [width] = the mean of row(i) for i below `count`.
template <class Row>
PYDL_INLINE void average(int64_t count, const Row& row, int64_t width, real* mean) {
  const Vec share(1 / static_cast<real>(count));
  for_strips(width, [&](int64_t c, auto n) PYDL_LAMBDA {
    Vec sums[n.value];
    for (Vec& sum : sums) sum = Vec(0);
    for (int64_t i = 0; i < count; ++i)
      for (int v = 0; v < n.value; ++v) sums[v] += Vec::load(row(i) + c + v * kLanes);
    for (int v = 0; v < n.value; ++v) (sums[v] * share).store(mean + c + v * kLanes);
  });
}

PYDL_INLINE void add_step(real* row, real rate, const real* gradient, int64_t width) {
  for (int64_t c = 0; c < width; c += kLanes)
    fma(Vec(rate), Vec::load(gradient + c), Vec::load(row + c)).store(row + c);
}

// The logistic loss of scores, as in formula::contrast. Its logarithms are put off: one serves a product of many terms.
class LogisticLoss {
 public:
  // Counts the lanes whose sign is not 0, and returns their slopes.
  PYDL_INLINE Vec slopes(Vec scores, Vec signs) {
    const Vec x = signs * scores, small = exp_nonpositive(-abs(x));
    linear_ += max(x, Vec(0));
    product_ *= fma(abs(signs), small, Vec(1));
    if (++factors_ == kMostFactors) settle();
    return signs * select(x > Vec(0), Vec(1), small) / (Vec(1) + small);
  }
  PYDL_INLINE double total() { return settle(), total_; }

 private:
  static constexpr int kMostFactors = 100;  // each is at most 2

  PYDL_INLINE void settle() {
    total_ += reduce_sum(linear_ + log(product_));
    linear_ = Vec(0), product_ = Vec(1), factors_ = 0;
  }

  Vec linear_{0}, product_{1};
  int factors_ = 0;
  double total_ = 0;
};

struct Tally {
  double loss, count;
};

// Runs stretch(begin, end, worker, memory) -> Tally over [0, count), and stores the totals. Stretches start in order,
// as the falling rate needs. `memory` is `bytes` of the thread's own, zeros at first.
template <class Stretch>
PYDL_INLINE void train_stretches(const Context& context, const Descent& descent, int64_t count, int64_t length,
                                 Nanoseconds cost, int threads, int64_t bytes, const Stretch& stretch) {
  constexpr int64_t kApart = 128;  // the hardware fetches lines in pairs
  const FlushDenormals flush;
  const int64_t each = kApart + round_up(bytes, kApart);
  const Scratch scratch(context, threads * each);
  __builtin_memset(scratch.as<char>(), 0, threads * each);
  const auto tally_of = [&](int worker)
                            PYDL_LAMBDA { return reinterpret_cast<Tally*>(scratch.as<char>() + worker * each); };
  alignas(kApart) int64_t next = 0;
  parallel_tasks(ceil_div(count, length), cost, threads, [&](int64_t, int worker) {
    const int64_t begin = __atomic_fetch_add(&next, length, __ATOMIC_RELAXED);
    const Tally part =
        stretch(begin, lesser(begin + length, count), worker, scratch.as<char>() + worker * each + kApart);
    tally_of(worker)->loss += part.loss, tally_of(worker)->count += part.count;
  });
  Tally all{};
  for (int worker = 0; worker < threads; ++worker)
    all.loss += tally_of(worker)->loss, all.count += tally_of(worker)->count;
  static_cast<real*>(descent.totals)[0] = static_cast<real>(all.loss);
  static_cast<real*>(descent.totals)[1] = static_cast<real>(all.count);
}

// Hands out consecutive arrays of a thread's memory. Started at null, it measures them.
struct Carver {
  char* memory;
  int64_t used = 0;

  template <class T>
  PYDL_INLINE T* take(int64_t count) {
    T* array = memory ? reinterpret_cast<T*>(memory + used) : nullptr;
    used += round_up(count * static_cast<int64_t>(sizeof(T)), 64);
    return array;
  }
};

}  // namespace pydl::cpu::PYDL_COPY
