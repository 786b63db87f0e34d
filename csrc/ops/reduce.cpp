#include "ops/reduce.h"

#include <cmath>

#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/view.h"

namespace pydl {
namespace {

// Which axes a reduction removes, and the shapes that follow.
struct Plan {
  Plan(const char* op, const Tensor& x, const Axes& chosen, bool keepdim) : op(op), kept(x.sizes()) {
    const AxisSet set = chosen && !chosen->empty() ? axis_set(op, *chosen, x.dim()) : AxisSet().set();
    for (int d = 0; d < x.dim(); ++d) {
      if (set[d]) {
        axes.push_back(d);
        count *= x.size(d);
        kept[d] = 1;
      }
      if (keepdim || !set[d]) result.push_back(kept[d]);
    }
  }

  // A result or its gradient, ready to broadcast against the input.
  Tensor restore(const Tensor& reduced) const { return reshape(reduced, kept); }

  const char* op;
  Dims axes, kept, result;
  int64_t count = 1;
};

// The kernels reduce one run of neighbouring axes at a time, in the order that the values have in memory.
Tensor reduce(ReduceOp op, const Tensor& x, const Plan& plan, double divisor = 1) {
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : DType::Int64;
  if (x.numel() == 0) {
    PYDL_CHECK(Index, plan.count > 0 || (op != ReduceOp::Max && op != ReduceOp::Min), plan.op,
               ": cannot reduce an axis of size 0 in shape ", x.sizes());
    return full(plan.result, divisor == 0 ? NAN : op == ReduceOp::Product, dtype, x.device());
  }
  Tensor values = physical(x).is_dense() ? physical(x) : as_contiguous(x);
  const Dims order = axes_by_stride(values.strides());
  Dims sizes, strides = plan.kept;
  for (const int64_t d : order) sizes.push_back(x.size(d));
  const auto reduced = [&](int i) { return plan.kept[order[i]] == 1; };
  const int64_t final_count = plan.kept.product();
  int end = x.dim();
  do {
    while (end > 0 && (!reduced(end - 1) || sizes[end - 1] == 1)) --end;
    int begin = end;
    while (begin > 0 && reduced(begin - 1)) --begin;
    const Lanes lanes{sizes.slice(0, begin).product(), sizes.slice(begin, end).product(),
                      sizes.slice(end, x.dim()).product()};
    const Tensor next = Tensor::empty({lanes.outer * lanes.inner}, dtype, x.device());
    if (is_floating(dtype))
      launch(plan.op, x, Reduce{op, values.data(), next.data(), lanes, next.numel() == final_count ? divisor : 1});
    else
      launch(plan.op, x, IntegerReduce{op, values.dtype(), values.data(), next.data<int64_t>(), lanes});
    for (; end > begin; --end) sizes[end - 1] = 1;
    values = next;
  } while (values.numel() != final_count);
  const Dims steps = contiguous_strides(sizes);
  for (int i = 0; i < x.dim(); ++i) strides[order[i]] = steps[i];
  return as_contiguous(values.alias(plan.kept, strides, 0)).alias(plan.result, contiguous_strides(plan.result), 0);
}

Tensor scaled_sum(const Tensor& x, const Plan& plan, double divisor) {
  return record(plan.op, reduce(ReduceOp::Sum, x, plan, divisor), {x}, {}, [kept = plan.kept, divisor](Backward& b) {
    b.give(0, expand(reshape(divisor == 1 ? b.grad : b.grad / divisor, kept), b.input_sizes(0)));
  });
}

// The root of a sum of squares. Where it is 0, so is the gradient.
Tensor root(const char* op, const Tensor& squares) {
  const Tensor out = map(MapOp::Sqrt, squares.alias());
  return record(op, out, {squares}, {out},
                [](Backward& b) { b.give(0, pick(eq(b.saved(0), 0), 0, b.grad / (2 * b.saved(0)))); });
}

}  // namespace

Tensor sum(const Tensor& x, const Axes& axes, bool keepdim) { return scaled_sum(x, Plan("sum", x, axes, keepdim), 1); }

Tensor sum_to(const Tensor& x, const Dims& sizes) {
  if (x.sizes() == sizes) return x;
  const int lead = x.dim() - sizes.size();
  Dims axes;
  for (int d = 0; d < x.dim(); ++d)
    if (d < lead || sizes[d - lead] != x.size(d)) axes.push_back(d);
  Plan plan("sum", x, axes, true);
  plan.result = sizes;
  return scaled_sum(x, plan, 1);
}

Tensor mean(const Tensor& x, const Axes& axes, bool keepdim) {
  check_real_operands("mean", x);
  const Plan plan("mean", x, axes, keepdim);
  return scaled_sum(x, plan, static_cast<double>(plan.count));
}

Tensor prod(const Tensor& x, const Axes& axes, bool keepdim) {
  const Plan plan("prod", x, axes, keepdim);
  return record("prod", reduce(ReduceOp::Product, x, plan), {x}, {x}, [plan](Backward& b) {
    // The product of the others, without dividing by zero: that of the non-zero ones, if no other is zero.
    const Tensor input = b.saved(0), zero = eq(input, 0), safe = pick(zero, 1, input);
    const Tensor other_zeros = sum(zero, plan.axes, true) - zero;
    const Tensor zero_sum = sum(pick(zero, input, 0), plan.axes, true) - pick(zero, input, 0);
    const Tensor factor = pick(eq(other_zeros, 0), 1, pick(eq(other_zeros, 1), zero_sum, 0));
    b.give(0, plan.restore(b.grad) * (prod(safe, plan.axes, true) / safe) * factor);
  });
}

Tensor extremum(bool largest, const Tensor& x, const Axes& axes, bool keepdim) {
  const Plan plan(largest ? "max" : "min", x, axes, keepdim);
  const Tensor out = to(reduce(largest ? ReduceOp::Max : ReduceOp::Min, x, plan), x.dtype());
  return record(plan.op, out, {x}, {x, out}, [plan](Backward& b) {
    const Tensor input = b.saved(0), winners = eq(input, plan.restore(b.saved(1))) + ne(input, input);
    b.give(0, plan.restore(b.grad) / sum(winners, plan.axes, true) * winners);
  });
}

Tensor truth(bool any, const Tensor& x, const Axes& axes, bool keepdim) {
  const Plan plan(any ? "any" : "all", x, axes, keepdim);
  const DType dtype = x.dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool;
  if (x.numel() == 0) return full(plan.result, !any, dtype, x.device());
  return to(reduce(any ? ReduceOp::Max : ReduceOp::Min, to(x, DType::Bool), plan), dtype);
}

Tensor norm2(const Tensor& x, const Axes& axes, bool keepdim) {
  check_real_operands("norm", x);
  const Plan plan("norm", x, axes, keepdim);
  const Tensor out = reduce(ReduceOp::Norm2, x, plan);
  return record("norm", out, {x}, {x, out}, [plan](Backward& b) {
    const Tensor norm = plan.restore(b.saved(1));
    b.give(0, b.saved(0) / pick(eq(norm, 0), INFINITY, norm) * plan.restore(b.grad));
  });
}

Tensor variance(const Tensor& x, const Axes& axes, double correction, bool keepdim) {
  check_real_operands("var", x);
  const Plan plan("var", x, axes, keepdim);
  Tensor centred = x - mean(x, axes, true);
  // A float64 mean has no wider sum behind it, and its rounding would give equal values a spread.
  if (x.dtype() == DType::Float64) centred = centred - mean(centred, axes, true);
  return scaled_sum(centred * centred, plan, std::max(static_cast<double>(plan.count) - correction, 0.0));
}

Tensor deviation(const Tensor& x, const Axes& axes, double correction, bool keepdim) {
  return root("std", variance(x, axes, correction, keepdim));
}

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keepdim) {
  if (!is_floating(x.dtype())) return logsumexp(to(x, default_dtype()), axes, keepdim);
  const Plan plan("logsumexp", x, axes, keepdim);
  const Tensor values = x.alias();
  Tensor shift = plan.count ? extremum(true, values, axes, true) : zeros(plan.kept, x);
  shift = pick(eq(map(MapOp::Abs, shift), INFINITY), 0, shift);
  const Tensor kept = log(sum(exp(values - shift), axes, true)) + shift;
  const Tensor out = reshape(kept, plan.result).alias();
  return record("logsumexp", out, {x}, {x, out}, [plan](Backward& b) {
    // If every term is -inf, none has a share.
    const Tensor total = plan.restore(b.saved(1));
    b.give(0, plan.restore(b.grad) * exp(b.saved(0) - pick(eq(total, -INFINITY), 0, total)));
  });
}

}  // namespace pydl
