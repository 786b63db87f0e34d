#include "ops/crf.h"

#include "kernels/crf.h"
#include "ops/copy.h"
#include "ops/launch.h"
#include "ops/layout.h"

namespace pydl {
namespace {

constexpr const char* kOp = "crf";

// The operands of the kernels, all contiguous.
struct Chains {
  Tensor emissions, gold, mask, moves, alpha, inflow;

  CrfChains contract() const {
    return {emissions.size(0),
            emissions.size(1),
            emissions.size(2),
            emissions.data(),
            static_cast<const bool*>(data_or_null(mask)),
            moves.data(),
            static_cast<const int64_t*>(data_or_null(gold)),
            alpha.data(),
            inflow.data()};
  }

  Tensor forward(const Tensor& best = {}) const {
    const Tensor out = zeros({emissions.size(0)}, emissions);
    if (emissions.numel())
      launch(kOp, out, CrfForward{contract(), out.data(), static_cast<int64_t*>(data_or_null(best))});
    return out;
  }

  // The gradients of the emissions, and of the moves in parts that have yet to be summed.
  std::pair<Tensor, Tensor> backward(const Tensor& dout) const {
    constexpr int64_t kPartsBudget = 1 << 22, kFewestParts = 8;
    const int64_t parts = lesser(emissions.size(0), greater(kPartsBudget / moves.numel(), kFewestParts));
    const Tensor demissions = zeros(emissions.sizes(), emissions), upstream = as_contiguous(dout);
    const Tensor dmoves = zeros({parts, moves.size(0), moves.size(1)}, moves);
    if (emissions.numel())
      launch(kOp, dmoves, CrfBackward{contract(), upstream.data(), demissions.data(), dmoves.data(), parts});
    return {demissions, dmoves};
  }
};

Chains checked(const Tensor& emissions, const Tensor& gold, const Tensor& mask, const Tensor& moves) {
  check_real_operands(kOp, emissions, {moves});
  PYDL_CHECK(Value, emissions.dim() == 3 && (moves.sizes() == Dims{emissions.size(2) + 2, emissions.size(2)}), kOp,
             ": emissions of shape ", emissions.sizes(), " do not fit moves of shape ", moves.sizes());
  PYDL_CHECK(Value, moves.size(1) > 0 && moves.size(1) <= kMostCrfTags, kOp, ": expected 1 to ", kMostCrfTags,
             " tags, got ", moves.size(1));
  PYDL_CHECK(Type, !gold || category(gold.dtype()) == 1, kOp, ": tags must be integers, got ", gold.dtype(),
             "; convert them with .long()");
  const auto per_step = [&](const Tensor& x, DType dtype) {
    if (!x) return x;
    check_same_device(kOp, emissions, x);
    PYDL_CHECK(Value, x.sizes() == emissions.sizes().slice(0, 2), kOp, ": emissions of shape ", emissions.sizes(),
               " do not fit tags or a mask of shape ", x.sizes());
    return as_contiguous(to(x, dtype));
  };
  const auto empty = [&] { return Tensor::empty(emissions.sizes(), emissions.dtype(), emissions.device()); };
  return {as_contiguous(emissions),
          per_step(gold, DType::Int64),
          per_step(mask, DType::Bool),
          as_contiguous(moves),
          empty(),
          empty()};
}

}  // namespace

Tensor crf_log_likelihood(const Tensor& emissions, const Tensor& gold, const Tensor& mask, const Tensor& moves) {
  const Chains c = checked(emissions, gold, mask, moves);
  return record(kOp, c.forward(), {emissions, moves}, {c.emissions, c.gold, c.mask, c.moves, c.alpha, c.inflow},
                [](Backward& b) {
                  b.refuse_second_order();
                  const Chains saved{b.saved(0), b.saved(1), b.saved(2), b.saved(3), b.saved(4), b.saved(5)};
                  const auto [demissions, dmoves] = saved.backward(b.grad);
                  b.give(0, demissions);
                  if (b.needs(1)) b.give(1, sum(dmoves, Dims{0}));
                });
}

Tensor crf_marginals(const Tensor& emissions, const Tensor& mask, const Tensor& moves) {
  const Chains chains = checked(emissions, {}, mask, moves);
  return chains.backward(full(chains.forward().sizes(), 1, emissions.dtype(), emissions.device())).first;
}

Indexed crf_decode(const Tensor& emissions, const Tensor& mask, const Tensor& moves) {
  const Chains chains = checked(emissions, {}, mask, moves);
  const Tensor best = Tensor::empty(emissions.sizes().slice(0, 2), DType::Int64, emissions.device());
  return {chains.forward(best), best};
}

}  // namespace pydl
