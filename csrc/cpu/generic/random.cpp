// The generator's state, random integers and shuffles.
#include "kernels/random.h"

#include "cpu/generic/backend.h"
#include "cpu/generic/divisor.h"
#include "kernels/order.h"

namespace pydl::cpu::generic {
namespace {

// 32 bits in the low half of 64, which is where the vector units' wide multiplication takes them from.
struct Word {
  uint64_t bits;
};

PYDL_INLINE Word operator^(Word a, Word b) { return {a.bits ^ b.bits}; }
PYDL_INLINE Word operator^(Word a, uint32_t b) { return {a.bits ^ b}; }
PYDL_INLINE void multiply_wide(Word a, uint32_t b, Word& high, Word& low) {
  low.bits = (a.bits & 0xffffffff) * b;
  high.bits = low.bits >> 32;
}

}  // namespace

template <>
void Backend::run(const Context&, const RandomTicket& draw) {
  *draw.ticket = *draw.state;
  draw.state->offset += draw.counters;
}

template <>
void Backend::run(const Context&, const RandomIntegers& random) {
  constexpr int64_t kStretch = 256;
  const Divisor range(random.range);
  parallel_ranges(random.count, 64, 2 * static_cast<double>(random.count), [&](int64_t begin, int64_t end) {
    const RandomState ticket = *random.ticket;
    // formula::random_integer, with the bits drawn by vectors and the division made once.
    for (int64_t start = begin; start < end; start += kStretch) {
      const int64_t count = lesser(kStretch, end - start);
      auto* out = reinterpret_cast<uint64_t*>(random.out) + start;
      vectorised([=] {
        for (int64_t i = 0; i < count; ++i) {
          const uint64_t counter = ticket.offset + start + i;
          Word words[4] = {{counter}, {counter >> 32}, {0}, {0}};
          formula::philox(words, ticket.seed);
          out[i] = words[1].bits << 32 | static_cast<uint32_t>(words[0].bits);
        }
      });
      for (int64_t i = 0, low = random.low; i < count; ++i) {
        uint64_t bits = out[i];
        out[i] = low + range.peel(bits);
      }
    }
  });
}

// Fisher and Yates's shuffle, from the inside out.
template <>
void Backend::run(const Context&, const Shuffle& shuffle) {
  const int64_t count = shuffle.count;
  const Nanoseconds cost = 3 * static_cast<double>(count);
  const int64_t parts = 1 + static_cast<int64_t>(cost / 1e7);
  parallel_tasks(parts, cost, 1, [=, keys = shuffle.keys, out = shuffle.out](int64_t part, int) {
    for (int64_t i = count * part / parts, end = count * (part + 1) / parts; i < end; ++i) {
      const uint64_t place = high_product(static_cast<uint64_t>(keys[i]) << (64 - Shuffle::kBits), i + 1);
      out[i] = i;
      out[i] = out[place];
      out[place] = i;
    }
  });
}

}  // namespace pydl::cpu::generic
