// Running extremes, by one warp for each lane, counting, and what follows from a sort: medians, modes and shuffles.
#include "cuda/scan.cuh"
#include "cuda/threads.cuh"
#include "cuda/typed.cuh"
#include "kernels/order.h"
#include "kernels/sort.h"
#include "kernels/statistics.h"

namespace pydl::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(kThreads) running_kernel(const __grid_constant__ Awaited<RunningExtreme> given) {
  const RunningExtreme& job = given.get();
  const int64_t lane = thread_index() / kWarpSize, length = job.lanes.length, inner = job.lanes.inner;
  if (lane >= job.lanes.outer * inner) return;
  const int member = threadIdx.x % kWarpSize;
  const int64_t first = lane / inner * length * inner + lane % inner;
  T best = load_carried<T>(job.dtype, job.x, first);
  int64_t best_at = 0;
  for (int64_t start = 0; start < length; start += kWarpSize) {
    const int64_t position = start + member;
    int64_t at = lesser(position, length - 1);
    T value = load_carried<T>(job.dtype, job.x, first + at * inner);
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const T earlier = __shfl_up_sync(kFullWarp, value, distance);
      const int64_t earlier_at = __shfl_up_sync(kFullWarp, at, distance);
      if (member >= distance && !formula::takes_over(job.largest, value, earlier)) value = earlier, at = earlier_at;
    }
    if (!formula::takes_over(job.largest, value, best)) value = best, at = best_at;
    if (position < length) {
      store_as(job.dtype, job.values, first + position * inner, value);
      job.indices[first + position * inner] = at;
    }
    best = __shfl_sync(kFullWarp, value, kWarpSize - 1);
    best_at = __shfl_sync(kFullWarp, at, kWarpSize - 1);
  }
}

// Puts a row's largest element in the place of its median, if it is NaN.
template <class T>
struct SpreadNan {
  Median median;
  const T* largest;
  const int64_t* positions;

  __device__ void operator()(int64_t row) const {
    if (largest[row] == largest[row]) return;
    static_cast<T*>(median.values)[row] = largest[row];
    median.indices[row] = positions[row];
  }
};

struct SortedRows {
  Mode mode;
  const void* values;
  const int64_t* indices;
};

// A warp finds the first of the longest runs in a sorted row.
template <class T>
__global__ void __launch_bounds__(kThreads) mode_kernel(const __grid_constant__ Awaited<SortedRows> given) {
  const SortedRows& sorted = given.get();
  const Mode& mode = sorted.mode;
  const int64_t row = thread_index() / kWarpSize, length = mode.length;
  if (row >= mode.rows) return;
  const int member = threadIdx.x % kWarpSize;
  const auto value = [&](int64_t at) { return load_carried<T>(mode.dtype, sorted.values, row * length + at); };
  int64_t carried = 0;
  uint64_t best = 0;  // a run's length above its inverted end; Sort has checked that both fit
  for (int64_t first = 0; first < length; first += kWarpSize) {
    const int64_t at = first + member;
    const bool opens = at > 0 && at < length && value(at) != value(at - 1);
    const unsigned opened = __ballot_sync(kFullWarp, opens) << (kWarpSize - 1 - member);
    const int64_t start = opened ? at - __clz(opened) : carried;
    const uint64_t run = static_cast<uint64_t>(at - start) << 32 | ~static_cast<uint32_t>(at);
    if (at < length && run > best) best = run;
    carried = __shfl_sync(kFullWarp, start, kWarpSize - 1);
  }
  for (int mask = 1; mask < kWarpSize; mask *= 2) {
    const uint64_t other = exchange(best, mask);
    best = other > best ? other : best;
  }
  if (member > 0) return;
  const int64_t end = ~static_cast<uint32_t>(best);
  store_as(mode.dtype, mode.values, row, value(end));
  mode.indices[row] = sorted.indices[row * length + end];
}

// Without `ranks`, marks the elements that stay. With the running count of the marks, moves them.
template <class T>
struct Drop {
  DropRepeats job;
  bool* marks;
  const int64_t* ranks;

  __device__ void operator()(int64_t i) const {
    const T value = load_carried<T>(job.dtype, job.x, i);
    if (!ranks) return void(marks[i] = i == 0 || value != load_carried<T>(job.dtype, job.x, i - 1));
    if (marks[i]) store_as(job.dtype, job.out, ranks[i] - 1, value);
    if (i == job.count - 1) *job.found = ranks[i];
  }
};

template <class T>
struct Count {
  Histogram histogram;

  __device__ void operator()(int64_t i) const {
    const uint64_t bin = histogram.bin(load_carried<T>(histogram.dtype, histogram.x, i));
    if (bin < static_cast<uint64_t>(histogram.bins))
      atomicAdd(reinterpret_cast<unsigned long long*>(histogram.counts) + bin, 1ull);
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const Sort& sort);
template <>
void Backend::run(const Context& context, const ArgReduce& reduce);

template <>
void Backend::run(const Context& context, const Median& job) {
  const int64_t middle = (job.length - 1) / 2;
  run(context, Sort{false, job.dtype, job.x, job.values, job.indices, job.rows, job.length, middle + 1, middle});
  with_carrier(job.dtype, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (std::is_floating_point_v<T>) {
      const Scratch largest(context, job.rows * sizeof(T)), positions(context, job.rows * sizeof(int64_t));
      run(context,
          ArgReduce{true, job.dtype, job.x, largest.as<T>(), positions.as<int64_t>(), {job.rows, job.length, 1}});
      launch_each(context, job.rows, SpreadNan<T>{job, largest.as<T>(), positions.as<int64_t>()});
    }
  });
}

template <>
void Backend::run(const Context& context, const Mode& job) {
  const int64_t count = job.rows * job.length;
  const Scratch values(context, count * item_size(job.dtype)), indices(context, count * sizeof(int64_t));
  run(context,
      Sort{false, job.dtype, job.x, values.as<void>(), indices.as<int64_t>(), job.rows, job.length, job.length});
  with_carrier(job.dtype, [&](auto zero) {
    launch(context, mode_kernel<decltype(zero)>, blocks_for(context, job.rows, kThreads / kWarpSize), kThreads, 0,
           SortedRows{job, values.as<void>(), indices.as<int64_t>()});
  });
}

template <>
void Backend::run(const Context& context, const DropRepeats& job) {
  const Scratch marks(context, job.count), ranks(context, job.count * sizeof(int64_t));
  with_carrier(job.dtype, [&](auto zero) {
    launch_each(context, job.count, Drop<decltype(zero)>{job, marks.as<bool>(), nullptr});
    scan(context, false, DType::Bool, marks.as<bool>(), DType::Int64, ranks.as<int64_t>(), {1, job.count, 1});
    launch_each(context, job.count, Drop<decltype(zero)>{job, marks.as<bool>(), ranks.as<int64_t>()});
  });
}

template <>
void Backend::run(const Context& context, const Histogram& histogram) {
  with_carrier(histogram.dtype,
               [&](auto zero) { launch_each(context, histogram.count, Count<decltype(zero)>{histogram}); });
}

template <>
void Backend::run(const Context& context, const RunningExtreme& job) {
  with_carrier(job.dtype, [&](auto zero) {
    launch(context, running_kernel<decltype(zero)>,
           blocks_for(context, job.lanes.outer * job.lanes.inner, kThreads / kWarpSize), kThreads, 0, job);
  });
}

template <>
void Backend::run(const Context& context, const Shuffle& shuffle) {
  const Scratch sorted(context, shuffle.count * sizeof(int64_t));
  run(context,
      Sort{false, DType::Int64, shuffle.keys, sorted.as<void>(), shuffle.out, 1, shuffle.count, shuffle.count});
}

}  // namespace pydl::cuda
