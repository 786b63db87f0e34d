// The generator's state, and shuffles.
#include "kernels/random.h"

#include "cpu/generic/backend.h"
#include "cpu/generic/divisor.h"
#include "kernels/order.h"

namespace pydl::cpu::generic {

template <>
void Backend::run(const Context&, const RandomTicket& draw) {
  *draw.ticket = *draw.state;
  draw.state->offset += draw.counters;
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
