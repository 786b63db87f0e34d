#include "ops/elementwise.h"

#include <cmath>

#include "ops/copy.h"
#include "ops/derivatives.h"
#include "ops/launch.h"
#include "ops/layout.h"

namespace pydl {
namespace {

// In promotion, a tensor with axes outranks one without, which outranks a number.
int rank_of(const Tensor& x) { return x.is_number() ? 0 : x.dim() == 0 ? 1 : 2; }

DType own_type(const Tensor& x) { return x.is_number() && is_floating(x.dtype()) ? default_dtype() : x.dtype(); }

// An operand as the kernel reads it. A host scalar becomes a constant, which needs no conversion.
Tensor converted(const Tensor& x, DType dtype) {
  return x.dtype() == dtype || is_host_scalar(x) ? x : to(x.alias(), dtype);
}

Tensor empty_for(const char* op, DType dtype, const Tensor& a, const Tensor& b) {
  return empty_result(b ? broadcast_sizes(op, a.sizes(), b.sizes()) : a.sizes(), dtype, common_device(op, {a, b}),
                      {a, b});
}

// Calls run(loop) on the operands (out, a, b), with a and b converted to `dtype`.
template <class Run>
void with_loop(const Tensor& out, DType dtype, const Tensor& a, const Tensor& b, const Run& run) {
  if (out.numel() == 0) return;
  LoopBuilder loop(out.sizes());
  loop.add(out).add_input(converted(a, dtype));
  if (b) loop.add_input(converted(b, dtype));
  run(loop.finish());
}

void run_integer(const char* name, IntegerOp op, const Tensor& out, const Tensor& a, const Tensor& b, double p) {
  with_loop(out, out.dtype(), a, b,
            [&](const Loop& loop) { launch(name, out, IntegerMap{op, out.dtype(), static_cast<int64_t>(p), loop}); });
}

void run_map(const MapRule& rule, const Tensor& out, const Tensor& a, const Tensor& b, double p, double q) {
  if (!is_floating(out.dtype()))
    return rule.integer ? run_integer(rule.name, *rule.integer, out, a, b, p) : copy_values(out, a);
  if (rule.op == MapOp::Pow && b.is_number()) {
    const double power = item(b).as<double>();
    if (power == 1) return copy_values(out, a);
    if (power == 2) return run_map(rule_of(MapOp::Mul), out, a, a, 0, 0);
    if (power == 3) return run_map(rule_of(MapOp::Mul), out, a.alias() * a.alias(), a, 0, 0);
    if (power == 0.5 || power == -0.5 || power == -1)
      return run_map(rule_of(power > 0     ? MapOp::Sqrt
                             : power == -1 ? MapOp::Reciprocal
                                           : MapOp::Rsqrt),
                     out, a, {}, 0, 0);
  }
  with_loop(out, out.dtype(), a, b, [&](const Loop& loop) { launch(rule.name, out, Map{rule.op, p, q, loop}); });
}

DType map_type(const MapRule& rule, const Tensor& a, const Tensor& b, double p) {
  const DType dtype = b ? result_type(a, b) : own_type(a);
  if (is_floating(dtype)) return dtype;
  if (!rule.integer && !rule.keeps_integers) return default_dtype();
  PYDL_CHECK(Type, dtype != DType::Bool || !(rule.op == MapOp::Neg || p < 0),
             "negation and subtraction are not defined for bool tensors; use ~ or ^");
  PYDL_CHECK(Type, p == std::trunc(p), rule.name, ": alpha must be an integer for ", dtype, " tensors, got ", p);
  PYDL_CHECK(Value, !(rule.op == MapOp::Pow && b.is_number() && item(b).as<int64_t>() < 0),
             "pow: integers cannot be raised to a negative integer power");
  return dtype;
}

int uses_of(const MapRule& rule, const Tensor& a, const Tensor& b) {
  return (requires_grad(a) ? rule.da.uses : 0) | (requires_grad(b) ? rule.db.uses : 0);
}

Tensor record_map(const MapRule& rule, const Tensor& out, const Tensor& a, const Tensor& b, double p, double q) {
  if (!is_floating(out.dtype()) || !tracks(TensorList{a, b})) return out;
  const int uses = uses_of(rule, a, b);
  const Tensor saved[] = {uses & kUsesA ? a : Tensor(), uses & kUsesB ? b : Tensor(), uses & kUsesY ? out : Tensor()};
  const char* name = rule.op == MapOp::Add && p < 0 ? "sub" : rule.name;
  record_always(name, out, TensorList{a, b}, uses ? Tensors(saved) : Tensors(), [&rule, uses, p, q](Backward& call) {
    const auto saved = [&](int index) { return uses ? call.saved(index) : Tensor(); };
    const Point point{call.grad, saved(0), saved(1), saved(2), p, q};
    if (call.needs(0)) call.give(0, rule.da.compute(point));
    if (call.needs(1)) call.give(1, rule.db.compute(point));
  });
  return out;
}

void check_result_fits(const char* op, const Tensor& self, const Dims& sizes, DType dtype, Device device) {
  PYDL_CHECK(Value, sizes == self.sizes(), op, ": the result has shape ", sizes,
             ", which does not fit in place in shape ", self.sizes());
  PYDL_CHECK(Type, category(dtype) <= category(self.dtype()), op, ": the result is ", dtype,
             ", which does not fit in place in a tensor of ", self.dtype());
  PYDL_CHECK(Value, device == self.device(), op, ": the result is on ", device, " but the tensor on ", self.device());
}

}  // namespace

DType result_type(const Tensor& a, const Tensor& b) {
  const DType first = own_type(a), second = own_type(b);
  if (rank_of(a) == rank_of(b) || category(first) != category(second)) return promote(first, second);
  return rank_of(a) > rank_of(b) ? first : second;
}

Tensor map(MapOp op, const Tensor& a, const Tensor& b, double p, double q) {
  const MapRule& rule = rule_of(op);
  const Tensor out = empty_for(op == MapOp::Add && p < 0 ? "sub" : rule.name, map_type(rule, a, b, p), a, b);
  run_map(rule, out, a, b, p, q);
  return record_map(rule, out, a, b, p, q);
}

Tensor map_(MapOp op, const Tensor& self, const Tensor& b, double p, double q) {
  const MapRule& rule = rule_of(op);
  const DType dtype = map_type(rule, self, b, p);
  check_result_fits(rule.name, self, b ? broadcast_sizes(rule.name, self.sizes(), b.sizes()) : self.sizes(), dtype,
                    common_device(rule.name, {self, b}));
  // The gradient may need values that are about to be overwritten.
  const int uses = grad_enabled() ? uses_of(rule, self, b) : 0;
  const Tensor other = b && may_overlap(self, b, !(uses & kUsesB)) ? clone(b) : b;
  if (uses & kUsesA || dtype != self.dtype()) return copy_(self, map(op, clone(self), other, p, q));
  begin_write(rule.name, self);
  run_map(rule, self, self, other, p, q);
  return record_map(rule, self, self, other, p, q);
}

Tensor integer_map(const char* name, IntegerOp op, const Tensor& a, const Tensor& b) {
  const DType dtype = b ? result_type(a, b) : a.dtype();
  PYDL_CHECK(Type, !is_floating(dtype), name, ": expected bool or integer tensors, got ", dtype);
  Tensor out = empty_for(name, dtype, a, b);
  run_integer(name, op, out, a, b, 0);
  return out;
}

Tensor assign_result(const char* op, const Tensor& self, const Tensor& result) {
  check_result_fits(op, self, result.sizes(), result.dtype(), result.device());
  return copy_(self, result);
}

Tensor compare(CompareOp op, const Tensor& a, const Tensor& b) {
  DType dtype = result_type(a, b);
  // An integer outside the tensor's range must not wrap around.
  for (const Tensor& x : {a, b})
    if (x.dim() == 0 && x.dtype() > dtype && category(dtype) == 1 &&
        !(x.is_number() && item(x).integer >= 0 && item(x).integer <= 255))
      dtype = x.dtype();
  Tensor out = empty_for("comparison", DType::Bool, a, b);
  with_loop(out, dtype, a, b, [&](const Loop& loop) { launch("comparison", out, Compare{op, dtype, loop}); });
  return out;
}

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  PYDL_CHECK(Type, condition.dtype() == DType::Bool, "where: the condition must be bool, got ", condition.dtype());
  const Dims sizes = broadcast_sizes("where", condition.sizes(), broadcast_sizes("where", a.sizes(), b.sizes()));
  const DType dtype = result_type(a, b);
  const Tensor out = empty_result(sizes, dtype, common_device("where", {condition, a, b}), {condition, a, b});
  if (out.numel()) {
    LoopBuilder loop(sizes);
    loop.add(out).add_input(condition).add_input(converted(a, dtype)).add_input(converted(b, dtype));
    launch("where", out, Where{dtype, loop.finish()});
  }
  return record("where", out, {a, b}, {condition}, [](Backward& call) {
    if (call.needs(0)) call.give(0, pick(call.saved(0), call.grad, 0));
    if (call.needs(1)) call.give(1, pick(call.saved(0), 0, call.grad));
  });
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Tensor& value) {
  PYDL_CHECK(Type, mask.dtype() == DType::Bool, "masked_fill: the mask must be bool, got ", mask.dtype());
  PYDL_CHECK(Value, value.dim() == 0, "masked_fill: the value must be a number, got shape ", value.sizes());
  broadcast_sizes("masked_fill", x.sizes(), mask.sizes());
  if (value.is_number()) check_fits("masked_fill", item(value), x.dtype());
  return where(mask, to(value, x.dtype()), x);
}

Tensor trunc_divide(const Tensor& a, const Tensor& b) {
  return is_floating(result_type(a, b)) ? map(MapOp::Trunc, a / b) : integer_map("div", IntegerOp::TruncDivide, a, b);
}

Tensor clamp(const Tensor& x, const Tensor& low, const Tensor& high) {
  PYDL_CHECK(Value, low || high, "clamp: at least one of min and max must be given");
  if (is_floating(x.dtype()) && (!low || low.is_number()) && (!high || high.is_number()))
    return map(MapOp::Clamp, x, {}, low ? item(low).as<double>() : -INFINITY,
               high ? item(high).as<double>() : INFINITY);
  // At a bound, all of the gradient goes to x. A NaN bound gives NaN.
  const auto limit = [](const Tensor& outside, const Tensor& bound, const Tensor& value) {
    if (bound.is_number()) check_fits("clamp", item(bound), result_type(value, bound));
    return where(outside + ne(bound, bound), bound, value);
  };
  const Tensor raised = low ? limit(lt(x, low), low, x) : x;
  return high ? limit(lt(high, raised), high, raised) : raised;
}

}  // namespace pydl
