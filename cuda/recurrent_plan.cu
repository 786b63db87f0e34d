// Chooses among the ways to run a recurrent layer, by estimates of their clock cycles on an H100.

#include "cuda/recurrent_plan.h"
#include "cuda/recurrent_product.cuh"

namespace pydl::cuda::recurrent {
namespace {

constexpr int kMostTiles = 8, kMostSharers = 16;
constexpr int64_t kMostMailBytes = 12 << 20;  // it must stay in the second-level cache

// Lowers the plan's tiles and rows to an even share of the batch. False if a group outnumbers the multiprocessors.
bool share_out(Plan& plan, const Properties& card, const RecurrentShape& shape) {
  plan.members = ceil_div(shape.units, plan.units);
  if (plan.members > card.multiprocessors) return false;
  plan.directions = shape.directions * plan.members <= card.multiprocessors ? shape.directions : 1;
  const int64_t group_rows = ceil_div(shape.batch, card.multiprocessors / (plan.directions * plan.members));
  plan.chunks = ceil_div(group_rows, plan.tiles * plan.rows);
  plan.tiles = ceil_div(group_rows, int64_t{plan.chunks} * plan.rows);
  plan.rows = ceil_div(group_rows, int64_t{plan.chunks} * plan.tiles);
  plan.groups = ceil_div(shape.batch, int64_t{plan.chunks} * plan.tiles * plan.rows);
  plan.own = ceil_div(gate_count(shape.cell) * plan.units, kPanel), plan.columns = ceil_div(shape.units, kPanel);
  return true;
}

// These two size the scratch and the mail. They are false if a block has too few threads for its mail.
bool lay_out_forward(Plan& plan) {
  plan.scratch_floats = round_up(plan.rows, kProductRows) * (kRoleWarps * plan.own * kPanel + 4);
  plan.box_words = plan.columns * kMostRows * kPanel;
  return 2 * plan.members * plan.units >= plan.columns * kPanel;
}

bool lay_out_backward(Plan& plan) {
  plan.scratch_floats = 2 * kProductRows * (plan.own * kPanel + 16);
  plan.box_words = plan.columns * plan.members * kProductRows * kPanel;
  plan.sharers = 4;
  while (plan.sharers < lesser(kMostSharers, 4 * plan.members) &&
         plan.sharers * plan.rows * plan.units <= 2 * kRoleThreads)
    plan.sharers *= 2;
  plan.parts = ceil_div(plan.members, plan.sharers);
  return plan.parts <= kMostParts;
}

bool fits(Plan& plan, const Properties& card) {
  plan.shared_bytes = plan.own * plan.columns * (plan.split ? sizeof(Panel<true>) : sizeof(Panel<false>)) +
                      sizeof(float) * (plan.scratch_floats + plan.tiles * 2 * kRoleThreads);
  const int64_t mail_bytes = sizeof(float) * plan.directions * plan.groups * 2 * plan.tiles * plan.box_words;
  return plan.shared_bytes <= card.shared_bytes && (plan.tiles == 1 || mail_bytes <= kMostMailBytes);
}

double resident_cycles(const Plan& plan, const RecurrentShape& shape, bool forward) {
  const int blocks = plan.directions * plan.groups * plan.members;
  const double panel = (plan.split ? 260 : 140) * (plan.rows > kProductRows ? 1.5 : 1);
  const double product = forward ? ceil_div(plan.columns, kRoleWarps) * (150 + plan.own * panel)
                                 : plan.own * (80 + ceil_div(plan.columns, kRoleWarps) * panel);
  const double traffic = (forward ? 4.0 : 8.0) * plan.rows * shape.units / fmin(40, 3000.0 / blocks);
  const double finish = 500 + plan.rows * plan.units + 30 * plan.parts, trip = 1200 + 2 * plan.members;
  const double busy = plan.tiles * fmax(fmax(product + 100, traffic), finish);
  const double step = fmax(busy, product + traffic / 2 + finish + trip);
  const double start = 6000 + 2000 * ceil_div(plan.own * plan.columns, 2 * kRoleWarps);
  return shape.directions / plan.directions * (start + step * shape.steps * plan.chunks);
}

// With two launches for each step.
double stepwise_cycles(const Properties& card, const RecurrentShape& shape, bool split) {
  const double products = static_cast<double>(shape.batch) * gate_count(shape.cell) * shape.units * shape.units;
  const double states = static_cast<double>(shape.batch) * shape.units;
  return shape.directions * shape.steps *
         (14000 + (products / (split ? 200 : 450) + 3 * states) / card.multiprocessors);
}

}  // namespace

std::optional<Plan> make_plan(const Properties& card, const RecurrentShape& shape, bool forward) {
  if (card.architecture < 80) return {};
  const bool split = matmul_precision() == Precision::Highest;
  std::optional<Plan> best;
  double fewest = stepwise_cycles(card, shape, split);
  for (int units = 4; units * gate_count(shape.cell) <= kMostOwn * kPanel; units += units < kPanel ? 4 : 8) {
    const int most_rows = lesser(forward ? kMostRows : kProductRows, kRoleThreads / units);
    for (int rows = lesser(most_rows, kProductRows); rows <= most_rows; rows += kProductRows) {
      for (int tiles = kMostTiles; tiles > 0; --tiles) {
        Plan plan{};
        plan.split = split, plan.units = units, plan.rows = rows, plan.tiles = tiles;
        if (!share_out(plan, card, shape) || !(forward ? lay_out_forward(plan) : lay_out_backward(plan))) break;
        if (!fits(plan, card)) continue;
        const double cycles = resident_cycles(plan, shape, forward);
        if (cycles < fewest) best = plan, fewest = cycles;
        break;
      }
    }
  }
  return best;
}

}  // namespace pydl::cuda::recurrent
