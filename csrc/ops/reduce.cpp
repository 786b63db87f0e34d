#include "ops/reduce.h"

#include <cmath>
#include <utility>

#include "kernels/statistics.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/matmul.h"
#include "ops/statistics.h"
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

// A kernel that stands in for a sum over the first run of axes.
enum class Special { None, NanSum, Variance };

// The kernels reduce one run of neighbouring axes at a time, in the order that the values have in memory.
Tensor reduce(ReduceOp op, const Tensor& x, const Plan& plan, double divisor = 1, Special special = Special::None) {
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : DType::Int64;
  if (x.numel() == 0) {
    PYDL_CHECK(Index, plan.count > 0 || (op != ReduceOp::Max && op != ReduceOp::Min), plan.op,
               ": cannot reduce an axis of size 0 in shape ", x.sizes());
    return full(plan.result, divisor == 0 ? NAN : op == ReduceOp::Product, dtype, x.device());
  }
  Tensor values = dense_values(x);
  const Dims order = axes_by_stride(values.strides());
  const auto reduced = [&](int i) { return plan.kept[order[i]] == 1; };
  Dims sizes;
  bool row_major = true;  // the axes that stay
  for (int64_t i = 0, previous = 0; i < x.dim(); ++i) {
    sizes.push_back(x.size(order[i]));
    if (!reduced(i)) row_major &= std::exchange(previous, order[i]) <= order[i];
  }
  const int64_t final_count = plan.kept.product();
  int end = x.dim();
  do {
    while (end > 0 && (!reduced(end - 1) || sizes[end - 1] == 1)) --end;
    int begin = end;
    while (begin > 0 && reduced(begin - 1)) --begin;
    Lanes lanes{1, 1, 1};
    for (int i = 0; i < x.dim(); ++i) (i < begin ? lanes.outer : i < end ? lanes.length : lanes.inner) *= sizes[i];
    const bool last = lanes.outer * lanes.inner == final_count;
    const Tensor next = Tensor::empty(last ? plan.result : Dims{lanes.outer * lanes.inner}, dtype, x.device());
    if (special == Special::NanSum)
      launch(plan.op, x, NanSum{values.data(), next.data(), lanes});
    else if (special == Special::Variance)
      launch(plan.op, x, Variance{values.data(), next.data(), lanes, divisor});
    else if (is_floating(dtype))
      launch(plan.op, x, Reduce{op, values.data(), next.data(), lanes, last ? divisor : 1});
    else
      launch(plan.op, x, IntegerReduce{op, values.dtype(), values.data(), next.data<int64_t>(), lanes});
    for (; end > begin; --end) sizes[end - 1] = 1;
    values = next, special = Special::None;
  } while (values.numel() != final_count);
  if (row_major) return values;
  const Dims steps = contiguous_strides(sizes);
  Dims strides = plan.kept;
  for (int i = 0; i < x.dim(); ++i) strides[order[i]] = steps[i];
  return as_contiguous(values.alias(plan.kept, strides, 0)).alias(plan.result, contiguous_strides(plan.result), 0);
}

// The values of `x`, moved if need be so that the plan's axes are one run in memory.
Tensor in_one_run(const Tensor& x, const Plan& plan) {
  const Tensor values = dense_values(x);
  int64_t first = INT64_MAX, end = 0;
  for (const int64_t d : plan.axes)
    if (x.size(d) > 1) first = lesser(first, values.stride(d)), end = greater(end, values.stride(d) * x.size(d));
  if (x.numel() == 0 || plan.count == 1 || end == first * plan.count) return values;
  Dims strides = contiguous_strides(plan.kept);
  for (int64_t& stride : strides) stride *= plan.count;
  for (int64_t i = plan.axes.size() - 1, step = 1; i >= 0; step *= x.size(plan.axes[i--])) strides[plan.axes[i]] = step;
  const Tensor moved = Tensor::empty(x.sizes(), strides, x.dtype(), x.device());
  copy_values(moved, values);
  return moved;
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

// `temporary * factor`, in the memory of the first if nothing is being recorded.
Tensor multiply_temporary(const Tensor& temporary, const Tensor& factor) {
  return grad_enabled() ? temporary * factor : map_(MapOp::Mul, temporary, factor);
}

Tensor centred(const Tensor& x, const Axes& axes) { return x - mean(x, axes, true); }

}  // namespace

bool is_known_nonzero(const Tensor& x) {
  return x.device().is_cpu() && x.numel() && item(extremum(false, map(MapOp::Abs, x.alias()), {}, false)).real > 0;
}

Tensor share_among_ties(const Tensor& x, const Tensor& picked, const Tensor& grad, const Axes& axes) {
  const Tensor winners = eq(x, picked) + ne(x, x);
  return grad / sum(winners, axes, true) * winners;
}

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

Tensor nansum(const Tensor& x, const Axes& axes, bool keepdim) {
  const Plan plan("nansum", x, axes, keepdim);
  const Tensor out = reduce(ReduceOp::Sum, x, plan, 1, is_floating(x.dtype()) ? Special::NanSum : Special::None);
  return record("nansum", out, {x}, {x},
                [plan](Backward& b) { b.give(0, pick(eq(b.saved(0), b.saved(0)), plan.restore(b.grad), 0)); });
}

Tensor nanmean(const Tensor& x, const Axes& axes, bool keepdim) {
  check_real_operands("nanmean", x);
  return nansum(x, axes, keepdim) / sum(eq(x, x), axes, keepdim);
}

Tensor prod(const Tensor& x, const Axes& axes, bool keepdim) {
  const Plan plan("prod", x, axes, keepdim);
  const Tensor out = reduce(ReduceOp::Product, x, plan);
  return record("prod", out, {x}, {x, out}, [plan](Backward& b) {
    if (is_known_nonzero(b.saved(1)))
      return b.give(0, multiply_temporary(plan.restore(b.saved(1)) / b.saved(0), plan.restore(b.grad)));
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
    b.give(0, share_among_ties(b.saved(0), plan.restore(b.saved(1)), plan.restore(b.grad), plan.axes));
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
    b.give(0, multiply_temporary(b.saved(0) / pick(eq(norm, 0), INFINITY, norm), plan.restore(b.grad)));
  });
}

Tensor variance(const Tensor& x, const Axes& axes, double correction, bool keepdim) {
  check_real_operands("var", x);
  const Plan plan("var", x, axes, keepdim);
  const double divisor = std::max(static_cast<double>(plan.count) - correction, 0.0);
  const Tensor out = reduce(ReduceOp::Sum, in_one_run(x, plan), plan, divisor, Special::Variance);
  return record("var", out, {x}, {x}, [plan, divisor](Backward& b) {
    b.give(0, multiply_temporary(centred(b.saved(0), plan.axes), plan.restore(b.grad) / (divisor / 2)));
  });
}

Tensor covariance(const Tensor& x, double correction) {
  PYDL_CHECK(Value, x.dim() == 1 || x.dim() == 2, "cov: input must be 1-D or 2-D, got shape ", x.sizes());
  if (!is_floating(x.dtype())) return covariance(to(x, default_dtype()), correction);
  if (x.dim() == 1) return covariance(unsqueeze(x, 0), correction);
  const double divisor = std::max(static_cast<double>(x.size(1)) - correction, 0.0);
  const Tensor rows = centred(x.alias(), Dims{1}), out = matmul(rows, transpose(rows, 0, 1)) / divisor;
  record("cov", out, {x}, {x, rows}, [divisor](Backward& b) {
    const Tensor both_ways = (b.grad + transpose(b.grad, 0, 1)) / divisor;
    if (grad_enabled()) return b.give(0, matmul(both_ways, centred(b.saved(0), Dims{1})));
    // Centring again takes out what the rounding of the means left.
    const Tensor grad = matmul(both_ways, b.saved(1));
    b.give(0, map_(MapOp::Add, grad, mean(grad, Dims{1}, true), -1));
  });
  return x.size(0) == 1 ? view(out, {}) : out;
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
    b.give(0, multiply_temporary(exp(b.saved(0) - pick(eq(total, -INFINITY), 0, total)), plan.restore(b.grad)));
  });
}

}  // namespace pydl
