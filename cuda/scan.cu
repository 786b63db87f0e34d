// Running sums and products, in double or int64. A warp walks along a stretch of some neighbouring lanes. Where that
// would leave the device idle, lanes are cut into stretches: one launch totals them, the totals are scanned in turn,
// and a last launch starts each stretch from the total before it.
#include "cuda/divisor.cuh"
#include "cuda/scan.cuh"
#include "cuda/threads.cuh"
#include "cuda/typed.cuh"

namespace pydl::cuda {
namespace {

constexpr int64_t kFewestSteps = 16;  // of a warp along a stretch

struct ScanPlan {
  bool product;
  DType from, to;
  const void* x;
  void* out;     // null to compute only the totals
  void* totals;  // [outer, stretches, inner]; written without `out`, else read if not null
  Lanes lanes;
  int across;  // neighbouring lanes in a warp
  int64_t stretch, stretches, warps;
  WideDivisor by_tiles, by_stretches;
};

template <class T>
__global__ void __launch_bounds__(kThreads) scan_kernel(const __grid_constant__ ScanPlan plan) {
  int64_t outer = thread_index() / kWarpSize;
  if (outer >= plan.warps) return;
  const int lane = threadIdx.x % kWarpSize, across = plan.across, along = kWarpSize / across;
  const int64_t inner = plan.lanes.inner, column = plan.by_tiles.peel(outer) * across + lane % across;
  const int64_t part = plan.by_stretches.peel(outer);
  const int64_t begin = part * plan.stretch, end = lesser(begin + plan.stretch, plan.lanes.length);
  const int64_t total_at = (outer * plan.stretches + part) * inner + column;
  auto* totals = static_cast<T*>(plan.totals);
  const T identity = plan.product ? 1 : 0;
  const auto combine = [&](T a, T b) { return plan.product ? a * b : a + b; };

  T carry = plan.out && part > 0 && column < inner ? totals[total_at - inner] : identity;
  for (int64_t first = begin; first < end; first += along) {
    const int64_t position = first + lane / across, at = (outer * plan.lanes.length + position) * inner + column;
    const bool inside = position < end && column < inner;
    T value = inside ? load_as<T>(plan.from, plan.x, at) : identity;
    for (int distance = across; distance < kWarpSize; distance *= 2) {
      const T earlier = __shfl_up_sync(kFullWarp, value, distance);
      if (lane >= distance) value = combine(earlier, value);
    }
    value = combine(carry, value);
    if (inside && plan.out) store_as(plan.to, plan.out, at, value);
    carry = __shfl_sync(kFullWarp, value, kWarpSize - across + lane % across);
  }
  if (!plan.out && lane < across && column < inner) totals[total_at] = carry;
}

}  // namespace

void scan(const Context& context, bool product, DType from, const void* x, DType to, void* out, const Lanes& lanes) {
  const int across = power_of_two(lanes.inner, kWarpSize), along = kWarpSize / across;
  const int64_t tiles = ceil_div(lanes.inner, across);
  const int64_t wanted = greater(resident_threads(context) / (kWarpSize * lanes.outer * tiles), 1);
  const int64_t stretch = round_up(greater(ceil_div(lanes.length, wanted), kFewestSteps * along), along);
  const int64_t stretches = ceil_div(lanes.length, stretch), warps = lanes.outer * stretches * tiles;
  const auto pass = [&](void* result, void* totals) {
    // Unsigned integers wrap around.
    launch(context, is_floating(to) ? scan_kernel<double> : scan_kernel<unsigned long long>,
           blocks_for(context, warps, kThreads / kWarpSize), kThreads, 0,
           ScanPlan{product, from, to, x, result, totals, lanes, across, stretch, stretches, warps, WideDivisor(tiles),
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
