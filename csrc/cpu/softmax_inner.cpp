#include "cpu/softmax_inner.h"

#include "cpu/fold.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kStripVectors = 32;

// Neighbouring softmaxes, whose values stay in the cache from one pass to the next.
struct Strip {
  int64_t start, width, length, stride;

  // Calls visit(vector of the strip, offset, lanes) for all its values.
  template <class Visit>
  PYDL_INLINE void pass(const Visit& visit) const {
    for (int64_t left = length, at = start, count = width, step = stride; left > 0; --left, at += step)
      for_vectors(count, [&](uint64_t i, int64_t n) PYDL_LAMBDA { visit(i / kLanes, at + i, n); });
  }

  // sums = the totals of term(vector, offset, lanes)
  template <class Term>
  PYDL_INLINE void sum(Vec* sums, const Term& term) const {
    ExactTotal totals[kStripVectors];
    for (int64_t v = 0; v * kLanes < width; ++v) totals[v] = ExactTotal::empty();
    pass([&](int64_t v, int64_t at, int64_t n) PYDL_LAMBDA { totals[v].add(term(v, at, n)); });
    for (int64_t v = 0; v * kLanes < width; ++v) sums[v] = totals[v].value();
  }
};

template <class Contract, class Body>
PYDL_INLINE void parallel_strips(const Contract& softmax, const Body& body) {
  const FlushDenormals flush;
  const int64_t inner = softmax.inner, vectors = ceil_div(inner, kLanes);
  const Nanoseconds cost = static_cast<double>(softmax.rows * vectors * (softmax.columns + 2)) * (kSingle ? 6 : 14);
  const int64_t wanted = greater(ceil_div(vectors, kStripVectors), ceil_div(threads_for(cost), softmax.rows));
  const int64_t width = ceil_div(vectors, wanted) * kLanes, strips = ceil_div(inner, width);
  parallel_ranges(softmax.rows * strips, 1, cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = i % strips * width;
      body(Strip{i / strips * softmax.columns * inner + first, lesser(width, inner - first), softmax.columns, inner});
    }
  });
}

}  // namespace

void run_inner(const Softmax& softmax) {
  parallel_strips(softmax, [&](const Strip& strip) {
    const real* x = static_cast<const real*>(softmax.x);
    real* y = static_cast<real*>(softmax.y);
    const bool logarithm = softmax.log;
    Vec peaks[kStripVectors], sums[kStripVectors];
    for (int64_t v = 0; v * kLanes < strip.width; ++v) peaks[v] = Vec(-kInfinity);
    // A NaN that the peak misses reaches the result through the sum.
    strip.pass([&](int64_t v, int64_t at, int64_t n) PYDL_LAMBDA { peaks[v] = max(peaks[v], Vec::load(x + at, n)); });
    strip.sum(sums, [&](int64_t v, int64_t at, int64_t n) PYDL_LAMBDA {
      const Vec shifted = Vec::load(x + at, n) - peaks[v], term = exp_nonpositive(shifted);
      (logarithm ? shifted : term).store(y + at, n);
      return term;
    });
    for (int64_t v = 0; v * kLanes < strip.width; ++v) sums[v] = logarithm ? log(sums[v]) : Vec(1) / sums[v];
    strip.pass([&](int64_t v, int64_t at, int64_t n) PYDL_LAMBDA {
      (logarithm ? Vec::load(y + at, n) - sums[v] : Vec::load(y + at, n) * sums[v]).store(y + at, n);
    });
  });
}

void run_inner(const SoftmaxBackward& softmax) {
  parallel_strips(softmax, [&](const Strip& strip) {
    const real *y = static_cast<const real*>(softmax.y), *dy = static_cast<const real*>(softmax.dy);
    real* dx = static_cast<real*>(softmax.dx);
    const bool logarithm = softmax.log;
    Vec sums[kStripVectors];
    strip.sum(sums, [&](int64_t, int64_t at, int64_t n) PYDL_LAMBDA {
      return logarithm ? Vec::load(dy + at, n) : Vec::load(dy + at, n) * Vec::load(y + at, n);
    });
    strip.pass([&](int64_t v, int64_t at, int64_t n) PYDL_LAMBDA {
      const Vec value = Vec::load(y + at, n), gradient = Vec::load(dy + at, n);
      (logarithm ? gradient - exp(value) * sums[v] : value * (gradient - sums[v])).store(dx + at, n);
    });
  });
}

}  // namespace pydl::cpu::PYDL_COPY
