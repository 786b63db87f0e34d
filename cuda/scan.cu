// Running sums and products, in double or int64. A warp walks along a stretch of some neighbouring lanes. Where that
// would leave the device idle, lanes are cut into stretches: one launch totals them, the totals are scanned in turn,
// and a last launch starts each stretch from the total before it.
#include "cuda/divisor.cuh"
#include "cuda/scan.cuh"
#include "cuda/threads.cuh"
#include "cuda/typed.cuh"
#include "kernels/statistics.h"

namespace pydl::cuda {
namespace {

constexpr int kBlocks = 3;                    // on a multiprocessor
constexpr int kLoads = 8;                     // steps whose loads are in flight together
constexpr int64_t kFewestSteps = 2 * kLoads;  // of a warp along a stretch

enum class ScanOp { Sum, Product, LogSum };

struct ScanPlan {
  bool from_end;
  DType from, to;
  const void* x;
  void* out;     // null to compute only the totals
  void* totals;  // [outer, stretches, inner]; written without `out`, else read if not null
  Lanes lanes;
  int across;  // neighbouring lanes in a warp
  int64_t stretch, stretches, warps;
  WideDivisor by_tiles, by_stretches;
};

// The larger term stays in double, and what the other adds to it needs no more than a float.
__device__ __forceinline__ double log_sum(double a, double b) {
  const float gap = a == b ? 0.0f : -fabsf(static_cast<float>(a - b));
  return (a > b ? a : b) + log1pf(expf(gap));
}

template <class T, ScanOp op>
__global__ void __launch_bounds__(kThreads, kBlocks) scan_kernel(const __grid_constant__ Awaited<ScanPlan> given) {
  const ScanPlan& plan = given.get();
  int64_t outer = thread_index() / kWarpSize;
  if (outer >= plan.warps) return;
  const int lane = threadIdx.x % kWarpSize, across = plan.across, along = kWarpSize / across;
  const int64_t inner = plan.lanes.inner, column = plan.by_tiles.peel(outer) * across + lane % across;
  const int64_t part = plan.by_stretches.peel(outer);
  const int64_t begin = part * plan.stretch, end = lesser(begin + plan.stretch, plan.lanes.length);
  const int64_t total_at = (outer * plan.stretches + part) * inner + column;
  auto* totals = static_cast<T*>(plan.totals);
  T identity = op == ScanOp::Product;
  if constexpr (op == ScanOp::LogSum) identity = -INFINITY;
  const auto combine = [](T a, T b) {
    if constexpr (op == ScanOp::LogSum)
      return log_sum(a, b);
    else
      return op == ScanOp::Product ? a * b : a + b;
  };
  const int64_t step = plan.from_end ? -inner : inner;
  const int64_t origin = (outer * plan.lanes.length + (plan.from_end ? plan.lanes.length - 1 : 0)) * inner + column;

  T carry = plan.out && part > 0 && column < inner ? totals[total_at - inner] : identity;
  for (int64_t first = begin; first < end; first += kLoads * along) {
    const int64_t position = first + lane / across, at = origin + position * step;
    const int left = static_cast<int>(lesser(end - position, kLoads * along));
    const int count = column < inner ? (left + along - 1) / along : 0;
    T values[kLoads];
    load_as(plan.from, plan.x, at, along * step, count, values);
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      if (i >= count) values[i] = identity;
    if (!plan.out) {
#pragma unroll
      for (const T value : values) carry = combine(carry, value);
      continue;
    }
    for (int distance = across; distance < kWarpSize; distance *= 2) {
#pragma unroll
      for (T& value : values) {
        const T earlier = __shfl_up_sync(kFullWarp, value, distance);
        if (lane >= distance) value = combine(earlier, value);
      }
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (i < count) store_as(plan.to, plan.out, at + i * along * step, combine(carry, values[i]));
      carry = combine(carry, __shfl_sync(kFullWarp, values[i], kWarpSize - across + lane % across));
    }
  }
  if (plan.out) return;
  for (int mask = across; mask < kWarpSize; mask *= 2) carry = combine(carry, exchange(carry, mask));
  if (lane < across && column < inner) totals[total_at] = carry;
}

void scan_with(const Context& context, ScanOp op, bool from_end, DType from, const void* x, DType to, void* out,
               const Lanes& lanes) {
  const int across = power_of_two(lanes.inner, kWarpSize), along = kWarpSize / across;
  const int64_t tiles = ceil_div(lanes.inner, across);
  const int64_t resident = kBlocks * kThreads * properties(context.device.index).multiprocessors;
  const int64_t wanted = greater(resident / (kWarpSize * lanes.outer * tiles), 1);
  const int64_t stretch = round_up(greater(ceil_div(lanes.length, wanted), kFewestSteps * along), along);
  const int64_t stretches = ceil_div(lanes.length, stretch), warps = lanes.outer * stretches * tiles;
  using Integer = unsigned long long;  // which wraps around
  auto kernel = is_floating(to) ? scan_kernel<double, ScanOp::Sum> : scan_kernel<Integer, ScanOp::Sum>;
  if (op == ScanOp::Product)
    kernel = is_floating(to) ? scan_kernel<double, ScanOp::Product> : scan_kernel<Integer, ScanOp::Product>;
  if (op == ScanOp::LogSum) kernel = scan_kernel<double, ScanOp::LogSum>;
  const auto pass = [&](void* result, void* totals) {
    launch(context, kernel, blocks_for(context, warps, kThreads / kWarpSize), kThreads, 0,
           ScanPlan{from_end, from, to, x, result, totals, lanes, across, stretch, stretches, warps, WideDivisor(tiles),
                    WideDivisor(stretches)});
  };
  if (stretches == 1) return pass(out, nullptr);
  const size_t bytes = lanes.outer * stretches * lanes.inner * sizeof(double);
  const Scratch totals(context, bytes), running(context, bytes);
  const DType wide = is_floating(to) ? DType::Float64 : DType::Int64;
  pass(nullptr, totals.as<void>());
  scan_with(context, op, false, wide, totals.as<void>(), wide, running.as<void>(),
            {lanes.outer, stretches, lanes.inner});
  pass(out, running.as<void>());
}

ScanOp op_of(bool product) { return product ? ScanOp::Product : ScanOp::Sum; }

}  // namespace

void scan(const Context& context, bool product, DType from, const void* x, DType to, void* out, const Lanes& lanes) {
  scan_with(context, op_of(product), false, from, x, to, out, lanes);
}

template <>
void Backend::run(const Context& context, const Scan& job) {
  scan(context, job.product, job.dtype, job.x, job.dtype, job.out, job.lanes);
}

template <>
void Backend::run(const Context& context, const ScanFromEnd& reversed) {
  const Scan& job = reversed.scan;
  scan_with(context, op_of(job.product), true, job.dtype, job.x, job.dtype, job.out, job.lanes);
}

template <>
void Backend::run(const Context& context, const LogScan& job) {
  scan_with(context, ScanOp::LogSum, job.from_end, job.dtype, job.x, job.dtype, job.out, job.lanes);
}

}  // namespace pydl::cuda
