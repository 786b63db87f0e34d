// The optimiser step: one pass, in which the threads share the vectors of all the parameters laid end to end.
#include "kernels/optimizer.h"

#include "cpu/simd/math.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

using Factors = formula::StepFactors<Vec>;

// Plain SGD is all loads, of which a loop without tests keeps more in flight.
template <OptimizerKind kKind, bool kPlain = false>
void update(const OptimizerSlot& slot, const Factors& shared, int64_t begin, int64_t end) {
  Factors factors = shared;
  [[maybe_unused]] const bool plain = !(factors.decays || factors.has[0] || factors.has[1] || factors.has[2]);
  if constexpr (kPlain)
    factors.decays = factors.has[0] = factors.has[1] = factors.has[2] = false;
  else if constexpr (kKind == OptimizerKind::Sgd)
    if (plain) return update<kKind, true>(slot, shared, begin, end);
  real* parameter = static_cast<real*>(slot.parameter) + begin;
  const real* gradient = static_cast<const real*>(slot.gradient) + begin;
  real* arrays[kOptimizerStates];
  for (int s = 0; s < kOptimizerStates; ++s)
    arrays[s] = factors.has[s] ? static_cast<real*>(slot.state[s]) + begin : nullptr;
  for_vectors(end - begin, [&](int64_t i, int64_t n) PYDL_LAMBDA {
    Vec state[kOptimizerStates];
    for (int s = 0; s < kOptimizerStates; ++s) state[s] = factors.has[s] ? Vec::load(arrays[s] + i, n) : Vec(0);
    formula::optimizer_update<kKind>(factors, Vec::load(parameter + i, n), Vec::load(gradient + i, n), state)
        .store(parameter + i, n);
    for (int s = 0; s < kOptimizerStates; ++s)
      if (factors.has[s]) state[s].store(arrays[s] + i, n);
  });
}

}  // namespace

template <>
void Backend::run(const Context& context, const OptimizerStep& step) {
  using enum OptimizerKind;
  decltype(&update<Sgd>) update_slot = nullptr;
  formula::with_constant(step.kind, [&](auto kind) { update_slot = update<decltype(kind)::value>; });
  // The work is cut at multiples of kLine, so that threads never share a cache line.
  const FlushDenormals flush;
  const Scratch scratch(context, step.slot_count * sizeof(Factors));
  Factors* factors = scratch.as<Factors>();
  const double lr = step.lr ? *step.lr : step.options.lr;
  int64_t total = 0;
  for (int64_t i = 0; i < step.slot_count; ++i) {
    const OptimizerSlot& slot = step.slots[i];
    factors[i] = formula::step_factors<Vec>(step.kind, step.options, slot, lr, slot.step ? ++*slot.step : 1);
    total += round_up(slot.count, kLine);
  }
  const Nanoseconds cost = static_cast<double>(total) * (0.1 + (step.kind == Sgd ? 0.5 : 2.5) / kLanes);
  parallel_ranges(total, kLine, cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = 0, start = 0; start < end; start += round_up(step.slots[i++].count, kLine)) {
      const int64_t first = greater(begin - start, 0), last = lesser(end - start, step.slots[i].count);
      if (first < last) update_slot(step.slots[i], factors[i], first, last);
    }
  });
}

}  // namespace pydl::cpu::PYDL_COPY
