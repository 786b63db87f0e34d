#include "core/error.h"
#include "cuda/backend.h"
#include "cuda/gemm_plan.cuh"
#include "cuda/trials.h"

namespace pydl::cuda::gemm {
namespace {

constexpr int64_t kMaxSize = int64_t{1} << 30;  // leaves room to step past the end in 32 bits
constexpr int64_t kMinTensorCoreVolume = 32 * 32 * 32;
constexpr int64_t kMostNarrowColumns = 4;
constexpr int kLineBytes = kDepth * sizeof(float);
constexpr int64_t kMinPartDepth = 4 * kDepth;

// Costs in the cycles of an H100, worked out from its data sheet.
constexpr float kLaunchCycles = 4000;
constexpr float kCacheBytesPerCycle = 40, kMemoryBytesPerCycle = 12;  // for each multiprocessor

int64_t count_tiles(const Sizes& sizes, int rows, int columns) {
  return sizes.batch * ceil_div(sizes.m, rows) * ceil_div(sizes.n, columns);
}

// Cuts the product into tiles, and into as many parts as fit `room` blocks.
Plan cut(const Sizes& sizes, Method method, int rows, int width, int64_t room, int64_t least_depth) {
  const int64_t parts = greater(1, lesser(sizes.k / least_depth, room / count_tiles(sizes, rows, width)));
  Plan plan{};
  plan.batch = sizes.batch, plan.m = sizes.m, plan.n = sizes.n, plan.k = sizes.k;
  plan.method = method;
  plan.width = width;
  plan.row_tiles = ceil_div(sizes.m, rows);
  plan.column_tiles = ceil_div(sizes.n, width);
  plan.part_depth = round_up(greater(1, ceil_div(sizes.k, parts)), kDepth);
  plan.parts = greater(1, ceil_div(sizes.k, plan.part_depth));
  return plan;
}

// For a plan whose multiprocessors each take a tile at a time, at these costs.
float estimate(const Properties& card, const Plan& plan, float stage_cycles, float tile_cycles) {
  const int64_t tiles = int64_t{plan.parts} * plan.batch * plan.row_tiles * plan.column_tiles;
  const float cycles = ceil_div(tiles, card.multiprocessors) * (plan.part_depth / kDepth * stage_cycles + tile_cycles);
  if (plan.parts == 1) return cycles;
  return cycles + kLaunchCycles +
         4.0f * plan.parts * plan.batch * plan.m * plan.n / kCacheBytesPerCycle / card.multiprocessors;
}

int choose_extent(const Properties& card, const Sizes& sizes) {
  const int64_t small = count_tiles(sizes, 32, 32), medium = count_tiles(sizes, 64, 64),
                large = count_tiles(sizes, 128, 128);
  const int64_t most_parts = greater(1, sizes.k / kMinPartDepth / 8);
  if (small <= 2 * medium || small * most_parts <= 2 * card.multiprocessors) return 32;
  // Large tiles read half as much, and are worth it if they are mostly full and there are enough to go round.
  return 3 * large <= medium && large * most_parts >= card.multiprocessors ? 128 : 64;
}

Plan plan_for_warps(const Properties& card, const Sizes& sizes, const Operands& operands, Method method) {
  const int extent = choose_extent(card, sizes);
  const int stages = card.architecture < 80 ? 2 : 3;  // without asynchronous copies a third has no use, and no room
  const int64_t fit_registers = extent == 32 ? 8 : extent == 64 ? 3 : 1;
  const int64_t resident_teams = lesser(fit_registers, card.shared_bytes / (stages * 2 * extent * kLineBytes));
  const int64_t room = resident_teams * card.multiprocessors;
  const int64_t wanted_teams = lesser(ceil_div(room, count_tiles(sizes, extent, extent)), ceil_div(sizes.k, kDepth));
  const int teams = extent == 32 ? greater(1, lesser(resident_teams, wanted_teams)) : 1;
  Plan plan = cut(sizes, method, extent, extent, room / teams, teams * kMinPartDepth);
  plan.engine = Engine::Warps;
  plan.teams = teams;
  plan.stages = stages;
  const float peak = method == Method::Fma ? 90 : method == Method::SplitTf32 ? 110 : 300;
  const float products_per_cycle = peak * (operands.a_has_vectors ? 1.0f : 0.7f);
  plan.cycles = estimate(card, plan, extent * extent * kDepth / products_per_cycle, extent * extent / 8);
  return plan;
}

Plan plan_for_threads(const Properties& card, const Sizes& sizes) {
  Plan plan = cut(sizes, Method::Fma, kNarrowRows, 1, int64_t{2048} * card.multiprocessors, kDepth);
  plan.engine = Engine::Threads;
  return plan;
}

Plan plan_for_warpgroups(const Properties& card, const Sizes& sizes, const Operands& operands, Method method, int width,
                         bool may_split) {
  Plan plan = cut(sizes, method, kGroupTileRows, width, may_split ? card.multiprocessors : 1, kMinPartDepth);
  plan.engine = Engine::Warpgroups;
  plan.paired = width >= 128 && plan.row_tiles % 2 == 0 && card.multiprocessors % 2 == 0;
  const int planes = plan.is_split() ? 2 : 1;
  const int a_bytes = kGroupTileRows * kLineBytes, b_bytes = planes * width * kLineBytes;
  plan.stages = lesser(kMostStages, (card.shared_bytes - kGroupSpareBytes) / (a_bytes + b_bytes));

  const float multiplying = 4 * width * (plan.is_split() ? 3 : 1);
  const float copying =
      ((operands.a_has_vectors ? 1 : 2) * a_bytes + b_bytes / (1 + plan.paired)) / kCacheBytesPerCycle;
  plan.cycles = 1500 + estimate(card, plan, fmaxf(1.1f * multiplying, copying), 500 + 16 * width);
  if (planes == 2 || !operands.b_is_direct)
    plan.cycles += kLaunchCycles +
                   (1.0f + planes) * 4 * sizes.batch * sizes.n * sizes.k / kMemoryBytesPerCycle / card.multiprocessors;
  return plan;
}

}  // namespace

Method choose_method(const Properties& card, const Sizes& sizes) {
  // Tensor cores pad the depth to a whole tile.
  const bool small = sizes.k < kDepth / 2 || sizes.m * sizes.n < ceil_div(kMinTensorCoreVolume, sizes.k);
  if (card.architecture < 80 || small) return Method::Fma;
  switch (matmul_precision()) {
    case Precision::High: return Method::Tf32;
    case Precision::Medium: return Method::Bf16;
    default:
      // Three TF32 products beat FMA only on the largest chips, which are the ones with a minor version of 0.
      return card.geforce || card.architecture % 10 ? Method::Fma : Method::SplitTf32;
  }
}

Plan make_plan(const Context& context, const Sizes& sizes, const Operands& operands) {
  const auto [batch, m, n, k] = sizes;
  PYDL_CHECK(Value, greater(greater(m, n), greater(k, count_tiles(sizes, 32, 32))) <= kMaxSize, context.op,
             ": a product of ", batch, " x (", m, ", ", k, ") and (", k, ", ", n,
             ") is too large for the GPU, where no size may exceed ", kMaxSize, "; split it up");
  const Properties& card = properties(context.device.index);
  if (operands.interleaved && n <= kMostNarrowColumns) return plan_for_threads(card, sizes);
  Method method = choose_method(card, sizes);
  Plan best = plan_for_warps(card, sizes, operands, method);
  if (method == Method::Fma || !uses_trial(card, Trial::Wgmma)) return best;

  if (method == Method::Bf16) method = Method::Tf32;  // which is faster on warpgroups than bf16 is on warps
  for (const int width : {32, 64, 128, 256}) {
    if (width == 256 && method != Method::Tf32) break;  // the registers hold two sums for each element
    for (const bool may_split : {false, true}) {
      const Plan plan = plan_for_warpgroups(card, sizes, operands, method, width, may_split);
      if (plan.cycles < best.cycles) best = plan;
    }
  }
  return best;
}

}  // namespace pydl::cuda::gemm
