// Reducing the middle axis of [outer, length, inner]. Neighbouring threads take neighbouring lanes, and then
// neighbouring positions, so reads are coalesced whatever `inner` is. Where the lanes are too few to fill the device,
// each is cut into parts, and a second launch combines the parts. There are no atomics, so results repeat exactly.
//
// A reducer has a type State, made of 4-byte words, and
//   State identity()
//   State load(int64_t at, int64_t position, int64_t column)   `at` is the element's offset
//   State combine(State, State)                                commutative
//   void finish(int64_t lane, State)                           `lane` is outer * inner + column
#pragma once

#include "cuda/divisor.cuh"
#include "cuda/threads.cuh"
#include "kernels/reduce.h"

namespace pydl::cuda {

struct ReducePlan {
  Lanes lanes;
  int across, along;  // a group of threads: neighbouring lanes, times positions
  int64_t part, parts, groups;
  WideDivisor by_tiles, by_parts;
};

inline constexpr int kReduceUnroll = 4;

inline ReducePlan plan_reduction(const Context& context, const Lanes& lanes, bool may_cut) {
  constexpr int64_t kFewestLoads = 16;  // of a thread, for a second launch to pay
  const int across = power_of_two(lanes.inner, kWarpSize);
  const int along = power_of_two(ceil_div(lanes.length, 2 * kReduceUnroll), kThreads / across);
  const int64_t tiles = ceil_div(lanes.inner, across);
  const int64_t wanted = may_cut ? greater(resident_threads(context) / (lanes.outer * tiles * across * along), 1) : 1;
  const int64_t part = round_up(greater(ceil_div(lanes.length, wanted), kFewestLoads * along), along);
  const int64_t parts = ceil_div(lanes.length, part);
  return {lanes, across, along, part, parts, lanes.outer * parts * tiles, WideDivisor(tiles), WideDivisor(parts)};
}

// Reads the states `from` in place of the input if they are given, and writes the states `to` [outer, parts, inner]
// in place of the result.
template <class Reducer, class State = typename Reducer::State>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    reduce_kernel(const __grid_constant__ ReducePlan plan, const __grid_constant__ Reducer reducer, const State* from,
                  State* to) {
  const int span = plan.across * plan.along, member = threadIdx.x % span;
  const int64_t group = int64_t{blockIdx.x} * (kThreads / span) + threadIdx.x / span, inner = plan.lanes.inner;
  int64_t outer = group;
  const int64_t column = plan.by_tiles.peel(outer) * plan.across + member % plan.across;
  const int64_t part = plan.by_parts.peel(outer);
  const bool active = group < plan.groups && column < inner;
  const int64_t end = active ? lesser((part + 1) * plan.part, plan.lanes.length) : 0, step = plan.along * inner;
  int64_t position = part * plan.part + member / plan.across;
  int64_t at = (outer * plan.lanes.length + position) * inner + column;

  State state = reducer.identity();
  if (!from) {
    for (; position + (kReduceUnroll - 1) * plan.along < end; position += kReduceUnroll * plan.along) {
#pragma unroll
      for (int i = 0; i < kReduceUnroll; ++i, at += step)
        state = reducer.combine(state, reducer.load(at, position + i * plan.along, column));
    }
  }
  for (; position < end; position += plan.along, at += step)
    state = reducer.combine(state, from ? from[at] : reducer.load(at, position, column));
  state = combine_group(state, plan.across, span, [&](State a, State b) { return reducer.combine(a, b); });
  if (!active || member >= plan.across) return;
  if (to)
    to[(outer * plan.parts + part) * inner + column] = state;
  else
    reducer.finish(outer * inner + column, state);
}

template <class Reducer>
void launch_reduction(const Context& context, const Lanes& lanes, const Reducer& reducer) {
  using State = typename Reducer::State;
  const auto pass = [&](const ReducePlan& plan, const State* from, State* to) {
    launch(context, reduce_kernel<Reducer>, blocks_for(context, plan.groups, kThreads / (plan.across * plan.along)),
           kThreads, 0, plan, reducer, from, to);
  };
  const ReducePlan plan = plan_reduction(context, lanes, true);
  if (plan.parts == 1) return pass(plan, nullptr, nullptr);
  const Scratch states(context, lanes.outer * plan.parts * lanes.inner * sizeof(State));
  pass(plan, nullptr, states.as<State>());
  pass(plan_reduction(context, {lanes.outer, plan.parts, lanes.inner}, false), states.as<State>(), nullptr);
}

}  // namespace pydl::cuda
