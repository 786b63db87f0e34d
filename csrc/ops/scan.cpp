// Running sums and products, and differences of neighbours; declared in reduce.h and statistics.h.
#include <cmath>

#include "kernels/statistics.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/statistics.h"
#include "ops/view.h"

namespace pydl {
namespace {

Tensor scan(const char* op, bool product, bool from_end, const Tensor& x, int axis) {
  const Tensor values = as_contiguous(is_floating(x.dtype()) ? x : to(x, DType::Int64));
  Tensor out = Tensor::empty(x.sizes(), values.dtype(), x.device());
  const Scan job{product, out.dtype(), values.data(), out.data(), lanes_of(x.sizes(), axis)};
  if (out.numel()) from_end ? launch(op, out, ScanFromEnd{job}) : launch(op, out, job);
  return out;
}

Tensor running_sum(const Tensor& x, int axis, bool from_end) {
  return record("cumsum", scan("cumsum", false, from_end, x, axis), {x}, {},
                [=](Backward& b) { b.give(0, running_sum(b.grad, axis, !from_end)); });
}

// Not recorded.
Tensor log_scan(const Tensor& x, int axis, bool from_end) {
  const Tensor values = as_contiguous(x), out = Tensor::empty(x.sizes(), x.dtype(), x.device());
  if (out.numel())
    launch("logcumsumexp", out, LogScan{from_end, x.dtype(), values.data(), out.data(), lanes_of(x.sizes(), axis)});
  return out;
}

// exp(outside) * the running sum of weights * exp(inside), where neither exponential need fit in a float. The
// positive and the negative weights are summed apart, as logarithms.
Tensor weighted_scan(const Tensor& weights, const Tensor& inside, const Tensor& outside, int axis, bool from_end) {
  const Tensor signs = weights.alias(), logs = log(map(MapOp::Abs, signs)) + inside.alias();
  const auto sum_without = [&](const Tensor& left_out) {
    return exp(log_scan(pick(left_out, -INFINITY, logs), axis, from_end) + outside.alias());
  };
  const Tensor out = sum_without(le(signs, 0)) - sum_without(le(0, signs));
  return record("logcumsumexp", out, {weights, inside, outside}, {weights, inside, outside, out}, [=](Backward& b) {
    const Tensor back = weighted_scan(b.grad, b.saved(2), b.saved(1), axis, !from_end);
    b.give(0, back);
    if (b.needs(1)) b.give(1, back * b.saved(0));
    if (b.needs(2)) b.give(2, b.grad * b.saved(3));
  });
}

// Each element less the one before it, or the negative of that.
Tensor neighbour_difference(const Tensor& x, int axis, bool negated) {
  const int64_t count = x.size(axis) - 1;
  const Tensor values = x.alias(), earlier = slice(values, axis, 0, count, 1), later = slice(values, axis, 1, count, 1);
  if (x.dtype() == DType::Bool) return ne(later, earlier);
  return record("diff", negated ? earlier - later : later - earlier, {x}, {}, [=](Backward& b) {
    const Tensor edge = zeros(b.grad.sizes().with(axis, 1), b.grad), parts[] = {edge, b.grad, edge};
    b.give(0, neighbour_difference(cat(parts, axis), axis, !negated));
  });
}

}  // namespace

Tensor cumsum(const Tensor& x, int64_t axis) { return running_sum(x, wrap_axis("cumsum", axis, x.dim()), false); }

Tensor cumprod(const Tensor& x, int64_t axis) {
  const int d = wrap_axis("cumprod", axis, x.dim());
  const Tensor out = scan("cumprod", true, false, x, d);
  return record("cumprod", out, {x}, {x, out}, [d](Backward& b) {
    const Tensor input = b.saved(0), products = b.saved(1), later = running_sum(b.grad * products, d, true);
    if (input.dim() && input.numel() && is_known_nonzero(select(products, d, -1)))
      return b.give(0, grad_enabled() ? later / input : map_(MapOp::Div, later, input));
    // Divide where that is possible. At a zero, take the products with a 1 in its place; the n-th zero of a lane
    // shows only in derivatives of order n and above.
    const Tensor zero = eq(input, 0), rank = zero * cumsum(zero, d);
    Tensor grad = later / pick(zero, 1, input);
    for (int n = 1; n <= 1 + grad_enabled(); ++n) {
      const Tensor nth = eq(rank, n);
      grad = where(nth, running_sum(b.grad * cumprod(pick(nth, 1, input), d), d, true), grad);
    }
    b.give(0, grad);
  });
}

Tensor logcumsumexp(const Tensor& x, int64_t axis) {
  if (!is_floating(x.dtype())) return logcumsumexp(to(x, default_dtype()), axis);
  check_real_operands("logcumsumexp", x);
  const int d = wrap_axis("logcumsumexp", axis, x.dim());
  const Tensor out = log_scan(x, d, false);
  record("logcumsumexp", out, {x}, {x, out}, [d](Backward& b) {
    // If every term so far is -inf, none has a share.
    const Tensor totals = b.saved(1);
    b.give(0, weighted_scan(b.grad, pick(eq(totals, -INFINITY), totals, -totals), b.saved(0), d, true));
  });
  return requires_grad(out) ? clone(out) : out;  // which the caller may write to
}

Tensor diff(const Tensor& x, int64_t n, int64_t axis, const Tensor& before, const Tensor& after) {
  PYDL_CHECK(Value, n >= 0, "diff: n must not be negative, got ", n);
  PYDL_CHECK(Index, x.dim() > 0, "diff: the input must have at least one axis");
  const int d = wrap_axis("diff", axis, x.dim());
  if (n == 0) return clone(x);
  Tensor result = x;
  if (before || after || x.size(d) == 0) {
    std::vector<Tensor> parts{before, x, after};
    std::erase_if(parts, [](const Tensor& part) { return !part; });
    result = cat(parts, d);
  }
  for (n = lesser(n, result.size(d)); n > 0; --n) result = neighbour_difference(result, d, false);
  return result;
}

}  // namespace pydl
