// The steps of a recurrent layer. Where no resident kernel suits, each is a matrix product and a pass over the gates.
// Only the card knows how many rows a packed step has, so the products take the whole batch.
#include "cuda/recurrent_plan.h"
#include "cuda/recurrent_unit.cuh"
#include "cuda/threads.cuh"
#include "kernels/gemm.h"

namespace pydl::cuda {

template <>
void Backend::run(const Context& context, const Gemm& g);
template <>
void Backend::run(const Context& context, const Reduce& r);

namespace recurrent {
namespace {

template <Cell kCell>
struct ForwardStep {
  RecurrentForward r;
  int direction, taken;
  const float* products;  // [batch, G, H]; null for zeros

  __device__ __forceinline__ void operator()(int64_t i) const {
    constexpr int kGates = gate_count(kCell);
    const int units = r.shape.units, row = i / units, unit = i % units;
    const int64_t state = state_at(r.shape, direction, row, unit);
    float h = or_zero(taken ? r.h : r.h0, state), c = or_zero(taken ? r.c : r.c0, state);
    const ForwardUnit<kCell> cell(r, direction, unit);
    auto token = cell.load(token_of(r.shape, direction ? r.shape.steps - 1 - taken : taken, row));
    if (token.index != kNoToken) {
      float sums[kGates];
#pragma unroll
      for (int g = 0; g < kGates; ++g)
        sums[g] = or_zero(r.bias[direction], g * units + unit) +
                  (products ? Column(products, kGates, units, unit)(row, g) : 0);
      cell.step(token, sums, h, c);
      cell.store(token, h);
    }
    floats(r.h)[state] = h;
    if constexpr (kCell == Cell::Lstm) floats(r.c)[state] = c;
  }
};

// The states' gradients are kept in dh0 and dc0.
template <Cell kCell>
struct BackwardStep {
  RecurrentBackward r;
  int direction, taken;
  float* drecurrent;  // [batch, G, H]

  __device__ __forceinline__ void operator()(int64_t i) const {
    constexpr int kGates = gate_count(kCell);
    const int units = r.shape.units, row = i / units, unit = i % units;
    const int64_t state = state_at(r.shape, direction, row, unit);
    float dh = or_zero(taken ? r.dh0 : r.dh, state), dc = or_zero(taken ? r.dc0 : r.dc, state);
    const BackwardUnit<kCell> cell(r, direction, unit);
    const auto token = cell.load(token_of(r.shape, direction ? taken : r.shape.steps - 1 - taken, row));
    const auto d = cell.step(token, dh, dc);
    cell.store(token, d);
#pragma unroll
    for (int g = 0; g < kGates; ++g) Column(drecurrent, kGates, units, unit)(row, g) = d.recurrent[g];
    floats(r.dh0)[state] = dh;
    if constexpr (kCell == Cell::Lstm) floats(r.dc0)[state] = dc;
  }
};

template <Cell kCell>
void run_steps(const Context& context, const RecurrentForward& r) {
  const int64_t batch = r.shape.batch, units = r.shape.units, width = gate_count(kCell) * units;
  const Scratch products(context, sizeof(float) * batch * width);
  for (int d = 0; d < r.shape.directions; ++d) {
    for (int taken = 0; taken < r.shape.steps; ++taken) {
      const float* h = static_cast<const float*>(taken ? r.h : r.h0);
      if (h)
        Backend::run(context, Gemm{1, batch, width, units, Matrix{h + d * batch * units, units, 1, 0},
                                   Matrix{r.weight[d], 1, units, 0}, nullptr, products.as<float>(), false});
      launch_each(context, batch * units, ForwardStep<kCell>{r, d, taken, h ? products.as<float>() : nullptr});
    }
  }
}

template <Cell kCell>
void run_steps(const Context& context, const RecurrentBackward& r) {
  const int64_t batch = r.shape.batch, units = r.shape.units, width = gate_count(kCell) * units;
  const Scratch drecurrent(context, sizeof(float) * batch * width);
  for (int d = 0; d < r.shape.directions; ++d) {
    float* dh = static_cast<float*>(r.dh0) + d * batch * units;
    for (int taken = 0; taken < r.shape.steps; ++taken) {
      launch_each(context, batch * units, BackwardStep<kCell>{r, d, taken, drecurrent.as<float>()});
      if (taken + 1 < r.shape.steps || r.needs_dh0)
        Backend::run(context, Gemm{1, batch, units, width, Matrix{drecurrent.as<float>(), width, 1, 0},
                                   Matrix{r.weight[d], units, 1, 0}, nullptr, dh, true});
    }
  }
  sum_bias_gradients(r, [&](const Reduce& sum) { Backend::run(context, sum); });
}

template <class Contract>
void run(const Context& context, const Contract& r) {
  constexpr int64_t kMostTokens = int64_t{1} << 30;  // the kernels count them in 32 bits
  PYDL_CHECK(Value, r.shape.steps * r.shape.batch <= kMostTokens, context.op, ": ", r.shape.steps,
             " steps of a batch of ", r.shape.batch, " are too many for the GPU, which takes ", kMostTokens,
             " in all; split them up");
  const auto plan = make_plan(properties(context.device.index), r.shape, std::is_same_v<Contract, RecurrentForward>);
  if (plan) return run_resident(context, r, *plan);
  formula::with_constant(r.shape.cell, [&](auto cell) { run_steps<decltype(cell)::value>(context, r); });
}

}  // namespace
}  // namespace recurrent

template <>
void Backend::run(const Context& context, const RecurrentForward& r) {
  recurrent::run(context, r);
}

template <>
void Backend::run(const Context& context, const RecurrentBackward& r) {
  recurrent::run(context, r);
}

}  // namespace pydl::cuda
