// What matrix products and convolutions call: result [batch, m, n] = sum over k of a [m, k] * b [n, k], where a is
// any Source (gemm_tile.cuh). k may be 0, which leaves the bias.
#pragma once

#include "cuda/gemm_block.cuh"
#include "cuda/gemm_hopper.cuh"
#include "cuda/gemm_narrow.cuh"

namespace pydl::cuda::gemm {

// Whether warpgroups can take b as it is, for a product in TF32.
inline bool is_direct(Order order, const MatrixSource& b) { return order == Order::DepthInner && is_mappable(b); }

template <Order kOrderA, Order kOrderB, class Source>
void multiply_plain(const Context& context, const Plan& plan, const Source& a, const MatrixSource& b,
                    const Result& result) {
  in_parts(context, plan, result, [&](const Result& to) {
    if constexpr (!std::is_same_v<Source, MatrixSource>)
      if (plan.engine == Engine::Threads) return multiply_narrow<kOrderA>(context, plan, a, b, to);
    multiply_on_warps<kOrderA, kOrderB>(context, plan, a, b, to);
  });
}

template <Order kOrderA, class Source>
void multiply_planes(const Context& context, const Plan& plan, const Source& a, const Planes& b, const Result& result) {
  in_parts(context, plan, result, [&](const Result& to) { hopper::multiply<kOrderA>(context, plan, a, b, to); });
}

// For a b that the caller has packed into a PlaneBuffer of the plan.
template <Order kOrderA, class Source>
void multiply(const Context& context, const Plan& plan, const Source& a, const Planes& b, const Result& result) {
  if (plan.engine == Engine::Warpgroups) return multiply_planes<kOrderA>(context, plan, a, b, result);
  multiply_plain<kOrderA, Order::DepthInner>(context, plan, a, b.as_source(), result);
}

template <Order kOrderA, Order kOrderB, class Source>
void multiply(const Context& context, const Plan& plan, const Source& a, const MatrixSource& b, const Result& result) {
  if (plan.engine != Engine::Warpgroups) return multiply_plain<kOrderA, kOrderB>(context, plan, a, b, result);
  const int batches = b.batch_stride ? plan.batch : 1;
  if (!plan.is_split() && is_direct(kOrderB, b)) {
    const Planes direct{const_cast<float*>(b.data), batches, plan.n, plan.k, b.outer_stride, b.batch_stride, false};
    return multiply_planes<kOrderA>(context, plan, a, direct, result);
  }
  const PlaneBuffer buffer(context, plan, batches);
  pack(context, kOrderB, b, buffer.planes());
  multiply_planes<kOrderA>(context, plan, a, buffer.planes(), result);
}

}  // namespace pydl::cuda::gemm
