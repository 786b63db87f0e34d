// Contracts and formulas of random numbers: Philox4x32-10 (Salmon et al., 2011). An element's bits depend only
// on the seed and its position in the stream, never on the device, the instruction set or the threads.
//
// A call uses blocks of 16 counters, each of which gives 4 words. Word w of counter 16 * b + l is number
// 64 * b + 16 * w + l of the call, so that a vector of counters fills whole vectors of results.
#pragma once

#include "core/dtype.h"
#include "kernels/scalar_math.h"

namespace pydl {

// Lives in the memory of the device, so that a replayed graph draws new numbers.
struct RandomState {
  uint64_t seed;
  uint64_t offset;  // the next unused counter, a multiple of 16
};

inline constexpr int64_t kRandomLanes = 16;
inline constexpr int64_t kRandomBlock = 4 * kRandomLanes;

// *ticket = *state; then state->offset += counters. The other kernels draw from a ticket.
struct RandomTicket {
  RandomState *state, *ticket;
  uint64_t counters;
};

// The counters that `count` words take.
PYDL_INLINE constexpr uint64_t counters_for(int64_t count) { return ceil_div(count, kRandomBlock) * kRandomLanes; }

// Where a kernel draws from. With a `state` it also does the work of RandomTicket, and then `ticket` may be null.
struct RandomSource {
  RandomState *state, *ticket;

  PYDL_INLINE RandomState start() const { return state ? *state : *ticket; }
  PYDL_INLINE void advance(RandomState start, int64_t count) const {
    if (ticket) *ticket = start;
    state->offset = start.offset + counters_for(count);
  }
};

// Their parameters are a and b.
enum class Distribution {
  Uniform,      // in [a, b)
  Normal,       // with mean a and deviation b
  LogNormal,    // the exponential of that
  Exponential,  // with mean a; never 0, whose logarithm Gumbel noise would take
  Geometric,    // that, rounded up
  Cauchy,       // with median a and half width b
  Bernoulli,    // 1 with probability a, else 0
  Count
};

// out [count] = formula::draw<distribution>, one word an element.
struct Random {
  Distribution distribution;
  RandomSource source;
  double a, b;
  void* out;
  int64_t count;
};

// out [count] = formula::random_integer, as `dtype`. The state moves on by `count`, rounded up to kRandomLanes. The
// float32 kernel serves every dtype.
struct RandomIntegers {
  RandomState* state;
  int64_t low;
  uint64_t range;
  DType dtype;
  void* out;
  int64_t count;
};

// y [count] = formula::dropout, one word an element; 0 < p < 1. With the same ticket and no shifts it is its own
// gradient.
struct Dropout {
  RandomSource source;
  double p;
  const void* x;
  void* y;
  int64_t count;
  double scale;
  double kept_shift = -0.0, dropped_shift = -0.0;  // adding -0 changes nothing, not even a sign
};

namespace formula {

PYDL_INLINE void multiply_wide(uint32_t a, uint32_t b, uint32_t& high, uint32_t& low) {
  const uint64_t product = static_cast<uint64_t>(a) * b;
  high = static_cast<uint32_t>(product >> 32);
  low = static_cast<uint32_t>(product);
}

// `words` come in as the counter (low half, high half, 0, 0) and leave random.
template <class Bits>
PYDL_INLINE void philox(Bits (&words)[4], uint64_t seed) {
  auto key0 = static_cast<uint32_t>(seed), key1 = static_cast<uint32_t>(seed >> 32);
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9u, key1 += 0xBB67AE85u) {
    Bits high0, low0, high1, low1;
    multiply_wide(words[0], 0xD2511F53u, high0, low0);
    multiply_wide(words[2], 0xCD9E8D57u, high1, low1);
    words[0] = high1 ^ words[1] ^ key0;
    words[1] = low1;
    words[2] = high0 ^ words[3] ^ key1;
    words[3] = low0;
  }
}

// A word becomes a number in [0, 1) as (word >> kUnitShift) * kUnitScale.
inline constexpr int kUnitShift = 8;
inline constexpr double kUnitScale = 1.0 / (1 << 24);

// Turns the four numbers in [0, 1) of one counter into its results.
template <Distribution distribution, class T>
PYDL_INLINE void draw(T (&units)[4], T a, T b) {
  const T half_step = T(kUnitScale / 2);
  if constexpr (distribution == Distribution::Uniform) {
    for (T& unit : units) {
      const T value = a + unit * (b - a);
      unit = select(value >= b, a, value);  // rounding can reach b
    }
  } else if constexpr (distribution == Distribution::Normal) {
    for (int i = 0; i < 4; i += 2) {  // Box and Muller's method
      const T radius = b * sqrt(T(-2) * log(T(1) - units[i]));
      const T angle = T(6.283185307179586) * units[i + 1];
      units[i] = a + radius * cos(angle);
      units[i + 1] = a + radius * sin(angle);
    }
  } else if constexpr (distribution == Distribution::LogNormal) {
    draw<Distribution::Normal>(units, a, b);
    for (T& unit : units) unit = exp(unit);
  } else if constexpr (distribution == Distribution::Exponential) {
    for (T& unit : units) unit = a * select(unit < half_step, half_step, -log(T(1) - unit));
  } else if constexpr (distribution == Distribution::Geometric) {
    draw<Distribution::Exponential>(units, a, b);
    for (T& unit : units) unit = ceil(unit);
  } else if constexpr (distribution == Distribution::Cauchy) {
    for (T& unit : units) unit = a + b * tan(T(3.141592653589793) * (unit - T(0.5) + half_step));
  } else {
    for (T& unit : units) unit = select(unit < a, T(1), T(0));
  }
}

// Plain dropout's `scale` is 1 / (1 - p). A dropped NaN stays NaN, as in PyTorch.
template <class T>
PYDL_INLINE T dropout(T x, T unit, T p, T scale) {
  return x * select(unit < p, T(0), scale);
}
template <class T>
PYDL_INLINE T dropout(T x, T unit, T p, T scale, T kept_shift, T dropped_shift) {
  return dropout(x, unit, p, scale) + select(unit < p, dropped_shift, kept_shift);
}

// In [low, low + range), range > 0; the bias is below range / 2^64. Each kRandomLanes counters serve twice as many
// elements: the first with their words 0 and 1, the rest with 2 and 3.
PYDL_INLINE int64_t random_integer(const RandomState& ticket, int64_t i, int64_t low, uint64_t range) {
  const uint64_t counter = ticket.offset + i / (2 * kRandomLanes) * kRandomLanes + i % kRandomLanes;
  uint32_t words[4] = {static_cast<uint32_t>(counter), static_cast<uint32_t>(counter >> 32), 0, 0};
  philox(words, ticket.seed);
  if (i / kRandomLanes % 2) words[0] = words[2], words[1] = words[3];
  return static_cast<int64_t>(low + (static_cast<uint64_t>(words[1]) << 32 | words[0]) % range);
}

}  // namespace formula
}  // namespace pydl
