// Random numbers. A thread takes one Philox counter, whose four words are the elements 16 apart that
// kernels/random.h assigns to it, so each half of a warp writes neighbouring elements.
#include "cuda/threads.cuh"
#include "kernels/random.h"

namespace pydl::cuda {
namespace {

// Fills `units` with numbers in [0, 1), and returns the element of the first.
__device__ __forceinline__ int64_t draw_units(const RandomState& ticket, int64_t i, float (&units)[4]) {
  const uint64_t counter = ticket.offset + i;
  uint32_t words[4] = {static_cast<uint32_t>(counter), static_cast<uint32_t>(counter >> 32), 0, 0};
  formula::philox(words, ticket.seed);
#pragma unroll
  for (int w = 0; w < 4; ++w)
    units[w] = static_cast<float>(words[w] >> formula::kUnitShift) * static_cast<float>(formula::kUnitScale);
  return i / kRandomLanes * kRandomBlock + i % kRandomLanes;
}

int64_t counters_for(int64_t count) { return ceil_div(count, kRandomBlock) * kRandomLanes; }

struct TicketBody {
  RandomTicket r;

  __device__ void operator()(int64_t) const {
    *r.ticket = *r.state;
    r.state->offset += r.counters;
  }
};

struct RandomBody {
  Random r;

  __device__ void operator()(int64_t i) const {
    float values[4];
    const int64_t first = draw_units(*r.ticket, i, values);
    const auto a = static_cast<float>(r.a), b = static_cast<float>(r.b);
    if (r.distribution == Distribution::Uniform)
      formula::draw<Distribution::Uniform>(values, a, b);
    else
      formula::draw<Distribution::Normal>(values, a, b);
#pragma unroll
    for (int w = 0; w < 4; ++w)
      if (first + w * kRandomLanes < r.count) static_cast<float*>(r.out)[first + w * kRandomLanes] = values[w];
  }
};

struct IntegersBody {
  RandomIntegers r;

  __device__ void operator()(int64_t i) const { r.out[i] = formula::random_integer(*r.ticket, i, r.low, r.range); }
};

struct DropoutBody {
  const RandomState* ticket;
  const float* x;
  float* y;
  int64_t count;
  float p, scale;

  __device__ void operator()(int64_t i) const {
    float units[4], values[4];
    const int64_t first = draw_units(*ticket, i, units);
#pragma unroll
    for (int w = 0; w < 4; ++w) values[w] = first + w * kRandomLanes < count ? x[first + w * kRandomLanes] : 0;
#pragma unroll
    for (int w = 0; w < 4; ++w)
      if (first + w * kRandomLanes < count)
        y[first + w * kRandomLanes] = formula::dropout(values[w], units[w], p, scale);
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const RandomTicket& r) {
  launch(context, each_kernel<TicketBody>, 1, 1, 0, int64_t{1}, TicketBody{r});
}

template <>
void Backend::run(const Context& context, const Random& r) {
  launch_each(context, counters_for(r.count), RandomBody{r});
}

template <>
void Backend::run(const Context& context, const RandomIntegers& r) {
  launch_each(context, r.count, IntegersBody{r});
}

template <>
void Backend::run(const Context& context, const Dropout& d) {
  launch_each(context, counters_for(d.count),
              DropoutBody{d.ticket, static_cast<const float*>(d.x), static_cast<float*>(d.y), d.count,
                          static_cast<float>(d.p), static_cast<float>(1 / (1 - d.p))});
}

}  // namespace pydl::cuda
