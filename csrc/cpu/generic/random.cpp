// The generator's state, and random integers.
#include "kernels/random.h"

#include "cpu/generic/backend.h"

namespace pydl::cpu::generic {

template <>
void Backend::run(const Context&, const RandomTicket& draw) {
  *draw.ticket = *draw.state;
  draw.state->offset += draw.counters;
}

template <>
void Backend::run(const Context&, const RandomIntegers& random) {
  parallel_ranges(random.count, 8, 8 * static_cast<double>(random.count), [&](int64_t begin, int64_t end) {
    const RandomState ticket = *random.ticket;
    for (int64_t i = begin; i < end; ++i) random.out[i] = formula::random_integer(ticket, i, random.low, random.range);
  });
}

}  // namespace pydl::cpu::generic
