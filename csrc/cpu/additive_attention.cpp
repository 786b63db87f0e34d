// The scores of additive attention. Backward computes each tanh again, which is quicker than reading it from memory.
//
// tanh(q + k) = (exp(2q) - exp(-2k)) / (exp(2q) + exp(-2k)). With several queries, each query and key therefore needs
// one exponential, and each pair only a division.
#include "cpu/attention.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr real kLargest = 40;  // of the arguments whose exponentials, and their sums, are normal numbers

// `low` is what rounding took from `high`, without which the difference would lose a small tanh.
struct Growth {
  Vec high, low;
};

// exp(2x). Marks in `beyond` the lanes for which it is not valid.
PYDL_INLINE Growth growth(Vec x, Mask& beyond) {
  beyond = beyond | ~(abs(x) <= Vec(kLargest));
  const detail::Exponential e = detail::exponential(x + x);
  const Vec power = detail::power_of_two(e.integer), rounded = Vec(1) + e.fraction;
  return {rounded * power, (e.fraction - (rounded - Vec(1))) * power};
}

PYDL_INLINE Vec tanh_of_sum(const Growth& query, const Growth& key) {
  return ((query.high - key.high) + (query.low - key.low)) / (query.high + key.high);
}

bool shares_exponentials(const AdditiveInput& in) { return kSingle && in.queries >= 3 && in.keys >= 3; }

Nanoseconds cost_of(const AdditiveInput& in) {
  const Nanoseconds per_vector = !kSingle ? 30 : shares_exponentials(in) ? 2 : 5;
  return per_vector * static_cast<double>(in.batch * in.queries * in.keys) * ceil_div(in.width, kLanes);
}

// Fills `to` with exp(2 * sign * x) for `rows` rows, in whole vectors. Returns whether all are valid.
bool list_growths(const real* x, int64_t rows, int64_t width, real sign, Growth* to) {
  Mask beyond = Mask::first(0);
  for (int64_t row = 0; row < rows; ++row, x += width)
    for_vectors(width,
                [&](int64_t h, int64_t n) PYDL_LAMBDA { *to++ = growth(Vec::load(x + h, n) * Vec(sign), beyond); });
  return !any(beyond);
}

// scores[k] = the sum of weight * tanh_at(k, h, n) over the vectors of a row
template <class Tanh>
PYDL_INLINE void score_row(const AdditiveInput& in, real* scores, const Tanh& tanh_at) {
  const real* weight = static_cast<const real*>(in.weight);
  for (int64_t k = 0; k < in.keys; ++k) {
    Vec sum(0);
    for_vectors(in.width,
                [&](int64_t h, int64_t n) PYDL_LAMBDA { sum = fma(tanh_at(k, h, n), Vec::load(weight + h, n), sum); });
    scores[k] = reduce_sum(sum);
  }
}

// The gradients of `n` features from number `h`, in one item of the batch. `memory` has three vectors for each key.
void differentiate(const AdditiveScoresBackward& a, int64_t batch, int64_t h, int64_t n, Vec* memory) {
  const int64_t queries = a.input.queries, keys = a.input.keys, width = a.input.width;
  const real* key = static_cast<const real*>(a.input.key) + batch * keys * width + h;
  const Vec weight = Vec::load(static_cast<const real*>(a.input.weight) + h, n);
  const bool shared = shares_exponentials(a.input);
  Vec* dkeys = memory;
  Growth* decays = reinterpret_cast<Growth*>(memory + keys);
  Mask keys_beyond = Mask::first(0);
  for (int64_t k = 0; k < keys; ++k) {
    dkeys[k] = Vec(0);
    if (shared) decays[k] = growth(-Vec::load(key + k * width, n), keys_beyond);
  }
  for (int64_t row = batch * queries; row < (batch + 1) * queries; ++row) {
    const int64_t at = row * width + h;
    const real* dscores = static_cast<const real*>(a.dscores) + row * keys;
    const Vec query = Vec::load(static_cast<const real*>(a.input.query) + at, n);
    Vec dquery(0), dweight(0);
    const auto over_keys = [&](const auto& tanh_at) PYDL_LAMBDA {
      for (int64_t k = 0; k < keys; ++k) {
        const Vec t = tanh_at(k), dscore(dscores[k]), slope = fma(-t, t, Vec(1));
        dweight = fma(dscore, t, dweight);
        dquery = fma(dscore, slope, dquery);
        dkeys[k] = fma(dscore, slope, dkeys[k]);
      }
    };
    Mask beyond = keys_beyond;
    const Growth own = shared ? growth(query, beyond) : Growth{};
    if (shared && !any(beyond))
      over_keys([&](int64_t k) PYDL_LAMBDA { return tanh_of_sum(own, decays[k]); });
    else
      over_keys([&](int64_t k) PYDL_LAMBDA { return tanh(query + Vec::load(key + k * width, n)); });
    (dquery * weight).store(static_cast<real*>(a.dquery) + at, n);
    dweight.store(static_cast<real*>(a.dweight) + at, n);
  }
  real* dkey = static_cast<real*>(a.dkey) + batch * keys * width + h;
  for (int64_t k = 0; k < keys; ++k) (dkeys[k] * weight).store(dkey + k * width, n);
}

}  // namespace

template <>
void Backend::run(const Context& context, const AdditiveScores& a) {
  const AdditiveInput& given = a.input;
  const bool shared = shares_exponentials(given);
  const int64_t vectors = ceil_div(given.width, kLanes), size = shared ? 2 * (given.keys + 1) * vectors * kLanes : 1;
  parallel_work(context, given.batch * given.queries, size, cost_of(given),
                [&](int64_t begin, int64_t end, real* memory) {
                  const AdditiveInput in = given;
                  Growth *growths = reinterpret_cast<Growth*>(memory), *decays = growths + vectors;
                  bool keys_valid = false;
                  for (int64_t row = begin; row < end; ++row) {
                    const real* query = static_cast<const real*>(in.query) + row * in.width;
                    const real* key = static_cast<const real*>(in.key) + row / in.queries * in.keys * in.width;
                    real* scores = static_cast<real*>(a.scores) + row * in.keys;
                    if (shared && (row == begin || row % in.queries == 0))
                      keys_valid = list_growths(key, in.keys, in.width, -1, decays);
                    if (keys_valid && list_growths(query, 1, in.width, 1, growths))
                      score_row(in, scores, [=](int64_t k, uint64_t h, int64_t) PYDL_LAMBDA {
                        return tanh_of_sum(growths[h / kLanes], decays[k * vectors + h / kLanes]);
                      });
                    else
                      score_row(in, scores, [=](int64_t k, int64_t h, int64_t n) PYDL_LAMBDA {
                        return tanh(Vec::load(query + h, n) + Vec::load(key + k * in.width + h, n));
                      });
                  }
                });
}

template <>
void Backend::run(const Context& context, const AdditiveScoresBackward& a) {
  const int64_t width = a.input.width, vectors = ceil_div(width, kLanes);
  parallel_work(context, a.input.batch * vectors, 3 * a.input.keys * kLanes, cost_of(a.input),
                [&](int64_t begin, int64_t end, real* memory) {
                  for (int64_t i = begin; i < end; ++i) {
                    const int64_t h = i % vectors * kLanes;
                    differentiate(a, i / vectors, h, lesser(kLanes, width - h), reinterpret_cast<Vec*>(memory));
                  }
                });
}

}  // namespace pydl::cpu::PYDL_COPY
