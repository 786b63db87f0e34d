#include "cpu/softmax_inner.h"

#include "cpu/exports.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kStripVectors = 32;
constexpr int64_t kCached = (256 << 10) / sizeof(real);

// Neighbouring softmaxes, whose values stay in the cache from one pass to the next.
struct Strip {
  int64_t width, length, stride;
  // What to prefetch: the next strip, during passes that would leave memory idle; or, where the cache has no room for
  // two, the next rows of this one, during the pass that first meets an array.
  int64_t next;
  bool large;

  PYDL_INLINE void fetch(const real* at) const { __builtin_prefetch(at + next, 0, 2); }

  // results = the folds of term(vector of the strip, offset, lanes) along the softmaxes
  template <class Fold, class Term>
  PYDL_INLINE void fold(Vec* results, const Term& term) const {
    typename Fold::Total totals[kStripVectors];
    const bool several = length > kRowsAtOnce;
    for_groups([&](int64_t v, int64_t first, int64_t at, int64_t rows, int64_t n) PYDL_LAMBDA {
      Vec partial = Fold::identity();
#pragma GCC unroll 2
      for (int64_t row = 0; row < rows; ++row) partial = Fold::merge(partial, term(v, at + row * stride, n));
      if (!several) return void(results[v] = partial);
      if (first == 0) totals[v] = Fold::Total::empty();
      totals[v].add(partial);
    });
    for (int64_t v = 0; several && v * kLanes < width; ++v) results[v] = totals[v].value();
  }

  // out = value(vector of the strip, offset, lanes). A load stalls if a partial store has just reached over it, so a
  // group's loads come before its stores.
  template <class Value>
  PYDL_INLINE void map(real* out, const Value& value) const {
    for_groups([&](int64_t v, int64_t, int64_t at, int64_t rows, int64_t n) PYDL_LAMBDA {
      Vec values[kRowsAtOnce];
#pragma GCC unroll 1
      for (int64_t row = 0; row < rows; ++row) {
        const Vec result = value(v, at + row * stride, n);
        n == kLanes ? result.store(out + at + row * stride) : void(values[row] = result);
      }
#pragma GCC unroll 1
      for (int64_t row = 0; n < kLanes && row < rows; ++row) values[row].store(out + at + row * stride, n);
    });
  }

  template <class Visit>
  PYDL_INLINE void for_groups(const Visit& visit) const {
    for (int64_t first = 0; first < length; first += kRowsAtOnce)
      for_vectors(width, [&](uint64_t i, int64_t n) PYDL_LAMBDA {
        visit(i / kLanes, first, first * stride + i, lesser(kRowsAtOnce, length - first), n);
      });
  }
};

// The arrays of either direction: x, none and y; or y, dy and dx. The result may replace an input.
struct Arrays {
  const real *first, *second;
  real* result;
};

constexpr int kFew = 4;

// Softmaxes of up to kFew values stay in registers.
void forward_few(const Strip strip, bool logarithm, const Arrays arrays) {
  const auto for_rows = [&](const auto& visit) PYDL_LAMBDA {
#pragma GCC unroll 4
    for (int row = 0; row < kFew; ++row)
      if (row < strip.length) visit(row);
  };
  for_vectors(strip.width, [&](int64_t i, int64_t n) PYDL_LAMBDA {
    Vec values[kFew] = {}, peak = Peak::identity(), sum(0);
    for_rows([&](int row)
                 PYDL_LAMBDA { peak = max(peak, values[row] = Vec::load(arrays.first + row * strip.stride + i, n)); });
    for_rows([&](int row) PYDL_LAMBDA {
      const Vec shifted = values[row] - peak, term = exp_nonpositive(shifted);
      values[row] = logarithm ? shifted : term, sum += term;
    });
    const Vec last = logarithm ? log(sum) : Vec(1) / sum;
    for_rows([&](int row) PYDL_LAMBDA {
      (logarithm ? values[row] - last : values[row] * last).store(arrays.result + row * strip.stride + i, n);
    });
  });
}

void forward(const Strip strip, bool logarithm, const Arrays& arrays) {
  if (strip.length <= kFew) return forward_few(strip, logarithm, arrays);
  const real* x = arrays.first;
  real* y = arrays.result;
  Vec peaks[kStripVectors], sums[kStripVectors];
  strip.fold<Peak>(peaks, [&](int64_t, int64_t at, int64_t n) PYDL_LAMBDA {
    if (strip.large) strip.fetch(x + at);
    return Vec::load(x + at, n);
  });
  strip.fold<Sum>(sums, [&](int64_t v, int64_t at, int64_t n) PYDL_LAMBDA {
    if (!strip.large) strip.fetch(x + at);
    strip.fetch(y + at);
    const Vec term = exp_nonpositive(Vec::load(x + at, n) - peaks[v]);
    if (!logarithm) term.store(y + at, n);
    return term;
  });
  for (int64_t v = 0; v * kLanes < strip.width; ++v) sums[v] = logarithm ? log(sums[v]) : Vec(1) / sums[v];
  strip.map(y, [&](int64_t v, int64_t at, int64_t n) PYDL_LAMBDA {
    return logarithm ? Vec::load(x + at, n) - peaks[v] - sums[v] : Vec::load(y + at, n) * sums[v];
  });
}

void backward(const Strip strip, bool logarithm, const Arrays& arrays) {
  const real *y = arrays.first, *dy = arrays.second;
  real* dx = arrays.result;
  Vec sums[kStripVectors];
  strip.fold<Sum>(sums, [&](int64_t, int64_t at, int64_t n) PYDL_LAMBDA {
    if (strip.large)
      strip.fetch(y + at), strip.fetch(dy + at);
    else
      strip.fetch(dx + at);
    return logarithm ? Vec::load(dy + at, n) : Vec::load(dy + at, n) * Vec::load(y + at, n);
  });
  strip.map(dx, [&](int64_t v, int64_t at, int64_t n) PYDL_LAMBDA {
    if (strip.large)
      strip.fetch(dx + at);
    else
      strip.fetch(y + at), strip.fetch(dy + at);
    const Vec value = Vec::load(y + at, n), gradient = Vec::load(dy + at, n);
    return logarithm ? gradient - exp(value) * sums[v] : value * (gradient - sums[v]);
  });
}

using Direction = void (*)(Strip, bool, const Arrays&);

constexpr int64_t kMostPacked = 16384 / sizeof(real);

// Small slices [columns, inner] would leave the vectors partly empty, so several are interleaved into one wide strip.
void run_interleaved(Direction direction, bool logarithm, const Arrays& arrays, int64_t rows, int64_t columns,
                     int64_t inner) {
  const int64_t slice = columns * inner, most = lesser(kMostPacked / slice, kStripVectors * kLanes / inner);
  const int64_t step = most > kLanes ? most / kLanes * kLanes : most;
  const Nanoseconds cost = static_cast<double>(rows * (slice + inner)) * (kSingle ? 8.0 : 16.0) / kLanes;
  parallel_ranges(rows, step, cost, [&](int64_t begin, int64_t end) {
    alignas(64) real first[kMostPacked], second[kMostPacked];
    for (; begin < end; begin += step) {
      const int64_t count = lesser(step, end - begin);
      transpose_tile({arrays.first + begin * slice, first, slice, count, count, slice});
      if (arrays.second) transpose_tile({arrays.second + begin * slice, second, slice, count, count, slice});
      direction({inner * count, columns, inner * count, 0, false}, logarithm, {first, second, first});
      transpose_tile({first, arrays.result + begin * slice, count, slice, slice, count});
    }
  });
}

void run(Direction direction, bool logarithm, const Arrays& arrays, int64_t rows, int64_t columns, int64_t inner) {
  const FlushDenormals flush;
  const int64_t vectors = ceil_div(inner, kLanes);
  if (3 * inner < 2 * vectors * kLanes && rows >= kLanes / 2 && columns * inner * kLanes / 2 <= kMostPacked)
    return run_interleaved(direction, logarithm, arrays, rows, columns, inner);
  const Nanoseconds cost = static_cast<double>(rows * vectors * (columns + 2)) * (kSingle ? 6 : 14);
  // Threads that shared out narrower strips would keep taking the lines at their borders from each other.
  const int64_t shares = lesser(ceil_div(threads_for(cost), rows), inner / (8 * kLine));
  const int64_t wanted = greater(ceil_div(vectors, kStripVectors), shares);
  const int64_t width = ceil_div(vectors, wanted) * kLanes, strips = ceil_div(inner, width);
  parallel_ranges(rows * strips, 1, cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t left = i % strips * width, at = i / strips * columns * inner + left;
      const bool large = width * columns > kCached;
      const int64_t next = large ? kRowsAtOnce * inner : left + width < inner ? width : columns * inner - left;
      direction({lesser(width, inner - left), columns, inner, next, large}, logarithm,
                {arrays.first + at, arrays.second ? arrays.second + at : nullptr, arrays.result + at});
    }
  });
}

}  // namespace

void run_inner(const Softmax& s) {
  run(forward, s.log, {static_cast<const real*>(s.x), nullptr, static_cast<real*>(s.y)}, s.rows, s.columns, s.inner);
}

void run_inner(const SoftmaxBackward& s) {
  run(backward, s.log, {static_cast<const real*>(s.y), static_cast<const real*>(s.dy), static_cast<real*>(s.dx)},
      s.rows, s.columns, s.inner);
}

}  // namespace pydl::cpu::PYDL_COPY
