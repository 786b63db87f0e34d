// Random numbers and dropout: a vector of Philox counters gives four vectors of results.
#include "kernels/random.h"

#include "cpu/generic/divisor.h"
#include "cpu/simd/math.h"
#include "cpu/simd/words.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

// The four words of each of kLanes counters. The first is a multiple of the lanes, so no carry falls among them.
PYDL_INLINE void draw_words(Words (&words)[4], uint64_t counter, uint64_t seed) {
  words[0] = Words::counting_from(counter), words[1] = Words::filled(counter >> 32);
  words[2] = words[3] = Words::filled(0);
  formula::philox(words, seed);
}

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
        Words words[4];
        draw_words(words, ticket.offset + block / 4 + lane, ticket.seed);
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
void draw(const Random& random) {
  constexpr bool kPlain = kDistribution == Distribution::Uniform || kDistribution == Distribution::Bernoulli;
  const Vec a(random.a), b(random.b);
  real* out = static_cast<real*>(random.out);
  for_units(
      random.source, random.count, kPlain ? 5 : 15,
      [=](Vec(&units)[4]) PYDL_LAMBDA { formula::draw<kDistribution>(units, a, b); },
      [=](int64_t at, int64_t n, Vec value) PYDL_LAMBDA { value.store(out + at, n); });
}

constexpr int64_t kStretch = 256;

// numbers [count] = the remainders of the 64-bit numbers whose halves are `high` and `low`.
void take_remainders(const uint32_t* high, const uint32_t* low, uint64_t range, uint64_t* numbers, int64_t count) {
  const auto whole = [&](int64_t i) PYDL_LAMBDA { return uint64_t{high[i]} << 32 | low[i]; };
  if ((range & (range - 1)) == 0) {
    for (int64_t i = 0; i < count; ++i) numbers[i] = whole(i) & (range - 1);
  } else if (range < 1 << 20) {
    // Vectors cannot divide integers, but here doubles hold every product exactly.
    constexpr double kRounder = 0x1.8p52;
    const auto size = static_cast<int32_t>(range);
    const double carry = static_cast<double>((uint64_t{1} << 32) % range), inverse = 1.0 / size;
    for (int64_t i = 0; i < count; ++i) {
      const double same = high[i] * carry + low[i], quotient = same * inverse + kRounder - kRounder;
      const auto rest = static_cast<int32_t>(same - quotient * size);
      numbers[i] = static_cast<uint32_t>(rest < 0 ? rest + size : rest);
    }
  } else {
    const generic::Divisor divisor(range);
    for (int64_t i = 0; i < count; ++i) {
      uint64_t bits = whole(i);
      numbers[i] = divisor.peel(bits);
    }
  }
}

}  // namespace

template <>
void Backend::run(const Context&, const Random& random) {
  formula::with_constant(random.distribution, [&](auto kind) { draw<decltype(kind)::value>(random); });
}

template <>
void Backend::run(const Context&, const RandomIntegers& random) {
  const RandomState ticket = *random.state;
  random.state->offset += round_up(random.count, kRandomLanes);
  const Nanoseconds cost = (0.3 + 8.0 / kLanes) * static_cast<double>(random.count);
  parallel_ranges(random.count, kStretch, cost, [=](int64_t begin, int64_t end) {
    for (int64_t start = begin; start < end; start += kStretch) {
      const int64_t count = lesser(kStretch, end - start);
      uint32_t halves[2][kStretch];
      uint64_t numbers[kStretch];
      for (int64_t block = 0; block < count; block += 2 * kRandomLanes)
        for (int64_t lane = 0; lane < kRandomLanes && block + lane < count; lane += kLanes) {
          Words words[4];
          draw_words(words, ticket.offset + (start + block) / 2 + lane, ticket.seed);
#pragma GCC unroll 4
          for (int w = 0; w < 4; ++w)
            __builtin_memcpy(halves[w % 2] + block + w / 2 * kRandomLanes + lane, &words[w], sizeof(Words));
        }
      take_remainders(halves[1], halves[0], random.range, numbers, count);
      with_type(random.dtype, [&]<class T>(T) {
        T* out = static_cast<T*>(random.out) + start;
        for (int64_t i = 0, low = random.low; i < count; ++i)
          out[i] = static_cast<T>(static_cast<int64_t>(low + numbers[i]));
      });
    }
  });
}

template <>
void Backend::run(const Context&, const Dropout& dropout) {
  const Vec p(dropout.p), scale(dropout.scale), kept(dropout.kept_shift), dropped(dropout.dropped_shift);
  const real* x = static_cast<const real*>(dropout.x);
  real* y = static_cast<real*>(dropout.y);
  for_units(
      dropout.source, dropout.count, 5, [](Vec(&)[4]) {},
      [=](int64_t at, int64_t n, Vec unit)
          PYDL_LAMBDA { formula::dropout(Vec::load(x + at, n), unit, p, scale, kept, dropped).store(y + at, n); });
}

}  // namespace pydl::cpu::PYDL_COPY
