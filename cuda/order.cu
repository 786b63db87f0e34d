// Running extremes, by one warp for each lane, and shuffles, by sorting the keys.
#include "cuda/threads.cuh"
#include "cuda/typed.cuh"
#include "kernels/order.h"
#include "kernels/sort.h"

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
    if (position < length) job.indices[first + position * inner] = at;
    best = __shfl_sync(kFullWarp, value, kWarpSize - 1);
    best_at = __shfl_sync(kFullWarp, at, kWarpSize - 1);
  }
}

}  // namespace

template <>
void Backend::run(const Context& context, const Sort& sort);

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
