// Norms and distances; declared in statistics.h.
#include "kernels/distance.h"

#include <cmath>

#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/matmul.h"
#include "ops/statistics.h"
#include "ops/view.h"

namespace pydl {
namespace {

// base ** exponent, but `at_zero` for a base of zero, and there with the gradient zero.
Tensor power(const Tensor& base, double exponent, double at_zero) {
  const Tensor zero = eq(base, 0);
  return pick(zero, at_zero, map(MapOp::Pow, pick(zero, 1, base), Tensor::number(exponent)));
}

// What to divide by for a quotient of zero where the distance is zero.
Tensor as_divisor(const Tensor& distances) { return pick(eq(distances, 0), INFINITY, distances); }

// formula::norm_slope, as ops that can be differentiated again.
Tensor norm_slopes(const Tensor& gaps, const Tensor& norms, double p) {
  if (p == 2) return gaps / as_divisor(norms);
  const Tensor signs = map(MapOp::Sign, gaps), sizes = map(MapOp::Abs, gaps);
  if (p == 0 || p == 1) return signs * p;
  return signs * (std::isinf(p) ? eq(sizes, norms) : power(sizes / as_divisor(norms), p - 1, 0));
}

// The rows of `x` for each index of `batch`, contiguous and not recorded.
Tensor for_batch(const Tensor& x, Dims batch) {
  batch.append({x.size(-2), x.size(-1)});
  return as_contiguous(x.sizes() == batch ? x : expand(x.alias(), batch));
}

// The operands of the contracts: contiguous, and with the same leading axes.
struct Points {
  const char* op;
  Tensor a, b;
  double p;
  bool triangle;

  Distances contract(const Tensor& out) const {
    const int64_t batch = a.sizes().slice(0, a.dim() - 2).product();
    return {a.data(), b.data(), out.data(), batch, a.size(-2), b.size(-2), a.size(-1), p, triangle};
  }

  Tensor distances(const Dims& sizes) const {
    if (a.size(-1) == 0) return zeros(sizes, a);
    const Tensor out = Tensor::empty(sizes, a.dtype(), a.device());
    if (out.numel()) launch(op, out, contract(out));
    return out;
  }

  Tensor gradient(bool of_b, const Tensor& distances, const Tensor& grad) const {
    const Tensor& own = of_b ? b : a;
    if (p == 0 || own.numel() == 0 || distances.numel() == 0) return zeros(own.sizes(), own);
    const Tensor out = Tensor::empty(own.sizes(), own.dtype(), own.device()), given = as_contiguous(grad);
    launch(op, out, DistanceGradient{contract(distances), given.data(), out.data(), of_b});
    return out;
  }
};

Tensor distances_by_product(const Tensor& a, const Tensor& b, const Dims& batch) {
  const Tensor left = a.alias(), right = b.alias(), out = as_contiguous(matmul(left, transpose(right, -2, -1)));
  const auto squares = [&](const Tensor& x) { return for_batch(sum(x * x, Dims{-1}, true), batch); };
  const Tensor of_a = squares(left), of_b = squares(right);
  if (out.numel())
    launch("cdist", out,
           DistancesFromProducts{of_a.data(), of_b.data(), out.data(), batch.product(), a.size(-2), b.size(-2)});
  const Tensor result = out.alias();
  return record("cdist", result, {a, b}, {a, b, result}, [](Backward& call) {
    const Tensor weights = call.grad / as_divisor(call.saved(2));
    const auto pull = [&](int own, const Tensor& by) {
      if (call.needs(own)) call.give(own, call.saved(own) * sum(by, Dims{-1}, true) - matmul(by, call.saved(1 - own)));
    };
    pull(0, weights);
    pull(1, transpose(weights, -2, -1));
  });
}

Tensor distances_by_gaps(const Tensor& a, const Tensor& b, const Dims& batch, double p) {
  Dims sizes = batch;
  sizes.append({a.size(-2), b.size(-2)});
  const Tensor out = Points{"cdist", for_batch(a, batch), for_batch(b, batch), p, false}.distances(sizes);
  return record("cdist", out, {a, b}, {a, b, out}, [batch, p](Backward& call) {
    if (grad_enabled()) {
      const Tensor gaps = unsqueeze(call.saved(0), -2) - unsqueeze(call.saved(1), -3);
      const Tensor pulls = norm_slopes(gaps, unsqueeze(call.saved(2), -1), p) * unsqueeze(call.grad, -1);
      call.give(0, sum(pulls, Dims{-2}));
      return call.give(1, -sum(pulls, Dims{-3}));
    }
    const Points points{"cdist", for_batch(call.saved(0), batch), for_batch(call.saved(1), batch), p, false};
    for (const int side : {0, 1})
      if (call.needs(side)) call.give(side, points.gradient(side, call.saved(2), call.grad));
  });
}

}  // namespace

Tensor norm(const Tensor& x, double p, const Axes& axes, bool keepdim) {
  if (p == 2) return norm2(x, axes, keepdim);
  check_real_operands("norm", x);
  if (p == 0) return to(sum(ne(x, 0), axes, keepdim), x.dtype());
  const Tensor magnitudes = map(MapOp::Abs, x);
  if (p == 1) return sum(magnitudes, axes, keepdim);
  if (std::isinf(p)) return extremum(p > 0, magnitudes, axes, keepdim);
  const double at_zero = p > 0 ? 0 : INFINITY;
  return power(sum(power(magnitudes, p, at_zero), axes, keepdim), 1 / p, at_zero);
}

Tensor renorm(const Tensor& x, double p, int64_t axis, double most) {
  PYDL_CHECK(Value, x.dim() >= 2 && p > 0 && most >= 0, "renorm: expected 2 or more axes, p > 0 and maxnorm >= 0, got ",
             x.sizes(), ", ", p, " and ", most);
  const int kept = wrap_axis("renorm", axis, x.dim());
  Dims others;
  for (int d = 0; d < x.dim(); ++d)
    if (d != kept) others.push_back(d);
  const Tensor norms = norm(x, p, others, true);
  return x * pick(lt(most, norms), most / (norms + 1e-7), 1);
}

Tensor cdist(const Tensor& a, const Tensor& b, double p, bool by_product) {
  PYDL_CHECK(Value, a.dim() >= 2 && b.dim() >= 2 && a.size(-1) == b.size(-1),
             "cdist: expected (..., M, D) and (..., N, D), got ", a.sizes(), ", ", b.sizes());
  PYDL_CHECK(Value, p >= 0, "cdist: p must not be negative, got ", p);
  if (is_floating(a.dtype()) && a.dtype() != b.dtype()) {
    const DType dtype = promote(a.dtype(), b.dtype());
    return cdist(to(a, dtype), to(b, dtype), p, by_product);
  }
  check_real_operands("cdist", a, {b});
  const Dims batch = broadcast_sizes("cdist", a.sizes().slice(0, a.dim() - 2), b.sizes().slice(0, b.dim() - 2));
  const Tensor out = p == 2 && by_product ? distances_by_product(a, b, batch) : distances_by_gaps(a, b, batch, p);
  return requires_grad(out) ? clone(out) : out;  // which the caller may write to
}

Tensor pairwise_distance(const Tensor& a, const Tensor& b, double p, double offset, bool keepdim) {
  // One pass, unless a gradient will need the differences.
  const bool alike = a.sizes() == b.sizes() && a.dtype() == b.dtype() && a.device() == b.device();
  if (!alike || !is_floating(a.dtype()) || !(p >= 0) || !a.dim() || !a.numel() || !a.is_contiguous() ||
      !b.is_contiguous() || tracks(TensorList{a, b})) {
    const Tensor gaps = a - b;
    return norm(is_floating(gaps.dtype()) ? map_(MapOp::Add, gaps, Tensor::number(offset), 1) : gaps + offset, p,
                Dims{-1}, keepdim);
  }
  const Dims rows = a.sizes().slice(0, a.dim() - 1);
  const Tensor out = Tensor::empty(keepdim ? a.sizes().with(a.dim() - 1, 1) : rows, a.dtype(), a.device());
  launch("pairwise_distance", out,
         Distances{a.data(), b.data(), out.data(), out.numel(), 1, 1, a.size(-1), p, false, offset});
  return out;
}

Tensor pdist(const Tensor& x, double p) {
  PYDL_CHECK(Value, x.dim() == 2, "pdist: input must have 2 axes, but has shape ", x.sizes());
  PYDL_CHECK(Value, p >= 0, "pdist: p must not be negative, got ", p);
  check_real_operands("pdist", x);
  const int64_t n = x.size(0);
  const Tensor rows = as_contiguous(x);
  const Tensor out = Points{"pdist", rows, rows, p, true}.distances({checked_numel({n, greater(n - 1, 0)}) / 2});
  return record("pdist", out, {x}, {x, out}, [n, p](Backward& b) {
    const Tensor input = b.saved(0);
    if (!grad_enabled()) {
      const Tensor points = as_contiguous(input);
      return b.give(0, Points{"pdist", points, points, p, true}.gradient(false, b.saved(1), b.grad));
    }
    const Tensor all = arange(0, n, 1, DType::Int64, input.device());
    const std::vector<Tensor> ends = nonzero_positions(lt(unsqueeze(all, 1), all));
    const Tensor gaps = index_select(input, 0, ends[0]) - index_select(input, 0, ends[1]);
    const Tensor pulls = norm_slopes(gaps, unsqueeze(b.saved(1), 1), p) * unsqueeze(b.grad, 1);
    b.give(0, index_add(Into::Own, index_add(Into::Own, zeros(input.sizes(), input), 0, ends[0], pulls), 0, ends[1],
                        -pulls));
  });
}

}  // namespace pydl
