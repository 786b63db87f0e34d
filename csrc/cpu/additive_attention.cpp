// The scores of additive attention. Backward computes each tanh again, which is quicker than reading it from memory.
#include "cpu/simd/math.h"
#include "cpu/walk.h"
#include "kernels/attention.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

Nanoseconds cost_of(const AdditiveInput& in) {
  return (kSingle ? 3 : 30) * static_cast<double>(in.batch * in.queries * in.keys) * ceil_div(in.width, kLanes);
}

// The gradients of `n` features from number `h`, in one item of the batch.
PYDL_INLINE void differentiate(const AdditiveScoresBackward& a, int64_t batch, int64_t h, int64_t n) {
  const int64_t queries = a.input.queries, keys = a.input.keys, width = a.input.width;
  const real* key = static_cast<const real*>(a.input.key) + batch * keys * width + h;
  real* dkey = static_cast<real*>(a.dkey) + batch * keys * width + h;
  const Vec weight = Vec::load(static_cast<const real*>(a.input.weight) + h, n);
  for (int64_t q = 0; q < queries; ++q) {
    const int64_t row = batch * queries + q, at = row * width + h;
    const real* dscores = static_cast<const real*>(a.dscores) + row * keys;
    const Vec query = Vec::load(static_cast<const real*>(a.input.query) + at, n);
    Vec dquery(0), dweight(0);
    for (int64_t k = 0; k < keys; ++k) {
      const Vec t = tanh(query + Vec::load(key + k * width, n)), dscore(dscores[k]);
      const Vec slope = dscore * weight * fma(-t, t, Vec(1));
      dweight = fma(dscore, t, dweight);
      dquery += slope;
      (q ? slope + Vec::load(dkey + k * width, n) : slope).store(dkey + k * width, n);
    }
    dquery.store(static_cast<real*>(a.dquery) + at, n);
    dweight.store(static_cast<real*>(a.dweight) + at, n);
  }
}

}  // namespace

template <>
void Backend::run(const Context&, const AdditiveScores& a) {
  const AdditiveInput in = a.input;
  const real* weight = static_cast<const real*>(in.weight);
  const FlushDenormals flush;
  parallel_ranges(in.batch * in.queries, 1, cost_of(in), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const real* query = static_cast<const real*>(in.query) + row * in.width;
      const real* key = static_cast<const real*>(in.key) + row / in.queries * in.keys * in.width;
      for (int64_t k = 0; k < in.keys; ++k, key += in.width) {
        Vec sum(0);
        for_vectors(in.width, [&](int64_t h, int64_t n) PYDL_LAMBDA {
          sum = fma(tanh(Vec::load(query + h, n) + Vec::load(key + h, n)), Vec::load(weight + h, n), sum);
        });
        static_cast<real*>(a.scores)[row * in.keys + k] = reduce_sum(sum);
      }
    }
  });
}

template <>
void Backend::run(const Context&, const AdditiveScoresBackward& a) {
  const int64_t width = a.input.width, vectors = ceil_div(width, kLanes);
  const FlushDenormals flush;
  parallel_ranges(a.input.batch * vectors, 1, cost_of(a.input), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t batch = i / vectors, h = i % vectors * kLanes;
      h + kLanes <= width ? differentiate(a, batch, h, kLanes) : differentiate(a, batch, h, width - h);
    }
  });
}

}  // namespace pydl::cpu::PYDL_COPY
