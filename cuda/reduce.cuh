// Reducing the middle axis of [outer, length, inner] in one launch. Neighbouring threads take neighbouring lanes, and
// then neighbouring positions, so reads are coalesced whatever `inner` is. Where the lanes are too few to fill the
// device, several blocks share each, and the last to finish combines their parts. It does so in a fixed order, so
// results repeat exactly.
//
// A reducer has a type State, made of 4-byte words, and
//   kLoads                              how many of a reader's loads a thread keeps in flight
//   State identity()
//   State combine(State, State)         commutative
//   void finish(int64_t lane, State)    `lane` is outer * inner + column
//   Reader<kWidth>(reducer, outer, column), for kWidth neighbours in memory, with
//     Values load(int64_t at, int64_t position)       `at` is the first one's offset
//     State state(Values, int j, int64_t position)    of neighbour j, which is at `position`
#pragma once

#include "cuda/arrival.cuh"
#include "cuda/divisor.cuh"
#include "cuda/threads.cuh"
#include "kernels/reduce.h"

namespace pydl::cuda {

// The blocks of kMostThreads on a multiprocessor. A large state needs the registers of two.
template <class Reducer>
inline constexpr int kReduceBlocks = sizeof(typename Reducer::State) > 8 ? 1 : 2;

struct ReducePlan {
  Lanes lanes;
  bool folds;         // a thread's neighbours are positions of one lane, and not lanes
  int across, along;  // a group of threads: neighbouring lanes, times positions
  int parts;          // groups that share their lanes; if several, each is a block
  int64_t groups;
  WideDivisor by_tiles, by_parts;
};

inline ReducePlan plan_reduction(const Context& context, const Lanes& lanes, int width, int loads, int resident) {
  constexpr int kLine = 32, kSector = 8;  // in elements
  constexpr int64_t kMostLoads = 16;      // of a thread, before it pays to share a lane
  const bool folds = width > 1 && lanes.inner == 1;
  const int64_t columns = folds ? 1 : lanes.inner / width, steps = folds ? lanes.length / width : lanes.length;
  const int64_t multiprocessors = properties(context.device.index).multiprocessors;
  const int64_t blocks = resident * multiprocessors;
  int across = power_of_two(columns, kLine / width);
  const auto tiles = [&] { return lanes.outer * ceil_div(columns, across); };
  // Narrower tiles spread a small problem over more blocks without sharing.
  if (steps <= kMostLoads * kMostThreads * width / kSector)
    while (across * width > kSector && tiles() < multiprocessors && steps > loads * kMostThreads / across) across /= 2;
  const int64_t share = greater(loads, lesser(tiles() * across * steps / (blocks * kMostThreads), kMostLoads));
  const int64_t for_line = lesser(steps, kLine / (across * width));
  const int along = power_of_two(greater(ceil_div(steps, share), for_line), kMostThreads / across);
  const int64_t parts =
      steps > kMostLoads * along ? greater(lesser(blocks / tiles(), steps / (loads * along)), 1) : int64_t{1};
  return {lanes,
          folds,
          across,
          along,
          static_cast<int>(parts),
          tiles() * parts,
          WideDivisor(ceil_div(columns, across)),
          WideDivisor(parts)};
}

template <class Reducer>
struct Reduction {
  ReducePlan plan;
  Reducer reducer;
  typename Reducer::State* parts;  // [tiles, parts, lanes of a tile]
  unsigned* arrivals;              // [tiles]
};

// Combines the elements of a thread's lanes at every `step`th position into `states`.
template <int kWidth, class Reducer, class State>
__device__ __forceinline__ void read_lanes(const ReducePlan& plan, const Reducer& reducer, int64_t outer,
                                           int64_t column, int64_t position, int step, State (&states)[kWidth]) {
  constexpr int kLoads = kWidth == 1 ? 2 * Reducer::kLoads : Reducer::kLoads;
  const typename Reducer::template Reader<kWidth> reader(reducer, outer, column);
  const int64_t length = plan.lanes.length, stride = step * plan.lanes.inner;
  int64_t at = (outer * length + position) * plan.lanes.inner + column;
#pragma unroll 1
  for (; position < length; position += kLoads * step, at += kLoads * stride) {
    const auto left = static_cast<int>(lesser(length - position, kLoads * step));
    decltype(reader.load(0, 0)) values[kLoads] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      if (i * step < left) values[i] = reader.load(at + i * stride, position + i * step);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (i * step >= left) break;
#pragma unroll
      for (int j = 0; j < kWidth; ++j)
        states[j] = reducer.combine(states[j], reader.state(values[i], j, position + i * step + (plan.folds ? j : 0)));
    }
  }
}

template <int kWidth, class Reducer>
__global__ void __launch_bounds__(kMostThreads, kReduceBlocks<Reducer>)
    reduce_kernel(const __grid_constant__ Awaited<Reduction<Reducer>> given) {
  using State = typename Reducer::State;
  const Reduction<Reducer>& job = given.get();
  const ReducePlan& plan = job.plan;
  const Reducer& reducer = job.reducer;
  const int span = plan.across * plan.along, member = threadIdx.x & (span - 1), lane = threadIdx.x % kWarpSize;
  const int width = plan.folds ? 1 : kWidth, depth = plan.folds ? kWidth : 1, columns = plan.across * width;
  const int64_t group = thread_index() >> (__ffs(span) - 1), inner = plan.lanes.inner;
  int64_t tile = group;
  const auto part = static_cast<int>(plan.by_parts.peel(tile));
  int64_t outer = tile;
  const int64_t first = plan.by_tiles.peel(outer) * columns, column = first + (member & (plan.across - 1)) * width;
  const bool exists = group < plan.groups;

  State states[kWidth];
#pragma unroll
  for (State& state : states) state = reducer.identity();
  if (exists && column < inner)
    read_lanes(plan, reducer, outer, column, (part * plan.along + (member >> (__ffs(plan.across) - 1))) * depth,
               plan.parts * plan.along * depth, states);
#pragma unroll
  for (int j = 1; j < kWidth; ++j)
    if (plan.folds) states[0] = reducer.combine(states[0], states[j]);
  for (int mask = plan.across; mask < span && mask < kWarpSize; mask *= 2) {
#pragma unroll
    for (int j = 0; j < kWidth; ++j)
      if (j < width) states[j] = reducer.combine(states[j], exchange(states[j], mask));
  }
  if (span <= kWarpSize) {
#pragma unroll
    for (int j = 0; j < kWidth; ++j)
      if (j < width && member < plan.across && exists && column < inner)
        reducer.finish(outer * inner + column + j, states[j]);
    return;
  }

  // From here on, a thread has one lane.
  PYDL_SHARED(of_warps, State[kMostThreads]);
  const auto over_warps = [&] {
    __syncthreads();  // every warp has published its part
    State state = reducer.identity();
    if (member < columns) {
#pragma unroll 4
      for (int offset = 0; offset < span; offset += kWarpSize)
        state = reducer.combine(state, of_warps[threadIdx.x + offset]);
    }
    return state;
  };
#pragma unroll
  for (int j = 0; j < kWidth; ++j)
    if (j < width && lane < plan.across) of_warps[threadIdx.x - lane + lane * width + j] = states[j];
  State state = over_warps();

  if (plan.parts > 1) {
    State* parts = job.parts + tile * plan.parts * columns;
    if (member < columns) parts[part * columns + member] = state;
    if (!block_arrives_last(job.arrivals + tile, plan.parts)) return;
    state = reducer.identity();
#pragma unroll 4
    for (int at = member; at < plan.parts * columns; at += span) state = reducer.combine(state, parts[at]);
    for (int mask = columns; mask < kWarpSize; mask *= 2) state = reducer.combine(state, exchange(state, mask));
    of_warps[member] = state;
    state = over_warps();
  }
  if (exists && member < columns && first + member < inner) reducer.finish(outer * inner + first + member, state);
}

template <int kWidth, class Reducer>
void launch_reduction(const Context& context, const Lanes& lanes, const Reducer& reducer) {
  using State = typename Reducer::State;
  const ReducePlan plan = plan_reduction(context, lanes, kWidth, kWidth == 1 ? 2 * Reducer::kLoads : Reducer::kLoads,
                                         kReduceBlocks<Reducer>);
  const int span = plan.across * plan.along, threads = static_cast<int>(greater(span, 128));
  const bool shared = plan.parts > 1;
  const Scratch parts(context, shared ? plan.groups * kWarpSize * sizeof(State) : 0);
  launch(context, reduce_kernel<kWidth, Reducer>, blocks_for(context, plan.groups, threads / span), threads, 0,
         Reduction<Reducer>{plan, reducer, parts.as<State>(), shared ? arrival_counters(context) : nullptr});
}

// Reads the float `arrays` 16 bytes at a time if they allow it, and `run`, the neighbours in memory, does.
template <class Reducer>
void launch_reduction(const Context& context, const Lanes& lanes, int64_t run,
                      std::initializer_list<const void*> arrays, const Reducer& reducer) {
  with_width(run, arrays, [&](auto width) { launch_reduction<decltype(width)::value>(context, lanes, reducer); });
}

// The neighbours in memory that a reader's pack must lie among.
inline int64_t run_of(const Lanes& lanes) { return lanes.inner > 1 ? lanes.inner : lanes.length; }

}  // namespace pydl::cuda
