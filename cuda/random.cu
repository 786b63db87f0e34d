// Random numbers. The four words of a Philox counter are elements 16 apart (kernels/random.h), so a thread takes four
// neighbouring counters and makes four packs of results. The last block to have read the generator's state moves it on.
#include "cuda/arrival.cuh"
#include "cuda/threads.cuh"
#include "cuda/typed.cuh"
#include "kernels/random.h"

namespace pydl::cuda {
namespace {

constexpr int kPerThread = 16;

struct TicketBody {
  RandomTicket r;

  __device__ void operator()(int64_t) const {
    *r.ticket = *r.state;
    r.state->offset += r.counters;
  }
};

// The two common distributions have a kernel to themselves, which the others' code would only lengthen.
template <bool kCommon>
struct RandomBody {
  Distribution distribution;
  float a, b;

  // Turns the numbers in [0, 1) of one counter into its results.
  __device__ void operator()(float (&units)[4], const float (&)[4]) const {
    if constexpr (kCommon) {
      if (distribution == Distribution::Uniform) return formula::draw<Distribution::Uniform>(units, a, b);
      formula::draw<Distribution::Normal>(units, a, b);
    } else {
      switch (distribution) {
        case Distribution::LogNormal: return formula::draw<Distribution::LogNormal>(units, a, b);
        case Distribution::Exponential: return formula::draw<Distribution::Exponential>(units, a, b);
        case Distribution::Geometric: return formula::draw<Distribution::Geometric>(units, a, b);
        case Distribution::Cauchy: return formula::draw<Distribution::Cauchy>(units, a, b);
        default: return formula::draw<Distribution::Bernoulli>(units, a, b);
      }
    }
  }
};

struct IntegersBody {
  RandomIntegers r;
  const RandomState* ticket;

  __device__ void operator()(int64_t i) const {
    store_as(r.dtype, r.out, i, formula::random_integer(*ticket, i, r.low, r.range));
  }
};

struct DropoutBody {
  float p, scale, kept_shift, dropped_shift;

  __device__ void operator()(float (&units)[4], const float (&x)[4]) const {
#pragma unroll
    for (int w = 0; w < 4; ++w) units[w] = formula::dropout(x[w], units[w], p, scale, kept_shift, dropped_shift);
  }
};

template <class Body>
struct Draw {
  RandomSource source;
  unsigned* arrivals;
  const float* x;  // may be null
  float* out;
  int64_t count;
  bool aligned;
  Body body;
};

template <class Body>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    draw_kernel(const __grid_constant__ Awaited<Draw<Body>> given) {
  const Draw<Body>& job = given.get();
  const int64_t counter = 4 * thread_index(), first = counter / kRandomLanes * kRandomBlock + counter % kRandomLanes;
  const bool whole = job.aligned && first + 3 * kRandomLanes + 4 <= job.count;
  const auto each_element = [&](auto f) {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i)
      if (const int64_t at = first + i / 4 * kRandomLanes + i % 4; at < job.count) f(i / 4, i % 4, at);
  };
  Pack<4> values[4] = {};
  if (job.x && whole) {
#pragma unroll
    for (int w = 0; w < 4; ++w) values[w] = Pack<4>::load(job.x, first + w * kRandomLanes);
  } else if (job.x) {
    each_element([&](int w, int j, int64_t at) { values[w][j] = job.x[at]; });
  }
  PYDL_SHARED(state, RandomState);
  if (threadIdx.x == 0) state = job.source.start();
  __syncthreads();  // all threads read it
  const bool advances = threadIdx.x == 0 && job.source.state && arrives_last(job.arrivals, gridDim.x);
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const uint64_t own = state.offset + counter + j;
    uint32_t words[4] = {static_cast<uint32_t>(own), static_cast<uint32_t>(own >> 32), 0, 0};
    formula::philox(words, state.seed);
    float units[4];
#pragma unroll
    for (int w = 0; w < 4; ++w)
      units[w] = static_cast<float>(words[w] >> formula::kUnitShift) * static_cast<float>(formula::kUnitScale);
    job.body(units, {values[0][j], values[1][j], values[2][j], values[3][j]});
#pragma unroll
    for (int w = 0; w < 4; ++w) values[w][j] = units[w];
  }
  if (whole) {
#pragma unroll
    for (int w = 0; w < 4; ++w) values[w].store(job.out, first + w * kRandomLanes);
  } else {
    each_element([&](int w, int j, int64_t at) { job.out[at] = values[w][j]; });
  }
  if (advances) job.source.advance(state, job.count);
}

template <class Body>
void draw(const Context& context, const RandomSource& source, const void* x, void* out, int64_t count, Body body) {
  launch(context, draw_kernel<Body>, blocks_for(context, count, kPerThread * kThreads), kThreads, 0,
         Draw<Body>{source, source.state ? arrival_counters(context) : nullptr, static_cast<const float*>(x),
                    static_cast<float*>(out), count, is_aligned(x) && is_aligned(out), body});
}

}  // namespace

template <>
void Backend::run(const Context& context, const RandomTicket& r) {
  launch(context, each_kernel<TicketBody>, 1, 1, 0, int64_t{1}, TicketBody{r});
}

template <>
void Backend::run(const Context& context, const Random& r) {
  const auto a = static_cast<float>(r.a), b = static_cast<float>(r.b);
  if (r.distribution <= Distribution::Normal)
    draw(context, r.source, nullptr, r.out, r.count, RandomBody<true>{r.distribution, a, b});
  else
    draw(context, r.source, nullptr, r.out, r.count, RandomBody<false>{r.distribution, a, b});
}

template <>
void Backend::run(const Context& context, const RandomIntegers& r) {
  const Scratch ticket(context, sizeof(RandomState));
  run(context, RandomTicket{r.state, ticket.as<RandomState>(), static_cast<uint64_t>(round_up(r.count, kRandomLanes))});
  launch_each(context, r.count, IntegersBody{r, ticket.as<RandomState>()});
}

template <>
void Backend::run(const Context& context, const Dropout& d) {
  draw(context, d.source, d.x, d.y, d.count,
       DropoutBody{static_cast<float>(d.p), static_cast<float>(d.scale), static_cast<float>(d.kept_shift),
                   static_cast<float>(d.dropped_shift)});
}

}  // namespace pydl::cuda
