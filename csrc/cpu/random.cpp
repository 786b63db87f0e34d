// Random numbers and dropout: a vector of Philox counters gives four vectors of results.
#include "kernels/random.h"

#include "cpu/simd/math.h"
#include "cpu/simd/words.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

// For each vector of counters, calls shape(units) on its four vectors of numbers in [0, 1), and then
// use(at, n, unit) for each of those that begins below `count`.
template <class Shape, class Use>
PYDL_INLINE void for_units(const RandomSource& source, int64_t count, Nanoseconds per_vector, const Shape& shape,
                           const Use& use) {
  const RandomState ticket = source.start();
  if (source.state) source.advance(ticket, count);
  const Nanoseconds cost = per_vector * static_cast<double>(count) / kLanes;
  parallel_ranges(count, kRandomBlock, cost, [=](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; block += kRandomBlock)
      for (int64_t lane = 0; lane < kRandomLanes && block + lane < end; lane += kLanes) {
        // The offset is a multiple of the lanes, so no carry falls within a vector.
        const uint64_t counter = ticket.offset + block / 4 + lane;
        Words words[4] = {Words::counting_from(counter), Words::filled(counter >> 32), Words::filled(0),
                          Words::filled(0)};
        formula::philox(words, ticket.seed);
        Vec units[4];
        for (int w = 0; w < 4; ++w) units[w] = (words[w] >> formula::kUnitShift).to_real() * Vec(formula::kUnitScale);
        shape(units);
#pragma GCC unroll 4
        for (int w = 0; w < 4; ++w) {
          const int64_t at = block + w * kRandomLanes + lane;
          if (at + kLanes <= end)
            use(at, int64_t{kLanes}, units[w]);
          else if (at < end)
            use(at, end - at, units[w]);
        }
      }
  });
}

template <Distribution kDistribution>
void draw(const Random& random, Nanoseconds per_vector) {
  const Vec a(random.a), b(random.b);
  real* out = static_cast<real*>(random.out);
  for_units(
      random.source, random.count, per_vector,
      [=](Vec(&units)[4]) PYDL_LAMBDA { formula::draw<kDistribution>(units, a, b); },
      [=](int64_t at, int64_t n, Vec value) PYDL_LAMBDA { value.store(out + at, n); });
}

}  // namespace

template <>
void Backend::run(const Context&, const Random& random) {
  random.distribution == Distribution::Uniform ? draw<Distribution::Uniform>(random, 5)
                                               : draw<Distribution::Normal>(random, 15);
}

template <>
void Backend::run(const Context&, const Dropout& dropout) {
  const Vec p(dropout.p), scale(1 / (1 - dropout.p));
  const real* x = static_cast<const real*>(dropout.x);
  real* y = static_cast<real*>(dropout.y);
  for_units(
      dropout.source, dropout.count, 5, [](Vec(&)[4]) {},
      [=](int64_t at, int64_t n, Vec unit)
          PYDL_LAMBDA { formula::dropout(Vec::load(x + at, n), unit, p, scale).store(y + at, n); });
}

}  // namespace pydl::cpu::PYDL_COPY
