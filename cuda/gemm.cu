#include "cuda/gemm.cuh"
#include "kernels/gemm.h"

namespace pydl::cuda {
namespace {

using namespace gemm;

// An operand whose rows are those of the result's m or n.
struct Factor {
  Order order;
  MatrixSource source;
  int64_t rows;
};

Factor factor(const Matrix& matrix, int64_t rows, int64_t row_stride, int64_t depth, int64_t depth_stride) {
  if (depth_stride == 1) return {Order::DepthInner, {matrix.data, rows, depth, row_stride, matrix.batch_stride}, rows};
  return {Order::RowInner, {matrix.data, depth, rows, depth_stride, matrix.batch_stride}, rows};
}

void multiply_factors(const Context& context, const Plan& plan, const Factor& a, const Factor& b,
                      const Result& result) {
  constexpr Order kDepthInner = Order::DepthInner, kRowInner = Order::RowInner;
  if (a.order == kDepthInner && b.order == kDepthInner)
    multiply<kDepthInner, kDepthInner>(context, plan, a.source, b.source, result);
  else if (a.order == kDepthInner)
    multiply<kDepthInner, kRowInner>(context, plan, a.source, b.source, result);
  else if (b.order == kDepthInner)
    multiply<kRowInner, kDepthInner>(context, plan, a.source, b.source, result);
  else
    multiply<kRowInner, kRowInner>(context, plan, a.source, b.source, result);
}

}  // namespace

template <>
void Backend::run(const Context& context, const Gemm& g) {
  const Factor a = factor(g.a, g.m, g.a.row_stride, g.k, g.a.column_stride);
  const Factor b = factor(g.b, g.n, g.b.column_stride, g.k, g.b.row_stride);
  const auto plan_for = [&](const Factor& left, const Factor& right) {
    return make_plan(context, {g.batch, left.rows, right.rows, g.k},
                     {is_mappable(left.source), is_direct(right.order, right.source), false});
  };
  const Plan plan = plan_for(a, b), turned = plan_for(b, a);
  Result result = row_major(static_cast<float*>(g.c), g.m, g.n);
  result.bias = {static_cast<const float*>(g.bias), 0, false};
  result.accumulate = g.accumulate;
  if (turned.engine != Engine::Warpgroups || plan.cycles <= turned.cycles)
    return multiply_factors(context, plan, a, b, result);

  // Warpgroups treat the two operands differently, and here the transposed product is cheaper.
  result.rows = RowStrides::even(1);
  result.column_stride = g.n;
  std::swap(result.row_run, result.column_run);
  result.bias.by_row = true;
  multiply_factors(context, turned, b, a, result);
}

}  // namespace pydl::cuda
