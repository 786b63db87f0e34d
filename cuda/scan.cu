// Running sums and products, in double or int64. A warp walks along a stretch of some neighbouring lanes. Where that
// would leave the device idle, lanes are cut into stretches: one launch totals them, the totals are scanned in turn,
// and a last launch starts each stretch from the total before it.
#include "cuda/divisor.cuh"
#include "cuda/scan.cuh"
#include "cuda/threads.cuh"
#include "cuda/typed.cuh"

namespace pydl::cuda {
namespace {

constexpr int kBlocks = 3;                    // on a multiprocessor
constexpr int kLoads = 8;                     // steps whose loads are in flight together
constexpr int64_t kFewestSteps = 2 * kLoads;  // of a warp along a stretch

struct ScanPlan {
  DType from, to;
  const void* x;
  void* out;     // null to compute only the totals
  void* totals;  // [outer, stretches, inner]; written without `out`, else read if not null
  Lanes lanes;
  int across;  // neighbouring lanes in a warp
  int64_t stretch, stretches, warps;
  WideDivisor by_tiles, by_stretches;
};

template <class T, bool kProduct>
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
  const T identity = kProduct ? 1 : 0;
  const auto combine = [](T a, T b) { return kProduct ? a * b : a + b; };

  T carry = plan.out && part > 0 && column < inner ? totals[total_at - inner] : identity;
  for (int64_t first = begin; first < end; first += kLoads * along) {
    const int64_t position = first + lane / across, at = (outer * plan.lanes.length + position) * inner + column;
    const int left = static_cast<int>(lesser(end - position, kLoads * along));
    const int count = column < inner ? (left + along - 1) / along : 0;
    T values[kLoads];
    load_as(plan.from, plan.x, at, along * inner, count, values);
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
      if (i < count) store_as(plan.to, plan.out, at + i * along * inner, combine(carry, values[i]));
      carry = combine(carry, __shfl_sync(kFullWarp, values[i], kWarpSize - across + lane % across));
    }
  }
  if (plan.out) return;
  for (int mask = across; mask < kWarpSize; mask *= 2) carry = combine(carry, exchange(carry, mask));
  if (lane < across && column < inner) totals[total_at] = carry;
}

}  // namespace

void scan(const Context& context, bool product, DType from, const void* x, DType to, void* out, const Lanes& lanes) {
  const int across = power_of_two(lanes.inner, kWarpSize), along = kWarpSize / across;
  const int64_t tiles = ceil_div(lanes.inner, across);
  const int64_t resident = kBlocks * kThreads * properties(context.device.index).multiprocessors;
  const int64_t wanted = greater(resident / (kWarpSize * lanes.outer * tiles), 1);
  const int64_t stretch = round_up(greater(ceil_div(lanes.length, wanted), kFewestSteps * along), along);
  const int64_t stretches = ceil_div(lanes.length, stretch), warps = lanes.outer * stretches * tiles;
  using Integer = unsigned long long;  // which wraps around
  const auto kernel = is_floating(to) ? (product ? scan_kernel<double, true> : scan_kernel<double, false>)
                                      : (product ? scan_kernel<Integer, true> : scan_kernel<Integer, false>);
  const auto pass = [&](void* result, void* totals) {
    launch(context, kernel, blocks_for(context, warps, kThreads / kWarpSize), kThreads, 0,
           ScanPlan{from, to, x, result, totals, lanes, across, stretch, stretches, warps, WideDivisor(tiles),
                    WideDivisor(stretches)});
  };
  if (stretches == 1) return pass(out, nullptr);
  const size_t bytes = lanes.outer * stretches * lanes.inner * sizeof(double);
  const Scratch totals(context, bytes), running(context, bytes);
  const DType wide = is_floating(to) ? DType::Float64 : DType::Int64;
  pass(nullptr, totals.as<void>());
  scan(context, product, wide, totals.as<void>(), wide, running.as<void>(), {lanes.outer, stretches, lanes.inner});
  pass(out, running.as<void>());
}

template <>
void Backend::run(const Context& context, const Scan& contract) {
  scan(context, contract.product, contract.dtype, contract.x, contract.dtype, contract.out, contract.lanes);
}

}  // namespace pydl::cuda
